"""Kernels: the functions of a native file that use a CPU feature above its architecture's baseline."""
