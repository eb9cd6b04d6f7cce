"""Errors, units, paths, atomic writes and processes. It knows nothing of jax or TPUs."""
