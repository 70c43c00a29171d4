"""Reads ELF files, wheels and jars. Start with `inventory.py`."""
