"""TPU7: how a step is divided over a mesh."""
