"""TPU0: what tpulint could not look at."""
