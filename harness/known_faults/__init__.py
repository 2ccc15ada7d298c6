"""Faults whose cause and cure we know. They are data, in images/faults.yaml, for the site, `doctor` and the docs."""
