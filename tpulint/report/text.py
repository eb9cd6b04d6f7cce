"""Keeps the user's text as text."""

import os
from pathlib import Path

from tpulint.base.text import printable
from tpulint.diagnostics.findings import Finding


def in_full(finding: Finding) -> str:
    """For the formats that have one field for all its words."""
    parts = {"Cost": finding.detail, "Help": finding.help, "Saves": finding.saving_in_words}
    return printable(". ".join([finding.message, *(f"{title}: {text}" for title, text in parts.items() if text)]))


def in_repository(path: str) -> str:
    """From the root of the repository that holds the current folder, as CI services want it."""
    here, absolute = Path.cwd(), Path(os.path.abspath(path))
    root = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    return (absolute.relative_to(root) if absolute.is_relative_to(root) else absolute).as_posix()
