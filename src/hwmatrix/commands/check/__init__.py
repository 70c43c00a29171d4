"""Tries packages without a matrix file, to find the machines that they work on."""
