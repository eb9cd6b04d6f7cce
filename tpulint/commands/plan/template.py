"""The target that is planned, with a place for each varied value."""

import ast
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from tpulint.base.errors import UsageError, suggest
from tpulint.base.paths import display_path
from tpulint.commands.plan.grid import NAME, TPU, Value
from tpulint.hardware.chips import Chip
from tpulint.protocol.notation import EXAMPLE, parse_data, parse_target
from tpulint.protocol.observations import Script
from tpulint.session.config import Config
from tpulint.session.scripts import parse_command, path_of
from tpulint.session.session import Selection, Session
from tpulint.session.target import Target
from tpulint.source.survey import HOOK, survey
from tpulint.source.text import Unreadable, read_source

Values = Mapping[str, Value]
_PLACE = re.compile(rf"\{{(?P<kept>\{{{NAME}\}})\}}|(?<!\$)\{{(?P<name>{NAME})\}}")
_QUOTED = re.compile(r"""('[^']*'|"(?:\\.|[^"\\])*")""")


class Hook(NamedTuple):
    """What a file's `tpulint_targets()` takes."""

    defaults: Mapping[str, object] = {}
    """By keyword. None where it is no literal."""
    required: tuple[str, ...] = ()
    takes_any: bool = True


@dataclass(frozen=True)
class CommandTemplate:
    text: str
    data: str
    config: Config
    folder: str = ""
    chip: Chip | None = None
    """The one that the settings declare for it."""

    @property
    def title(self) -> str:
        return " ".join(self.text.split())

    def check(self, names: Sequence[str]) -> None:
        _check_places(self.places(), names, "the command")

    def places(self) -> list[str]:
        return _places_in(f"{self.text} {self.data}")

    def target(self, values: Values) -> Target:
        if data := _filled_python(self.data, values):
            parse_data(data)
        script = parse_command(self.spelt(values), self.folder, data)
        settings = self.config.on_chip(self.config.settings_for(path_of(script)), self.chip)
        return Target(path_of(script), settings, script=script)

    def spelt(self, values: Values) -> str:
        """Each value stays one word, whatever it holds."""

        def quoted(value: Value, quote: str) -> str:
            if quote == '"':
                return re.sub(r'[$`"\\]', r"\\\g<0>", value.text)
            return value.text.replace("'", "'\"'\"'") if quote else value.text and shlex.quote(value.text)

        return _filled(self.text, values, quoted)

    def options(self, values: Values) -> list[str]:
        """Those with which `tpulint check` takes this candidate."""
        moved = f"cd {shlex.quote(display_path(self.folder))} && " if self.folder else ""
        data = ["--data", _filled_python(self.data, values)] if self.data else []
        return ["--command", moved + self.spelt(values), *data]


@dataclass(frozen=True)
class FileTemplate:
    """A file's one-line targets, or else its `tpulint_targets()`, or else what discovery finds in it."""

    base: Target
    hook: Hook | None = None

    @property
    def title(self) -> str:
        calls = [call for _, call in self.base.calls] or [f"{HOOK}()"] * bool(self.hook)
        return ": ".join([display_path(self.base.path), *calls[:1]]) if len(calls) < 2 else display_path(self.base.path)

    def check(self, names: Sequence[str]) -> None:
        if not self.hook:
            _check_places(self.places(), names, "the target" if self.base.calls else display_path(self.base.path))
            return
        keywords, where = [_keyword(name) for name in names], f"{HOOK}() in {display_path(self.base.path)}"
        for name in keywords:
            if name != TPU and name not in self.hook.defaults and not self.hook.takes_any:
                way_out = suggest(name, self.hook.defaults) or f" Write def {HOOK}({name}=...)."
                raise UsageError(f"--vary names {name}, but {where} has no such keyword.{way_out}")
        if lacking := [name for name in self.hook.required if name not in (*keywords, TPU)]:
            raise UsageError(f"{where} needs {lacking[0]}. Give it a default, or add --vary {lacking[0]}=A,B,C.")

    def places(self) -> list[str]:
        """The names that must be given values."""
        return list(self.hook.required) if self.hook else _places_in(" ".join(call for _, call in self.base.calls))

    def target(self, values: Values) -> Target:
        calls = tuple((_filled_python(name, values), _filled_python(call, values)) for name, call in self.base.calls)
        for _, call in calls:
            parse_target(call)
        return replace(self.base, calls=calls, keywords=self._keywords(values))

    def _keywords(self, values: Values) -> tuple[tuple[str, object], ...]:
        """The slice goes only to a function that names it, since `**keywords` are likely passed on to a config."""
        if not (hook := self.hook):
            return ()
        return tuple((_keyword(name), v.literal) for name, v in values.items() if name != TPU or TPU in hook.defaults)

    def spelt(self, values: Values) -> str:
        if self.hook:
            return f"{HOOK}({', '.join(f'{name}={value!r}' for name, value in self._keywords(values))})"
        return "; ".join(call for _, call in self.target(values).calls) or display_path(self.base.path)

    def options(self, values: Values) -> list[str] | None:
        """Those with which `tpulint check` takes this candidate. It cannot pass keywords."""
        if self._keywords(values):
            return None
        calls = (word for _, call in self.target(values).calls for word in ("--target", call))
        return [display_path(self.base.path), *calls, *["--train"] * self.base.settings.train]


Template = CommandTemplate | FileTemplate


