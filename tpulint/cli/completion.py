"""Prints the script that completes tpulint's commands, options, chips, rules and targets in a shell.

bash, zsh   eval "$(tpulint completion bash)"    in ~/.bashrc, or with zsh in ~/.zshrc after compinit
fish        tpulint completion fish | source     in ~/.config/fish/config.fish
"""

import argparse
import contextlib
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from argcomplete.completers import FilesCompleter
from argcomplete.finders import CompletionFinder
from argcomplete.shell_integration import shellcode

from tpulint.base.errors import UsageError
from tpulint.cli import CLEAN, COMMANDS, parser_for
from tpulint.diagnostics.findings import SEVERITIES
from tpulint.hardware.chips import CHIPS
from tpulint.session.config import Config
from tpulint.session.settings import OUTPUT_FORMATS

Offers = dict[str, str]
"""Words, each with the description that zsh and fish show."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def run(options: argparse.Namespace) -> int:
    sys.stdout.write(shellcode(["tpulint"], shell=options.shell))
    return CLEAN


def answer_shell() -> None:
    """The script starts tpulint with the line so far in the environment. This writes what may follow, and exits."""
    line = os.environ["COMP_LINE"][: int(os.environ["COMP_POINT"])]
    # The last word is still being typed.
    words = f"{line}_".split()[1:-1]
    name = words[0] if words and words[0] in COMMANDS else None
    parser = parser_for(name or "check")
    if name:
        # argcomplete passes over this many words.
        os.environ["_ARGCOMPLETE"] = "2"
    for action in parser._actions:
        if not action.choices:
            completer = _COMPLETERS.get(action.dest) if words or action.option_strings else _commands_and_files
            vars(action)["completer"] = completer or (_files if _takes_file(action) else lambda **_: {})
    CompletionFinder()(parser, always_complete_options=False)


def _takes_file(action: argparse.Action) -> bool:
    return action.metavar in ("FILE", "FOLDER", "PATH", "PATTERNS") or action.dest in ("command", "python")


def _plain(words: Iterable[str]) -> Offers:
    return dict.fromkeys(words, "")


def _files(prefix: str, **_: Any) -> Offers:
    return _plain(FilesCompleter()(prefix))


def _commands_and_files(prefix: str, **_: Any) -> Offers:
    return _files(prefix) | COMMANDS


def _in_list(prefix: str, offers: Offers) -> Offers:
    """For the last item of a list with commas."""
    before = prefix[: prefix.rfind(",") + 1]
    return {before + word: description for word, description in offers.items()}


def _chips(prefix: str, **_: Any) -> Offers:
    chip_files = {name: "" for name in _files(prefix) if prefix and name.endswith((".json", os.sep))}
    return _in_list(prefix, _plain(chip.name for chip in CHIPS)) | chip_files


def _rules(prefix: str, **_: Any) -> Offers:
    from tpulint.rules import all_rules

    return _in_list(prefix, {rule.code: rule.summary for rule in all_rules()})


def _declared_targets(**_: Any) -> Offers:
    with contextlib.suppress(UsageError):
        settings = Config({}).settings_for(Path.cwd())
        names = [*(each.name for each in settings.targets if each.call), *(each.name for each in settings.commands)]
        return _plain(filter(None, names))
    return {}


_COMPLETERS: dict[str, Callable[..., Offers]] = {
    "tpu": _chips,
    "name": _chips,
    "code": _rules,
    "select": _rules,
    "extend_select": _rules,
    "ignore": _rules,
    "target": _declared_targets,
    "output_format": lambda **_: _plain(OUTPUT_FORMATS),
    "fail_on": lambda **_: _plain(SEVERITIES),
}
