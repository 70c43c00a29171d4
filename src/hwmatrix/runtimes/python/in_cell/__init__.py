"""Modules that are copied into a cell, and run there by whichever Python and pytest the matrix names."""
