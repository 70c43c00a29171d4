"""Where things are inside a cell. These paths are the same on every engine."""

RUNTIME = "/opt/runtime"
FRAMEWORK = "/opt/framework"
CUDA = "/opt/cuda"
REPRODUCER = "/opt/reproducer"
QEMU = "/opt/qemu"
HELPERS = "/opt/hwmatrix"

WORKING_FOLDER = "/cell/scenario"
SUITE_SUPPORT = "/cell/support"
"""A runtime may put files here that adapt its test runner to one suite."""
HOME = "/cell/home"
TEMPORARY_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")
MASK_TABLES = "/cell/mask"
STORED_SCANS = "/cell/scans"
REPORT = "/cell/report"
"""The supervisor and the test recorders write what they saw here."""
