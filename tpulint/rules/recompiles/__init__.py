"""TPU2: code that compiles again, slowly, or not at all."""
