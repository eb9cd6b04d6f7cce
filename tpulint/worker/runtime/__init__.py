"""The process in which the user's code runs: what it sees, what it may do, and where it is."""
