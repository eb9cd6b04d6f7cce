"""What the server's command line and the editor have set. No file of a project can overrule it."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tpulint.base.errors import UsageError
from tpulint.session.config import Config
from tpulint.session.settings import Settings


@dataclass(frozen=True)
class Layer:
    """The settings from one source."""

    values: Mapping[str, Any] = field(default_factory=dict)
    trusted: tuple[str, ...] | None = None
    """The only folders whose code may run. None if it names none."""
    fault: str = ""
    """Why it could not be read."""


def editor_layer(given: Any) -> Layer:
    """Editors wrap a server's settings in several ways, and spell their keys in several."""
    for wrapper in ("settings", "tpulint"):
        given = given.get(wrapper, given) if isinstance(given, dict) else given
    try:
        if given and not isinstance(given, dict):
            raise UsageError(f"the editor's settings for tpulint are {given!r}, and must be a table")
        values = {_spelled(key): value for key, value in (given or {}).items() if value is not None}
        trusted = values.pop("trusted", None)
        Settings().updated(values, Path.cwd(), lambda key: f"{key!r} in the editor's settings")
        return Layer(values, None if trusted is None else _folders(trusted))
    except UsageError as error:
        return Layer(fault=str(error))


def own_part(configuration: Any) -> Any:
    """An editor may send every server's settings to each. A ban on running code counts even outside `tpulint`."""
    if not isinstance(configuration, dict):
        return None
    bans = {key: value for key, value in configuration.items() if _spelled(key) in ("no-trace", "trusted")}
    own = configuration.get("tpulint")
    return (own | bans if isinstance(own, dict) else own or bans) if bans else own


def _spelled(key: str) -> str:
    return re.sub("_|(?=[A-Z])", "-", key).lower()


def _folders(given: Any) -> tuple[str, ...]:
    # A relative one would mean whichever folder is opened.
    if not isinstance(given, list) or not all(os.path.isabs(os.path.expanduser(str(each))) for each in given):
        raise UsageError("'trusted' in the editor's settings must list whole paths, such as [\"~/work\"]")
    return tuple(given)


@dataclass(frozen=True)
class Options:
    flags: Layer
    config_file: Path | None = None
    isolated: bool = False
    at_start: Layer = Layer()
    """The editor's `initializationOptions`."""
    changed: Layer = Layer()
    """From its last `didChangeConfiguration`."""
    folders: tuple[Path, ...] = ()
    """The workspace's."""

    @property
    def _layers(self) -> tuple[Layer, ...]:
        """The weakest first."""
        return self.at_start, self.changed, self.flags

    def config(self, *, traces: bool) -> Config:
        values = {key: value for layer in self._layers for key, value in layer.values.items() if key != "no-trace"}
        values |= {"force-exclude": True} | ({} if traces else {"no-trace": True})
        return Config(values, self.config_file, self.isolated)

    def why_not_run(self, path: Path) -> str | None:
        """Any layer can forbid it and none can allow it, since an editor's own settings may come from the folder."""
        if fault := next((layer.fault for layer in self._layers if layer.fault), None):
            # It may be the very setting that forbids it, misspelt.
            return fault.rstrip(".")
        if any(layer.values.get("no-trace") for layer in self._layers):
            return "the editor has set no-trace"
        lists = [layer.trusted for layer in self._layers if layer.trusted is not None]
        # The current folder has a say in the interpreter and the settings.
        for each in (path.parent, Path.cwd(), path):
            if not all(any(_holds(os.path.expanduser(folder), each) for folder in listed) for listed in lists):
                return f"{os.path.realpath(each)} is not in a trusted folder"
        if self.folders and not lists and not any(path.is_relative_to(f) or _holds(f, path) for f in self.folders):
            return "it is outside the editor's workspace"
        return None


def _holds(folder: str | Path, path: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))
