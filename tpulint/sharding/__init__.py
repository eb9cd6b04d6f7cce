"""Turns a Program over a whole mesh into the one that each device runs. Like `cost/`, it needs no jax."""
