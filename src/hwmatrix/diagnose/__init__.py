"""Says what an observation means."""
