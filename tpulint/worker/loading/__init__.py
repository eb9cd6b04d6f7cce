"""Imports the project's files without running their jobs."""
