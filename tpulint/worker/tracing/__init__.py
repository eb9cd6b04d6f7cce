"""Traces a call to a Program."""
