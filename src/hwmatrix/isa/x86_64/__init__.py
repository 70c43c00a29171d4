"""The x86-64 architecture."""
