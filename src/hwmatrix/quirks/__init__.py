"""The values of the `quirk` axis: ways other than its CPU in which a machine differs from the usual one."""
