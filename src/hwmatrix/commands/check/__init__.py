"""Tries a package with no config: on which CPUs and JDKs it works."""
