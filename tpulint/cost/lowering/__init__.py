"""Groups ops into the kernels that XLA would make."""
