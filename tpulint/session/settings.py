"""The settings, and the checks that a value from a file or the command line must pass."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tpulint.base.errors import UsageError, suggest
from tpulint.base.paths import matches
from tpulint.diagnostics.budget import Budget
from tpulint.diagnostics.findings import SEVERITIES, Severity
from tpulint.diagnostics.thresholds import KEYS, Thresholds
from tpulint.hardware.chip_file import find_chip
from tpulint.hardware.chips import DEFAULT_CHIP, Chip, published_chip
from tpulint.protocol.notation import parse_data, parse_target
from tpulint.rules import all_rules, rule_codes

Calls = tuple[tuple[str, str], ...]
"""One-line targets, each after its name."""
SETTINGS_VERSION = 1
OUTPUT_FORMATS = ("full", "concise", "json", "github", "gitlab", "sarif", "markdown")


class DeclaredTarget(NamedTuple):
    file: Path
    call: str | None
    """None for all that the file yields: its `tpulint_targets()`, or else what discovery finds."""
    name: str
    tpu: Chip | None = None
    budget: Budget | None = None


class DeclaredCommand(NamedTuple):
    command: str
    folder: Path
    """That of the settings, in which it runs."""
    tpu: Chip | None = None
    name: str = ""
    data: str = ""
    budget: Budget | None = None


class Acceptance(NamedTuple):
    """A deliberate slowdown. It counts only in the change that adds it, so it leaves no standing exception."""

    target: str
    """Empty for all."""
    slowdown: float
    reason: str


@dataclass(frozen=True)
class Settings:
    root: Path = field(default_factory=Path.cwd)
    file: Path | None = None
    """The one that they were read from."""
    tpu: Chip = field(default_factory=lambda: find_chip(DEFAULT_CHIP))
    output_format: str = "full"
    output_file: Path | None = None
    select: tuple[str, ...] = ("TPU",)
    extend_select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    exclude: tuple[tuple[Path, str], ...] = ()
    """Patterns, each after the folder that it is relative to."""
    force_exclude: bool = False
    fail_on: Severity = "warning"
    exit_zero: bool = False
    no_trace: bool = False
    no_cache: bool = False
    train: bool = False
    compile: bool = False
    python: str | None = None
    timeout: float = 120
    max_memory: float = 8
    targets: tuple[DeclaredTarget, ...] = ()
    commands: tuple[DeclaredCommand, ...] = ()
    thresholds: Thresholds = field(default_factory=Thresholds)
    severity: tuple[tuple[str, Severity], ...] = ()
    per_file_ignores: tuple[tuple[Path, str, tuple[str, ...]], ...] = ()
    """Each pattern, after its folder and before its codes."""
    baseline: Path | None = None
    statistics: bool = False
    prices: tuple[tuple[str, float], ...] = ()
    """Dollars for a chip-hour, each after its chip."""
    max_slowdown: float = 0.05
    accept: tuple[Acceptance, ...] = ()
    itemise: bool = False
    """Keep each call's cost by line, as `diff` needs. No user sets it."""

    def for_one_file(self) -> "Settings":
        """Without what cannot change a file's findings: how the run is reported, and the targets with no budget."""
        about_the_run = ("output_format", "output_file", "fail_on", "exit_zero", "baseline", "statistics")
        defaults = {name: getattr(Settings, name) for name in (*about_the_run, "max_slowdown", "accept")}
        targets = tuple(each for each in self.targets if each.budget)
        commands = tuple(each for each in self.commands if each.budget)
        return dataclasses.replace(self, targets=targets, commands=commands, **defaults)

    def calls_in(self, path: Path, given: Sequence[str]) -> Calls:
        """Those `given` take the place of those in the settings."""
        declared = [(target.name, target.call) for target in self.targets_in(path) if target.call]
        return tuple(dict([(call, call) for call in given] or declared).items())

    def targets_in(self, path: Path) -> list[DeclaredTarget]:
        return self._targets_by_file.get(path.resolve(), []) if self.targets else []

    @functools.cached_property
    def _targets_by_file(self) -> dict[Path, list[DeclaredTarget]]:
        by_file: dict[Path, list[DeclaredTarget]] = {}
        for target in self.targets:
            by_file.setdefault(target.file.resolve(), []).append(target)
        return by_file

    def ignores_in(self, path: str, code: str) -> bool:
        file = Path(os.path.abspath(path))
        return any(code.startswith(codes) and matches(file, base, glob) for base, glob, codes in self.per_file_ignores)

    def severity_for(self, code: str) -> Severity | None:
        """The one that the user chose. The longest prefix decides."""
        return max((each for each in self.severity if code.startswith(each[0])), default=("", None))[1]

    def enables(self, code: str) -> bool:
        """The longest prefix decides, and `ignore` wins a tie. The TPU0 rules stay on unless they are ignored."""

        def longest(prefixes: Iterable[str]) -> int:
            return max((len(prefix) for prefix in prefixes if code.startswith(prefix)), default=0)

        selected = longest(self.select + self.extend_select) or code.startswith("TPU0")
        return selected > longest(self.ignore)

    def updated(self, values: Mapping[str, Any], folder: Path, where: Callable[[str], str]) -> "Settings":
        """With these values, whose paths are relative to `folder`. `where` says how the user wrote a key."""
        changes: dict[str, Any] = {}
        for key, value in values.items():
            if key not in _READERS:
                nearest = suggest(key, _READERS) or f" The settings are {', '.join(_READERS)}."
                raise UsageError(f"unknown setting {where(key)}.{nearest}")
            try:
                changes[key.replace("-", "_")] = _READERS[key](value, folder)
            except UsageError as error:
                raise UsageError(f"{where(key)}: {error}") from None
        changes.pop("version", None)
        if "targets" in changes:
            declared = changes["targets"]
            changes["targets"] = tuple(each for each in declared if isinstance(each, DeclaredTarget))
            changes["commands"] = tuple(each for each in declared if isinstance(each, DeclaredCommand))
        changes["exclude"] = self.exclude + changes.get("exclude", ())
        return dataclasses.replace(self, **changes)


