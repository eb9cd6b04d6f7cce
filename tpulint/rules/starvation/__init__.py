"""TPU3: work that leaves the MXU idle."""
