"""Turns results into files and terminal output."""
