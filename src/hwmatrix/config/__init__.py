"""Reads and checks what users write: matrix.yaml and each scenario.yaml."""
