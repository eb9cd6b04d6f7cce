"""The only code that imports jax or runs the user's code.

It runs under the project's interpreter, so it may import only the standard library, numpy, jax, the model's own
framework, and the parts of tpulint that need no more than that.
"""
