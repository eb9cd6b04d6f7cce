"""TPU4: ops, dtypes and precisions that a TPU refuses or runs slowly."""
