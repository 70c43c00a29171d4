"""The things that vary in a matrix, and what their values mean."""
