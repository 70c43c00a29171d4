"""Runs in cells with `python: system`, as `sitecustomize`, in a Python that was started by its own path.

The system's scripts start it so, and it then knows nothing of the framework's virtual environment.
"""

import os
import site
import sys


def start(prefix: str, release: "list[int]", packages: str) -> None:
    """Add the framework's packages if this is the Python that they are for. Then run the next such file."""
    here, this = os.path.dirname(__file__), sys.modules.pop("sitecustomize")
    sys.path[:] = [folder for folder in sys.path if folder != here]
    if sys.prefix == prefix and list(sys.version_info[:3]) == release:
        site.addsitedir(packages)
    try:
        __import__("sitecustomize")
    except ModuleNotFoundError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)
