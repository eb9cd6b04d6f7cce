"""Names the configs and overrides that discovery did not apply, each with the command that would."""

import ast
import re
import shlex
from collections.abc import Iterator, Mapping, Set
from pathlib import Path

from tpulint.base.paths import display_path
from tpulint.source.syntax import last_name
from tpulint.worker.discovery.command_lines import CommandLine, command_line_of, launches_of
from tpulint.worker.discovery.config_files import CONFIG_FOLDER, has_config_among, is_size, sizing_configs

_MOST_NAMED = 3


def unapplied(home: Path, root: Path, scripts: Mapping[Path, str], code: str, applied: Set[Path]) -> Iterator[str]:
    """`scripts` has the text of `home` and of the files that import it, and `code` that of all which was loaded."""
    folders = [home.parent, *[folder for folder in home.parent.parents if folder.is_relative_to(root)][:3]]
    fields = _model_fields(scripts[home])
    lines = [line for path, text in scripts.items() if (line := command_line_of(path, text, fields)).is_script]
    chooser = next((line for line in lines if line.config_flag or line.uses_hydra), None)
    # A script that reads one config, and has no way to name another, has its real sizes.
    is_settled = not chooser and has_config_among(applied, folders)
    configs = {} if is_settled else sizing_configs(folders, "\n".join([code, *scripts.values()]), fields)
    for path, sizes in configs.items():
        if path not in applied and path != home:
            command = _command_for(path, chooser or next(iter(lines), None))
            yield _remark(f"{display_path(path)}, which sets {_some(sizes)}", command)
    for line in (line for line in lines if line.sizes or line.config_flag or line.uses_hydra):
        script = shlex.quote(display_path(line.script))
        launches = [each for each in launches_of(line.script, folders) if _overrides(each[1], line)]
        for launcher, arguments in launches[:1]:
            yield _remark(f"the arguments in {display_path(launcher)}", f"{script} {arguments}")
        if line.sizes and not launches:
            yield _remark(f"any value for {_some(line.sizes)} of {script}", f"{script} {line.sizes[0]} N")


def _remark(what: str, command: str) -> str:
    return f"{what}, so sizes are defaults or guesses (use --command {shlex.quote(command)})"


def _some(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + " and more" * (len(names) > _MOST_NAMED)


def _model_fields(text: str) -> set[str]:
    try:
        classes = [node for node in ast.parse(text).body if isinstance(node, ast.ClassDef)]
    except (SyntaxError, ValueError, RecursionError):
        return set()
    models = (node for node in classes if any(getattr(each, "name", "") == "__call__" for each in node.body))
    fields = (each for node in models for each in node.body if isinstance(each, ast.AnnAssign))
    return {last_name(field.target) for field in fields if last_name(field.annotation) == "int"} - {"seed"}


def _overrides(arguments: str, line: CommandLine) -> bool:
    flags = re.findall(r"(?:^| )(--[\w.-]+|[\w.+]+(?==))", arguments)
    return any(flag in (*line.sizes, line.config_flag) or is_size(re.sub(r"\W", "_", flag)) for flag in flags)


def _command_for(config: Path, line: CommandLine | None) -> str:
    if not line:
        return "SCRIPT ARGS"
    words = [display_path(line.script)]
    if line.config_flag:
        words += [line.config_flag, display_path(config)]
    elif line.uses_hydra:
        is_top = CONFIG_FOLDER.fullmatch(config.parent.name) or config.parent == line.script.parent
        words += ["--config-name", config.stem] if is_top else [f"{config.parent.name}={config.stem}"]
    return shlex.join(words)
