"""Find, lease, check and simulate GPUs."""
