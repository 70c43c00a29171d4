"""The work behind each command other than `run`. The options are in `hwmatrix.cli`."""
