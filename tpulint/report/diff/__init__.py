"""The result of `tpulint diff`, in each of its own formats."""
