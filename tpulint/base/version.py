"""Here and not at the top of the package, which imports the API."""

__version__ = "0.1.0"
