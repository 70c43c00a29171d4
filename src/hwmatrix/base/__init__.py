"""Plumbing that knows nothing of matrices: files, text, YAML, progress, logging and child processes."""
