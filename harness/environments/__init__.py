"""Resolve cells, lock them, and install their packages."""
