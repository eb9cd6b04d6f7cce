"""Finds where a target sets its batch, for a plan with no `--vary`."""

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from tpulint.commands.plan.aim import Aim
from tpulint.commands.plan.evaluation import Priced
from tpulint.commands.plan.grid import NAME, Axis, Value, is_per_device, names_batch, sizes_axis
from tpulint.commands.plan.template import CommandTemplate, FileTemplate, Template, Values
from tpulint.protocol.notation import DTYPES, is_complete
from tpulint.session.scripts import source_of
from tpulint.source.text import Unreadable, read_or_empty

_BATCH = "batch"
_SETTING = re.compile(rf"(?<![^\s'\"+])-{{0,2}}(?P<name>{NAME})(?:=|\s+)(?P<size>[1-9]\d*)(?![^\s'\"])")
_ARRAY = re.compile(rf"\b(?:{'|'.join(DTYPES)})\[\s*(?P<size>\d+)\s*(?=[],])")
_USUAL = 32
_DOUBLINGS, _LARGE, _MOST_TRIES = 6, 4096, 3


class Batch(NamedTuple):
    template: Template
    """With a place for it."""
    name: str
    size: int

    def axis(self, aim: Aim) -> Axis:
        """Its doublings and halvings, and the ends of `--global-batch`."""
        # A script makes its batch in the host's memory, so it is not given huge ones.
        is_modest = is_per_device(self.name) or isinstance(self.template, CommandTemplate)
        most = max(self.size << _DOUBLINGS, 0 if is_modest else _LARGE)
        sizes = [self.size >> power for power in range(_DOUBLINGS + 1) if self.size % 2**power == 0]
        sizes += [self.size << power for power in range((most // self.size).bit_length())]
        if aim.limits_batch and not is_per_device(self.name):
            ends = [int(end) for end in (aim.least_batch, aim.most_batch) if 0 < end < float("inf")]
            sizes = [size for size in (*sizes, *ends) if aim.least_batch <= size <= aim.most_batch]
        return sizes_axis(self.name, sizes)


def find_batch(template: Template, given: Values, trace: Callable[[Template, Values], Priced | None]) -> Batch | None:
    """`given` has the slice on which `trace` tries a call."""
    if name := next(filter(names_batch, template.places()), None):
        return Batch(template, name, _USUAL)
    if set(template.places()) - set(given):
        return None
    if isinstance(template, CommandTemplate):
        return _in_command(template, given)
    if template.hook:
        sizes = template.hook.defaults.items()
        found = (
            Batch(template, name, size) for name, size in sizes if names_batch(name) and type(size) is int and size > 0
        )
        return next(found, None)
    return _in_call(template, given, trace)


def _in_command(template: CommandTemplate, given: Values) -> Batch | None:
    """In its own words, or else in an option that the script defines, or else in `--data` alone."""
    text, data = template.text, template.data
    if settings := [each for each in _SETTING.finditer(text) if names_batch(each["name"])]:
        name, size = settings[-1]["name"].rpartition(".")[2], int(settings[-1]["size"])
        text = _with_places(text, settings[-1:], name)
    elif option := next(_options_in(template, given), None):
        name, size = option[0].lstrip("-"), option[1]
        text = f"{text.rstrip()} {option[0]}={{{name}}}"
    elif array := _ARRAY.search(data):
        name, size = _BATCH, int(array["size"])
    else:
        return None
    arrays = [each for each in _ARRAY.finditer(data) if int(each["size"]) == size]
    if data and _ARRAY.search(data) and not arrays:
        return None
    return Batch(replace(template, text=text, data=_with_places(data, arrays, name)), name, size)


def _options_in(template: CommandTemplate, given: Values) -> Iterator[tuple[str, int]]:
    """Those of argparse, click and absl that are named for the batch, each with its default."""
    script = template.target(given).script
    assert script
    try:
        nodes = read_or_empty(str(source_of(script))).nodes
    except Unreadable:
        return
    for node in nodes:
        if not isinstance(node, ast.Call):
            continue
        function = getattr(node.func, "attr", getattr(node.func, "id", ""))
        words = [str(each.value) for each in node.args if isinstance(each, ast.Constant)]
        defaults = [each.value for each in node.keywords if each.arg == "default"]
        if function == "DEFINE_integer" and words:
            words, defaults = [f"--{words[0]}"], defaults or node.args[1:2]
        elif function not in ("add_argument", "option"):
            continue
        size = getattr(next(iter(defaults), None), "value", None)
        for word in words:
            if re.fullmatch(f"--{NAME}", word) and names_batch(word[2:]) and type(size) is int and size > 0:
                yield word, size


def _in_call(template: FileTemplate, given: Values, trace: Callable[[Template, Values], Priced | None]) -> Batch | None:
    """The first size of the arrays that hold the examples. A second trace proves that no weight grows with it."""
    first = trace(template, given)
    if not first or not (size := first.summary.examples) or not (call := first.summary.call) or not is_complete(call):
        return None
    arrays = [each for each in _ARRAY.finditer(call) if int(each["size"]) == size]
    inputs = [each for each in arrays if _shape_at(call, each) not in first.weight_shapes]
    choices = dict.fromkeys(map(tuple, filter(None, [inputs, arrays, *([each] for each in arrays)])))
    for chosen in list(choices)[:_MOST_TRIES]:
        text = _with_places(call, list(chosen), _BATCH)
        trial = FileTemplate(replace(template.base, calls=((text, text),)))
        second = trace(trial, {**given, _BATCH: Value(str(2 * size), 2 * size)})
        if second and (second.summary.examples, second.summary.parameters) == (2 * size, first.summary.parameters):
            return Batch(trial, _BATCH, size)
    return None


def _shape_at(call: str, array: re.Match[str]) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", call[array.start("size") :].partition("]")[0])))


def _with_places(text: str, sizes: list[re.Match[str]], name: str) -> str:
    for size in reversed(sizes):
        text = f"{text[: size.start('size')]}{{{name}}}{text[size.end('size') :]}"
    return text
