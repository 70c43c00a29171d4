"""Decides whether results are good enough to release, and writes that down."""
