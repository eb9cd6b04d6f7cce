"""Prices a Program on a Chip. Pure functions, with no jax."""
