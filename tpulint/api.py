"""Lints a call in the running process, for notebooks and tests."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tpulint.base.errors import UsageError
from tpulint.diagnostics import report
from tpulint.diagnostics.findings import Finding
from tpulint.hardware.chips import DEFAULT_CHIP
from tpulint.ir.program import Frame
from tpulint.protocol.messages import Trace
from tpulint.report import full, html, json
from tpulint.session.config import Config
from tpulint.session.session import Session
from tpulint.session.settings import Settings
from tpulint.session.target import Target

__all__ = ["Finding", "Report", "UsageError", "lint"]


class Report(report.Report):
    """It prints as in the terminal, and renders in a notebook."""

    def to_dict(self) -> dict[str, Any]:
        """The JSON report."""
        return json.as_data(self)

    def __rich__(self) -> Any:
        return full.render(self)

    def __repr__(self) -> str:
        return full.as_text(self).rstrip()

    def _repr_html_(self) -> str:
        return html.as_html(self)


def lint(
    fn: Callable[..., Any],
    *args: Any,
    tpu: str | os.PathLike[str] = DEFAULT_CHIP,
    train: bool = False,
    compile: bool = False,
    select: Sequence[str] = ("TPU",),
    ignore: Sequence[str] = (),
    thresholds: Mapping[str, float] | None = None,
    kwargs: Mapping[str, Any] | None = None,
) -> Report:
    """Reports what `fn(*args, **kwargs)` would waste on a TPU, without computing it.

    `fn` is a function or a module. Arrays among the arguments may be real or `jax.ShapeDtypeStruct`s.
    A call that does not trace gives a finding, not an exception. A bad option raises `UsageError`.
    """
    if compile:
        raise UsageError(
            "lint() cannot compile: libtpu would load into this process, where it could meet a TPU in use, and a crash "
            "would end it. Put the call in a file's tpulint_targets(), and run: tpulint FILE --compile"
        )
    options = {"tpu": tpu, "select": _listed(select), "ignore": _listed(ignore), "thresholds": dict(thresholds or {})}
    settings = Settings().updated(options, Path.cwd(), lambda key: f"{key}=")
    if not callable(fn) and not hasattr(fn, "apply"):
        raise UsageError(f"lint() takes a function or a module and then its arguments, not a {type(fn).__name__}")

    from tpulint.worker.compat.devices import fake_tpu_for_pallas
    from tpulint.worker.runtime.frames import definition_of
    from tpulint.worker.tracing.frameworks import Call
    from tpulint.worker.tracing.tracer import trace_here

    caller = sys._getframe(1)
    anchor = definition_of(fn) or Frame(caller.f_code.co_filename, caller.f_lineno)
    trace = Trace(getattr(fn, "__name__", type(fn).__name__), anchor.path, "declared", anchor)
    with fake_tpu_for_pallas(settings.tpu):
        trace = trace_here(trace, Call(lambda: fn, args, dict(kwargs or {})), train=train, devices=settings.tpu.devices)
    with Session(Config({}, isolated=True)) as session:
        return Report(**vars(session.lint([Target(Path(anchor.path), settings, trace=trace)], settings)))


def _listed(codes: Sequence[str]) -> list[str]:
    return codes.split(",") if isinstance(codes, str) else list(codes)
