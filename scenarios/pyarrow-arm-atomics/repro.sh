#!/bin/sh
# Through a shell, so that the crash is in a child process: the mask must follow it there.
python -c 'import pyarrow; print("pyarrow", pyarrow.__version__, "imported")' || exit
