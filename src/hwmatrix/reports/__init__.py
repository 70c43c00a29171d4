"""Writes results as files and as terminal output. It decides nothing."""
