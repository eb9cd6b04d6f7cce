- id: tpulint
  name: tpulint
  description: Finds what a JAX model will waste on a TPU. It traces under the project's own interpreter.
  entry: tpulint check --pre-commit --force-exclude
  language: python
  # For a project that has no environment of its own.
  additional_dependencies: [flax]
  # A model's sizes may come from any file.
  types: []
  types_or: [file, symlink]
  require_serial: true
  # A bare "Passed" would hide a model that was not traced.
  verbose: true
- id: tpulint-source
  name: tpulint (source rules)
  description: Finds recompiles and waits for the host by reading the source. It runs none of your code.
  entry: tpulint check --pre-commit --force-exclude --no-trace
  language: python
  # The same as above, so that the hooks share one environment.
  additional_dependencies: [flax]
  types_or: [python, jupyter]
  require_serial: true
