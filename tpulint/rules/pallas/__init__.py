"""TPU8: Pallas kernels."""
