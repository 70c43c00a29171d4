"""The CUDA libraries of a cell: NVIDIA's own, or generated stand-ins."""
