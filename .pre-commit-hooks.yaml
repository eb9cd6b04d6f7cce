- id: tpulint
  name: tpulint
  description: Finds what a JAX model will waste on a TPU. It traces under the project's own interpreter.
  entry: tpulint check --pre-commit --force-exclude
  language: python
  # pre-commit gives these to pip. They are what `check` imports, without jax, which the project's interpreter has.
  # The bounds keep out a release that needs a package which is not listed.
  additional_dependencies: &without-jax
    - --no-deps
    - --no-compile
    - markdown-it-py<5
    - mdurl<1
    - pathspec<2
    - platformdirs<5
    - pygments<3
    - pyyaml<7
    - rich<16
    - tomlkit<1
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
  additional_dependencies: *without-jax
  types_or: [python, jupyter]
  require_serial: true
