"""Orders kernels, and gives each its time."""
