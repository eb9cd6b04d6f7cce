"""Keeps the user's code from changing anything. `install.py` puts the parts together."""
