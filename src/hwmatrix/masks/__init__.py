"""The ways to make a cell's programs meet another CPU than the host's."""
