"""Turns the results of Google's TPU microbenchmarks into the figures of a chip file."""
