"""Analyses of source code that run none of it."""