def template_of(session: Session, paths: Sequence[str], call: str | None, command: str | None, data: str) -> Template:
    config = session.config
    if len(paths) + bool(command) > 1 or (call and command):
        raise UsageError("a plan is for one target. Name one file, with at most one --target, or one --command.")
    if command is not None:
        return CommandTemplate(command, data, config)
    is_name = bool(call and re.fullmatch(r"\w[^(]*", call))
    selection = Selection(paths or ["."], names=[call] if call and is_name else ())
    if call and not is_name:
        if os.path.isdir(selection.paths[0]):
            raise UsageError(
                f"--target needs the file that defines the model: tpulint plan model.py --target '{EXAMPLE}'"
            )
        selection = selection._replace(calls={Path(os.path.abspath(paths[0])): [call]})
    target = _only(session.targets(selection), session.problems, selection.paths[0])
    if target.script:
        commands = target.settings.commands
        declared = next(
            each
            for each in commands
            if each.name == target.name and (each.name or _is_command(each.command, each.folder, target.script))
        )
        return CommandTemplate(declared.command, data or declared.data, config, _folder(declared.folder), declared.tpu)
    if data:
        raise UsageError("--data is the batch of a command, and there is none here. Add --command 'train.py ...'.")
    return FileTemplate(replace(target, named=True), None if target.calls else _hook_in(target.path))


def _folder(folder: Path) -> str:
    return "" if folder == Path.cwd() else str(folder)


def _is_command(text: str, folder: Path, script: Script) -> bool:
    try:
        return replace(parse_command(text, _folder(folder)), data=script.data) == script
    except UsageError:
        return False


def _only(targets: Sequence[Target], problems: Sequence[str], path: str) -> Target:
    """In a folder, what the user has declared comes before what discovery might find."""
    if problems:
        raise UsageError(problems[0])
    # The settings may name one target for several chips.
    distinct = list({(each.path, each.script, each.calls): each for each in reversed(targets)}.values())[::-1]
    declared = [each for each in distinct if each.script or each.calls or each.settings.targets_in(each.path)]
    chosen = declared or [each for each in distinct if len(distinct) > 1 and _has_hook(each.path)] or distinct
    if len(chosen) == 1:
        return chosen[0]
    if not chosen:
        raise UsageError(f"found nothing to plan in {path}. Name a file, or give --command 'train.py ...'.")
    names = [each.name or ", ".join(name for name, _ in each.calls) or display_path(each.path) for each in chosen]
    raise UsageError(
        f"a plan is for one target, and {path} has {len(chosen)}: {', '.join(names[:6])}{', ...' * (len(names) > 6)}. "
        "Name its file, or give --target or --command."
    )


def _has_hook(path: Path) -> bool:
    try:
        return survey(read_source(path).parse()).has_hook
    except Unreadable:
        return False


def _hook_in(path: Path) -> Hook | None:
    try:
        tree = read_source(path).parse()
    except Unreadable as error:
        raise UsageError(f"{display_path(path)}:{error.line}: {error}") from None
    definitions = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == HOOK]
    if not definitions or definitions[-1].decorator_list:
        return Hook() if survey(tree).has_hook else None
    arguments = definitions[-1].args
    padding: list[ast.expr | None] = [None] * (len(arguments.args) - len(arguments.defaults))
    names = [each.arg for each in (*arguments.args, *arguments.kwonlyargs)]
    nodes = dict(zip(names, [*padding, *arguments.defaults, *arguments.kw_defaults]))
    constants = {
        each.id: node.value
        for node in tree.body
        if isinstance(node, ast.Assign)
        for each in node.targets
        if isinstance(each, ast.Name)
    }
    written = {name: constants.get(node.id) if isinstance(node, ast.Name) else node for name, node in nodes.items()}
    defaults = {name: node.value if isinstance(node, ast.Constant) else None for name, node in written.items()}
    return Hook(defaults, tuple(name for name, node in nodes.items() if not node), bool(arguments.kwarg))


def _keyword(name: str) -> str:
    return name.replace("-", "_")


def _places_in(text: str) -> list[str]:
    return list(dict.fromkeys(place["name"] for place in _PLACE.finditer(text) if place["name"]))


def _check_places(places: Sequence[str], names: Sequence[str], where: str) -> None:
    lacking = [place for place in places if place not in (*names, TPU)]
    for name in names:
        if name != TPU and name not in places:
            way_out = (
                f" Write {{{name}}} where its value goes, in --target or --command, or give {HOOK}() that keyword."
            )
            raise UsageError(f"--vary names {name}, but {where} has no {{{name}}}.{suggest(name, lacking) or way_out}")
    if lacking:
        name = lacking[0]
        raise UsageError(
            f"{where} has {{{name}}}, which has no values. Add --vary {name}=A,B,C, or write {{{{{name}}}}} to keep it."
        )


def _filled(text: str, values: Values, spell: Callable[[Value, str], str]) -> str:
    """`spell` is given a value, and the quote that it stands inside, if any."""

    def fill(piece: str, quote: str) -> str:
        return _PLACE.sub(lambda place: place["kept"] or spell(values[place["name"]], quote), piece)

    return "".join(fill(piece, piece[:1] * (index % 2)) for index, piece in enumerate(_QUOTED.split(text)))


def _filled_python(text: str, values: Values) -> str:
    def spell(value: Value, quote: str) -> str:
        return str(value.literal) if isinstance(value.literal, bool) and not quote else value.text

    return _filled(text, values, spell)
