"""A hardware-compatibility test harness.

The public surface is the command line, the file formats, the pytest options, `hwmatrix.api` and
`hwmatrix.nox_sessions`. Every other module is internal.
"""

__version__ = "0.1.0"
