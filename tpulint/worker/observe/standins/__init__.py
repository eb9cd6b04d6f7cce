"""Gets a script past all that is not its model: missing loggers, clouds, data and the libraries for them.

A `Missing` value flows through the script and remembers what is done to it. When it meets a step, the `Settler` reads
the evidence, tries shapes on that step, and replays those operations on real arrays.
"""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from tpulint.ir.program import Program
from tpulint.protocol.messages import Failure, Job, Trace
from tpulint.protocol.notation import parse_data
from tpulint.protocol.observations import Script
from tpulint.worker.compat.stacks import JAX_FOLDER
from tpulint.worker.observe.callers import find_callers
from tpulint.worker.observe.standins import files
from tpulint.worker.observe.standins.answers import TEXT_VOCABULARIES
from tpulint.worker.observe.standins.hooks import Hooks
from tpulint.worker.observe.standins.imports import Imports
from tpulint.worker.observe.standins.ledger import COUNT, LEDGER, Unknowable
from tpulint.worker.observe.standins.missing import Missing
from tpulint.worker.observe.standins.settling import Settler
from tpulint.worker.runtime.failures import describe
from tpulint.worker.runtime.frames import stack_of

_MOST_SPECIAL_TOKENS = 4


class StandIns:
    def __init__(
        self, job: Job, script: Script, stop: Callable[[Exception], NoReturn], go_past: Callable[[Failure], None]
    ) -> None:
        """`go_past` is told of a fault of the script's that does not end the run."""
        self._job, self._script, self._stop = job, script, stop
        self.settler = Missing.resolver = Settler(stop, lambda error: go_past(self.explain(error)))
        self.hooks = Hooks(self.settler)

    def install(self) -> None:
        script = self._script
        if script.data:
            LEDGER.data = parse_data(script.data)
        self.hooks.install()
        files.install(has_network=script.allow_network)
        Imports(self._folders(), script.offline, has_network=script.allow_network).install()

    def _folders(self) -> list[Path]:
        """Where a package of the project's may be: `python pkg/main.py` often begins with `from pkg import`."""
        start = Path(os.getcwd() if self._script.is_module else os.path.dirname(os.path.realpath(self._job.path)))
        folders = [Path.cwd()]
        for folder in (start, *start.parents[:-1]):
            folders.append(folder)
            if any(os.access(folder / mark, os.F_OK) for mark in (".git", "setup.py", "LICENSE")):
                break
        return [each for folder in folders for each in (folder, folder / "src")]

    def explain(self, error: BaseException) -> Failure:
        failure = describe(error, under_jit=True)
        failure = replace(failure, frames=tuple(dict.fromkeys((*failure.frames, *find_callers().user))))
        if isinstance(error, Unknowable):
            return replace(failure, reason=str(error), advice=error.advice, dynamic=None)
        # No value is read during a trace, so the zeros are not to blame.
        general = "fix the error, or the script's arguments" if _is_in_jax(error) else ""
        if LEDGER.is_flowing and not general:
            general = (
                f"if it comes of a stand-in, provide that ({', '.join(LEDGER.stood_in)}); -v shows what it printed"
            )
        return replace(failure, advice=failure.advice or self._advice_on(error) or general)

    def may_have_caused(self, error: BaseException) -> bool:
        """Whether the error names a stand-in, or arose on the host in a run whose data was made up."""
        is_named = isinstance(error, Unknowable) or bool(self._advice_on(error))
        return is_named or ((self.settler.has_sources or bool(LEDGER.left_out)) and not _is_in_jax(error))

    def _advice_on(self, error: BaseException) -> str:
        """For an error at which a stand-in was put to a use that it does not serve."""
        if LEDGER.left_out and _is_in_jax(error):
            return f"install {', '.join({name.partition('.')[0]: None for name in LEDGER.left_out})}: the step calls it"
        if not re.search(r"stand-in|\b(Missing|Metric|Spread)\b", str(error)) or not LEDGER.stood_in:
            return ""
        named = re.search(r"<stand-in for (?:[^>]* from )?([\w/~-]+)", str(error))
        absent = [each for each in LEDGER.stood_in if named and each.startswith(named[1])] or list(LEDGER.stood_in)
        return f"a stand-in will not do here: provide what the line needs of {', '.join(absent)}"

    def annotated(self, trace: Trace) -> Trace:
        """With what its shapes rest on."""
        if not trace.program or not LEDGER.stood_in:
            return trace
        sizes = _sizes_in(trace.program)
        if LEDGER.counted and any(abs(size - COUNT) <= _MOST_SPECIAL_TOKENS for size in sizes):
            reason = f"the shapes in {trace.name} depend on the length of {LEDGER.counted}"
            self._stop(Unknowable(reason, 'add --data "num_examples=?", with that length for the ?'))
        found, guessed, assumed = map(list, self.settler.notes())
        for name, value, source, is_guess in LEDGER.sizes.values():
            if is_guess:
                guessed.append(
                    f"{name}={value}, from {source}" + f' (--data "{name}=..." states it)' * name.isidentifier()
                )
            else:
                found.append(f"{name}={value}, " + ("from --data" if source == "--data" else f"inferred from {source}"))
        for count in TEXT_VOCABULARIES * bool(LEDGER.text_for):
            if any(0 <= size - count <= _MOST_SPECIAL_TOKENS for size in sizes):
                guessed.append(f"a vocabulary of {count}, from text made up for {LEDGER.text_for}")
        assumed += [f"{name} is not installed, and its ops are left out" for name in LEDGER.left_out]
        return replace(
            trace, found=(*trace.found, *found), guessed=(*trace.guessed, *guessed), assumed=(*trace.assumed, *assumed)
        )


def _is_in_jax(error: BaseException) -> bool:
    return any(code.co_filename.startswith(JAX_FOLDER) for code, _ in stack_of(error.__traceback__))


def _sizes_in(program: Program) -> set[int]:
    body = program.body
    return {size for tensor in (*body.inputs, *body.outputs, *program.constants) for size in tensor.shape}
