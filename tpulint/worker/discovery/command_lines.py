"""Reads from a script's source what its command line can change, and how the project starts it."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tpulint.source.syntax import calls_in, dotted_name, flag_names, is_main_guard, last_name
from tpulint.worker.discovery.config_files import entries_of, is_size, text_of

_DECLARES_FLAG = re.compile(r"add_argument|add_option|option|DEFINE_\w+")
_PARSES_FIELDS = re.compile(r"\b(tyro\.cli|(simple_parsing|draccus|pyrallis)\.\w+|HfArgumentParser|Fire|typer\.run)$")
_NAMES_CONFIG = re.compile(r"(\w+_)?(config|cfg|conf|gin|hparams|yaml)(_?(files?|path|name))?")
_LAUNCHERS = (".sh", ".bash", ".sbatch", ".slurm")


class CommandLine(NamedTuple):
    script: Path
    sizes: list[str]
    """The flags that set a size, as they are typed."""
    config_flag: str
    uses_hydra: bool
    is_script: bool


def command_line_of(script: Path, text: str, fields: Collection[str]) -> CommandLine:
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        tree = ast.Module([], [])
    flags = dict(_flags(tree))
    uses_hydra = any(dotted_name(call.func) == "hydra.main" for call in calls_in(tree))
    return CommandLine(
        script,
        [typed for name, typed in flags.items() if name in fields or is_size(name)],
        next((typed for name, typed in flags.items() if _NAMES_CONFIG.fullmatch(name)), ""),
        uses_hydra,
        bool(flags) or uses_hydra or any(map(is_main_guard, tree.body)),
    )


def _flags(tree: ast.Module) -> Iterator[tuple[str, str]]:
    """Each by its name in the code, and as it is typed."""
    calls = list(calls_in(tree))
    for call in calls:
        is_switch = "bool" in last_name(call.func) or any("store_" in ast.unparse(each) for each in call.keywords)
        if _DECLARES_FLAG.fullmatch(last_name(call.func)) and not is_switch:
            texts = [each for each in call.args if isinstance(each, ast.Constant)]
            long = [each for each in texts if str(each.value).startswith("--")] or texts
            for name in flag_names(long[:1]):
                yield name, f"--{str(long[0].value).lstrip('-')}"
    parsers = [call for call in calls if _PARSES_FIELDS.search(dotted_name(call.func))]
    parsed = {last_name(argument) for call in parsers for argument in call.args}
    for node in tree.body if parsers else ():
        if isinstance(node, ast.FunctionDef) and node.name in parsed:
            yield from ((each.arg, f"--{each.arg}") for each in (*node.args.args, *node.args.kwonlyargs))
        elif isinstance(node, ast.ClassDef) and node.decorator_list:
            names = (last_name(member.target) for member in node.body if isinstance(member, ast.AnnAssign))
            yield from ((name, f"--{name}") for name in names)


def launches_of(script: Path, folders: Sequence[Path]) -> Iterator[tuple[Path, str]]:
    """The shell scripts and makefiles that start it with arguments, each with those."""
    start = re.compile(
        rf"(?m)^[^#\n]*?(?:\b{re.escape(script.name)}|-m [\w.]*\b{re.escape(script.stem)}) +([^\n|;&>#]+)"
    )
    for path in (path for folder in folders for name in ("", "scripts") for path in entries_of(folder / name)):
        if path.suffix in _LAUNCHERS or path.name == "Makefile":
            for arguments in start.findall(text_of(path).replace("\\\n", " ")):
                yield path, " ".join(arguments.split())
