"""Reads ELF files, wheels and jars, for the diagnosis and for `scan`."""