def _expect(value: Any, kind: type, description: str) -> Any:
    if not isinstance(value, kind):
        raise UsageError(f"expected {description}, got {value!r}")
    return value


def _text(value: Any) -> str:
    return str(_expect(value, str, "a string"))


def _texts(value: Any) -> list[str]:
    return [_text(item) for item in _expect(value, list, 'a list of strings, such as ["..."]')]


def _flag(value: Any, _: Path) -> bool:
    return bool(_expect(value, bool, "true or false"))


def _choice(options: tuple[str, ...]) -> Callable[[Any, Path], str]:
    def read(value: Any, _: Path) -> str:
        if value not in options:
            raise UsageError(f"unknown value {value!r}.{suggest(str(value), options)} Use one of {', '.join(options)}.")
        return str(value)

    return read


def _number(value: Any, most: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= most or math.isinf(value):
        expected = "a share from 0 to 1, such as 0.03" if most == 1 else "a number that is not negative"
        raise UsageError(f"expected {expected}, got {value!r}")
    return value


def _share(value: Any, _: Path) -> float:
    return _number(value, 1)


def _limit(unit: str) -> Callable[[Any, Path], float]:
    def read(value: Any, _: Path) -> float:
        if not _number(value):
            raise UsageError(f"expected more than 0 {unit}")
        return float(value)

    return read


def _selector(text: str) -> str:
    prefix = "TPU" if text.lower() == "all" else text.upper()
    if prefix.startswith("TPU") and any(code.startswith(prefix) for code in rule_codes()):
        return prefix
    codes = {rule.name: rule.code for rule in all_rules()}
    if text.lower() not in codes:
        nearest = suggest(prefix, rule_codes()) or suggest(text, codes)
        raise UsageError(f"unknown rule {text!r}.{nearest} `tpulint rule` lists them.")
    return codes[text.lower()]


def _selectors(value: Any, _: Path) -> tuple[str, ...]:
    return tuple(map(_selector, _texts(value)))


def _chip(value: Any, folder: Path) -> Chip:
    return find_chip(value if isinstance(value, os.PathLike) else _text(value), folder)


def _python(value: Any, folder: Path) -> str:
    path = folder / os.path.expanduser(_text(value))
    # A bare name, such as python3.12, is looked up on the PATH.
    return os.path.abspath(path) if path.exists() or os.path.dirname(value) else value


def _table(value: Any, keys: Iterable[str]) -> dict[str, Any]:
    for key in _expect(value, dict, "a table"):
        if key not in keys:
            raise UsageError(f"unknown key {key!r}.{suggest(key, keys)} The keys are {', '.join(keys)}.")
    return dict(value)


def _targets(value: Any, folder: Path) -> list[DeclaredTarget | DeclaredCommand]:
    targets = [_target(item, folder) for item in _expect(value, list, "[[tool.tpulint.targets]] tables")]
    names = [(each.name, each.tpu) for each in targets if isinstance(each, DeclaredCommand) and each.name]
    if twice := next((name for name, chip in names if names.count((name, chip)) > 1), None):
        raise UsageError(f"two commands are named {twice!r}. Give each its own name")
    return targets


def _target(value: Any, folder: Path) -> DeclaredTarget | DeclaredCommand:
    table = _table(value, ("file", "call", "command", "data", "name", "tpu", "budget"))
    chip = _chip(table["tpu"], folder) if "tpu" in table else None
    name = _text(table.get("name", table.get("call", "")))
    budget = _budget(table["budget"], folder) if "budget" in table else None
    if "command" in table:
        if "file" in table or "call" in table:
            raise UsageError("a target has either a 'command' or a 'file' and its 'call'. Give each a table of its own")
        if "data" in table:
            parse_data(_text(table["data"]))
        return DeclaredCommand(
            _text(table["command"]), Path(os.path.abspath(folder)), chip, name, table.get("data", ""), budget
        )
    if "data" in table:
        raise UsageError("'data' is the batch of a 'command'. For a 'file', write the arrays in its 'call'")
    if "file" not in table:
        raise UsageError("a target lacks its 'file' or its 'command'")
    if "call" in table:
        parse_target(_text(table["call"]))
    return DeclaredTarget(Path(os.path.abspath(folder / _text(table["file"]))), table.get("call"), name, chip, budget)


def _budget(value: Any, folder: Path) -> Budget:
    readers = {"seconds": _limit("seconds"), "peak-gib": _limit("GiB"), "mfu": _share}
    limits = {}
    for key, limit in _table(_expect(value, dict, "a budget such as { seconds = 1.2, mfu = 0.4 }"), readers).items():
        try:
            limits[key.replace("-", "_")] = readers[key](limit, folder)
        except UsageError as error:
            raise UsageError(f"the budget's {key!r}: {error}") from None
    if not limits:
        raise UsageError(f"a budget is empty. Give it one of {', '.join(readers)}")
    return Budget(**limits)


def _slowdown(value: Any, _: Path) -> float:
    if isinstance(value, str):
        raise UsageError(f"expected a share, such as 0.05 for 5%, got {value!r}")
    return float(_number(value))


def _acceptances(value: Any, folder: Path) -> tuple[Acceptance, ...]:
    tables = [_table(each, Acceptance._fields) for each in _expect(value, list, "[[tool.tpulint.accept]] tables")]
    if not all("slowdown" in table and _text(table.get("reason", "")).strip() for table in tables):
        raise UsageError("each needs a 'slowdown', such as 0.2 for 20%, and a 'reason' for the reviewer")
    return tuple(
        Acceptance(_text(table.get("target", "")), _slowdown(table["slowdown"], folder), table["reason"])
        for table in tables
    )


def _thresholds(value: Any, _: Path) -> Thresholds:
    table = _table(value, KEYS)
    chosen = {KEYS[key].name: _number(each, KEYS[key].metadata.get("most", math.inf)) for key, each in table.items()}
    return Thresholds(chosen=tuple(sorted(chosen)), **chosen)


def _severities(value: Any, folder: Path) -> tuple[tuple[str, str], ...]:
    table = _expect(value, dict, 'a table, such as { TPU101 = "error" }')
    return tuple((_selector(rule), _choice(SEVERITIES)(level, folder)) for rule, level in table.items())


def _per_file_ignores(value: Any, folder: Path) -> tuple[tuple[Path, str, tuple[str, ...]], ...]:
    table = _expect(value, dict, 'a table, such as { "legacy/*" = ["TPU1"] }')
    return tuple((folder, pattern, _selectors(codes, folder)) for pattern, codes in table.items())


def _prices(value: Any, _: Path) -> tuple[tuple[str, float], ...]:
    prices: dict[str, float] = {}
    for name, price in _expect(value, dict, "a table of dollars for a chip-hour, such as { v5e = 0.84 }").items():
        chip = published_chip(name)
        if chip.slice:
            raise UsageError(f"{name!r} is a slice, and a price is for one chip. Write {chip.name} = ...")
        if chip.name in prices:
            raise UsageError(f"{chip.name} has two prices. Keep one")
        prices[chip.name] = float(_number(price))
    return tuple(prices.items())


def _version(value: Any, _: Path) -> int:
    if value != SETTINGS_VERSION:
        raise UsageError(f"this tpulint reads version {SETTINGS_VERSION} of the settings, not {value!r}. Upgrade it.")
    return SETTINGS_VERSION


_READERS: dict[str, Callable[[Any, Path], Any]] = {
    "version": _version,
    "tpu": _chip,
    "output-format": _choice(OUTPUT_FORMATS),
    "output-file": lambda value, folder: folder / _text(value),
    "select": _selectors,
    "extend-select": _selectors,
    "ignore": _selectors,
    "exclude": lambda value, folder: tuple((folder, pattern) for pattern in _texts(value)),
    "force-exclude": _flag,
    "fail-on": _choice(SEVERITIES),
    "exit-zero": _flag,
    "no-trace": _flag,
    "no-cache": _flag,
    "train": _flag,
    "compile": _flag,
    "python": _python,
    "timeout": _limit("seconds"),
    "max-memory": _limit("GiB"),
    "targets": _targets,
    "thresholds": _thresholds,
    "severity": _severities,
    "per-file-ignores": _per_file_ignores,
    "baseline": lambda value, folder: Path(os.path.abspath(folder / _text(value))),
    "statistics": _flag,
    "prices": _prices,
    "max-slowdown": _slowdown,
    "accept": _acceptances,
}
