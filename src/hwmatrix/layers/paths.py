"""Where things are inside a cell. These paths are the same on every engine."""

RUNTIME = "/opt/runtime"
FRAMEWORK = "/opt/framework"
CUDA = "/opt/cuda"
REPRODUCER = "/opt/reproducer"
QEMU = "/opt/qemu"
HELPERS = "/opt/hwmatrix"

WORKING_FOLDER = "/cell/scenario"
HOME = "/cell/home"
REPORT = "/cell/report"
"""The supervisor and the test recorders write what they saw here."""
