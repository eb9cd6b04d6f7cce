"""TPU9: rounding that gives a worse model, with no error."""
