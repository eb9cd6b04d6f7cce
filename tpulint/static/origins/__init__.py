"""Follows a number back through the project's source to the place that sets it. It runs none of the code."""
