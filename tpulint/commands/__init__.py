"""What each command computes. It prints nothing."""
