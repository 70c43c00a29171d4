"""Gets files from registries and from the user's disk."""
