"""Reads a wheel, a jar or a library without running it."""
