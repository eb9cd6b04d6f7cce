"""The arrays that are live in HBM at each kernel."""
