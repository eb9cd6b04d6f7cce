"""Faults that stop a script and have one sure remedy. Each is reported, and the run goes on as if it were mended."""

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import jax

from tpulint.protocol.messages import Failure
from tpulint.worker.compat.public_calls import answer_missing_names, wrap_attention
from tpulint.worker.observe.callers import find_callers
from tpulint.worker.runtime.failures import describe
from tpulint.worker.runtime.frames import is_user_file

_RENAMED = {
    "jax": {
        f"tree_{name}": f"tree_util.tree_{name}"
        for name in ("map", "leaves", "flatten", "unflatten", "structure", "transpose")
    },
    "jax.numpy": {"DeviceArray": "Array", "product": "numpy.prod"},
    "jax.random": {"KeyArray": "Array", "PRNGKeyArray": "Array"},
}


def go_past_known_faults(report: Callable[[Failure], None]) -> None:
    def without_cudnn(real: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(real)
        def attention(*args: Any, **options: Any) -> Any:
            if options.get("implementation") == "cudnn":
                reason = 'implementation="cudnn" runs on a GPU and fails on a TPU, so "xla" was checked in its place'
                report(Failure(reason, find_callers().user, advice='on a TPU, pass implementation="xla" or None'))
                options["implementation"] = "xla"
            return real(*args, **options)

        return attention

    def renamed(module: str, error: AttributeError) -> Any:
        caller, name = sys._getframe(2).f_code, error.name or ""
        # `hasattr` takes the name as a string, and must go on saying no.
        if name not in _RENAMED[module] or name not in caller.co_names or not is_user_file(caller.co_filename):
            raise error
        reason = f"{module}.{name} is gone, so jax.{_RENAMED[module][name]} was checked in its place"
        report(Failure(reason, find_callers().user, advice=describe(error).advice))
        return operator.attrgetter(_RENAMED[module][name])(jax)

    wrap_attention(without_cudnn)
    for module in _RENAMED:
        answer_missing_names(module, functools.partial(renamed, module))
