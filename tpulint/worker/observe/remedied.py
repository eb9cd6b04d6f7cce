"""Faults that stop a script and have one sure remedy. Each is reported, and the run goes on as if it were mended."""

import functools
import operator
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax

from tpulint.protocol.messages import Failure
from tpulint.worker.compat.patches import wrap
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

    def allow_old_names(module: ModuleType, names: dict[str, str]) -> None:
        real = vars(module).get("__getattr__") or functools.partial(object.__getattribute__, module)

        def look_up(name: str) -> Any:
            try:
                return real(name)
            except AttributeError as error:
                caller = sys._getframe(1)
                is_probe = name not in caller.f_code.co_names
                if name not in names or is_probe or not is_user_file(caller.f_code.co_filename):
                    raise
                error.obj, error.name = module, name
                reason = f"{module.__name__}.{name} is gone, so jax.{names[name]} was checked in its place"
                report(Failure(reason, find_callers().user, advice=describe(error).advice))
            return operator.attrgetter(names[name])(jax)

        vars(module)["__getattr__"] = look_up

    wrap(jax.nn, "dot_product_attention", without_cudnn)
    for name, old_names in _RENAMED.items():
        allow_old_names(sys.modules[name], old_names)
