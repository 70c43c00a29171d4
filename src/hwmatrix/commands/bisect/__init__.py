"""Finds the first bad value on an axis."""
