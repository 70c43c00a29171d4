"""Go: its test programs, and what `init` writes for a module."""
