"""Keeps the user's text as text."""

import os
from pathlib import Path

from tpulint.base.text import printable
from tpulint.diagnostics.findings import Finding


def in_full(finding: Finding) -> str:
    """For the formats that have one field for all its words."""
    parts = (finding.message, finding.detail and f"Cost: {finding.detail}", finding.help and f"Help: {finding.help}")
    return printable(". ".join(filter(None, parts)))


def in_repository(path: str) -> str:
    """From the root of the repository that holds the current folder, as CI services want it."""
    here, absolute = Path.cwd(), Path(os.path.abspath(path))
    root = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    return (absolute.relative_to(root) if absolute.is_relative_to(root) else absolute).as_posix()
