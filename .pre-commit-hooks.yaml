- id: tpulint
  name: tpulint
  description: Finds what a JAX model will waste on a TPU. It traces under the project's own interpreter.
  entry: tpulint check --pre-commit --force-exclude
  language: python
  types_or: [python, jupyter]
  require_serial: true
