"""What `tpulint init` proposes, and how that reaches `pyproject.toml`."""
