"""Reads what a Python project says about itself and its tests, for `hwmatrix init`."""
