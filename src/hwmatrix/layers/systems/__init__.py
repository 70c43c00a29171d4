"""The root file system of a cell, for each kind of `os` value."""
