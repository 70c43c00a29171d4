"""Runs cells that no matrix file describes. `check` and `bisect` are built on it."""
