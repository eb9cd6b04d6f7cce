"""Compares what the working tree costs with what a git revision did."""
