"""What runs a cell. An engine only starts a process with given mounts and limits."""
