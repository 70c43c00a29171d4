"""Reads the text of a log, finds signs of failure in it, and picks the cause."""
