"""The messages between the session and a worker."""
