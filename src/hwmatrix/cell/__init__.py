"""Runs one command in one cell, proves what the cell was, and records what happened."""
