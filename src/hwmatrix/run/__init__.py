"""Runs cells: the mask, the proof and the observation, written once, above the engines."""
