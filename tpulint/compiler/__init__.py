"""What the TPU compiler made of a target, as plain data. `worker/compiling/` runs the compiler."""
