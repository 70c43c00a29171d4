"""Fetches and builds, once and natively, the things that cells are made of."""
