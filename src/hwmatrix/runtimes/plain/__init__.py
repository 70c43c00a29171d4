"""The plain runtime: programs that need no Python and no JVM."""
