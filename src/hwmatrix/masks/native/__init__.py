"""The native mask, which runs a cell on the real CPU and traps what the model lacks."""
