"""One module for each way to show a profile."""
