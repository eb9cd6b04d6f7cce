"""TPU5: what fills HBM."""
