"""Follows values through a project's syntax, to find recompiles and host stalls without running anything.

`entries` picks where to start, `interpreter` walks the code over the abstract `values`, and the result is `faults`.
"""
