"""The padded shapes of arrays in memory, and of matmuls on the MXU."""
