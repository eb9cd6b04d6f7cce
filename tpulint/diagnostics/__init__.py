"""What is wrong, how much that matters, and the findings that result."""
