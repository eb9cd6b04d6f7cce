"""Finds edits, and proves each by tracing again with it made in memory."""
