"""TPU6: waits between the host and the TPU."""
