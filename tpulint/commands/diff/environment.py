"""The environment in which each side is traced, so that it imports its own code under one interpreter."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote, urlparse

from tpulint.session.interpreter import candidate_interpreters
from tpulint.session.settings import Settings


@contextlib.contextmanager
def variables_set(values: Mapping[str, str | None]) -> Iterator[None]:
    def apply(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})

    before = {name: os.environ.get(name) for name in values}
    apply(values)
    try:
        yield
    finally:
        apply(before)


def same_interpreter(settings: Settings) -> dict[str, str]:
    """The base's checkout lies elsewhere, and would not find an environment that is above the project."""
    first = candidate_interpreters(settings.python, settings.root)[0]
    return {} if settings.python or first == sys.executable else {"VIRTUAL_ENV": str(Path(first).parents[1])}


def source_before_copies(settings: Settings, root: Path) -> dict[str, str]:
    """After `pip install .`, both sides would import that one copy, and no change would show."""
    pythons = candidate_interpreters(settings.python, settings.root)
    pattern = "lib/python3*/*-packages/*.dist-info/direct_url.json"
    folders = []
    for record in (record for python in pythons for record in Path(python).parents[1].glob(pattern)):
        with contextlib.suppress(OSError, ValueError, KeyError):
            facts = json.loads(record.read_bytes())
            project = Path(os.path.realpath(unquote(urlparse(facts["url"]).path)))
            if not facts["dir_info"].get("editable") and project.is_relative_to(root):
                folders.append(str(project / "src" if (project / "src").is_dir() else project))
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), *dict.fromkeys(folders)]))
    return {"PYTHONPATH": path} if folders else {}
