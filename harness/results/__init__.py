"""From attempts to outcomes, and the run's folder."""
