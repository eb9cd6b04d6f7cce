"""Reads the user's files as text and syntax, without running them."""
