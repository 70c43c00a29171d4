"""Turns a project and a selection into the cells to run."""
