"""Explaining a machine, and an environment that someone else made."""
