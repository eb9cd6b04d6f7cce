"""Runs a check: settings, files, workers and rules. It never imports jax."""
