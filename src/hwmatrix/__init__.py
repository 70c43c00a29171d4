"""A hardware-compatibility test harness.

The public surface is the command line, the file formats and the pytest options.
Modules of this package are internal.
"""

__version__ = "0.1.0"
