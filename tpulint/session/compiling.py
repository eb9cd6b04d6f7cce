"""Asks a worker to compile, and makes sense of how that ended."""

import re
from dataclasses import replace

from tpulint.base.errors import UsageError
from tpulint.hardware.topologies import FAMILIES
from tpulint.protocol.compiling import Abandoned, Outcome, Request
from tpulint.protocol.messages import Compiled, Compiling, Job, NoCompiler
from tpulint.session.cache import cache_folder
from tpulint.session.server import Attempt
from tpulint.session.settings import Settings

_LAST_WORDS = re.compile(r"(?m)^(?:F\d{4} [^\]]*\] |ERROR: )(.*)")
_LONGEST_QUOTE = 300
UNREACHED = Outcome(Abandoned("its process ended before its turn came", "see what is said of the file's other calls"))
CUT_SHORT = Outcome(
    Abandoned("the script was cut short", "calls are compiled once it ends: give --steps, or raise --timeout")
)


def with_request(job: Job, settings: Settings) -> Job:
    if not settings.compile:
        return job
    chip = settings.tpu
    if chip.name not in FAMILIES:
        raise UsageError(
            f"--compile cannot compile for {chip.name}. Give --tpu one of {', '.join(FAMILIES)}, "
            "or --no-compile for the estimates."
        )
    if chip.slices > 1:
        raise UsageError(f"--compile cannot compile for several slices. Give --no-compile to estimate {chip.slice}.")
    return replace(job, compile=Request(chip.name, cache_folder(settings), chip.topology))


def outcomes_of(attempt: Attempt, job: Job) -> dict[str, Outcome]:
    """By target. One that was under way when the process died has that as its outcome."""
    outcomes = {}
    for event in attempt.events:
        match event:
            case NoCompiler():
                raise UsageError(event.reason)
            case Compiling():
                outcomes[event.name] = Outcome(_death(attempt, job))
            case Compiled():
                outcomes[event.name] = event.outcome
    return outcomes


def _death(attempt: Attempt, job: Job) -> Abandoned:
    if attempt.cut_short == "interrupt":
        return Abandoned("the compiler was stopped at Ctrl-C", "run it again: what it had finished is cached")
    if attempt.cut_short:
        return Abandoned(
            f"the compiler was still running after {job.timeout:g} s",
            "raise --timeout: a whole training step can take several minutes, and the result is then cached",
        )
    ending = attempt.death.reason.replace("the code", "it") if attempt.death else "it gave no answer"
    said = _LAST_WORDS.findall(attempt.printed)
    return Abandoned(
        f"the compiler crashed: {ending}" + (f", after printing: {said[-1][:_LONGEST_QUOTE]}" if said else ""),
        "check the flags in LIBTPU_INIT_ARGS and XLA_FLAGS, free some memory, or try another version of jax[tpu]",
    )
