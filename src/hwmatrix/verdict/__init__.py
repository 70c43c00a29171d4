"""Decides whether what happened is what the scenario expects."""
