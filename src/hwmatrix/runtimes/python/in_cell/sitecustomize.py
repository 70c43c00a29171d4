"""Starts the import guard in every Python process of a suite, and then any other `sitecustomize`."""

import os
import sys

__import__("hwmatrix_imports")

_here, _this = os.path.dirname(__file__), sys.modules.pop("sitecustomize")
_position = sys.path.index(_here)
del sys.path[_position]
try:
    __import__("sitecustomize")
except ModuleNotFoundError as error:
    if error.name != "sitecustomize":
        raise
finally:
    sys.path.insert(_position, _here)
    sys.modules.setdefault("sitecustomize", _this)
