"""Writes a scenario that replays a user's crash report."""
