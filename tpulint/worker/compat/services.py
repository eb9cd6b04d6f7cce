"""Turns off the parts of jax that wait for other hosts, open ports or record the process."""

import contextlib
import sys
from collections.abc import Callable, Iterator

import jax
from jax._src import distributed, profiler


def _nothing(*args: object, **kwargs: object) -> None:
    pass


def disable_services(is_user_file: Callable[[str], bool]) -> None:
    """For the rest of the process."""
    is_started = False

    def initialize(*args: object, **kwargs: object) -> None:
        nonlocal is_started
        is_started = True

    def shutdown() -> None:
        nonlocal is_started
        is_started = False

    def is_initialized() -> bool:
        # A library that heard yes would go on to use the coordinator.
        return is_started and is_user_file(sys._getframe(1).f_code.co_filename)

    @contextlib.contextmanager
    def trace(*args: object, **kwargs: object) -> Iterator[None]:
        yield

    for module in (jax.distributed, distributed):
        vars(module).update(initialize=initialize, shutdown=shutdown, is_initialized=is_initialized)
    for module in (jax.profiler, profiler):
        vars(module).update(dict.fromkeys(("start_trace", "stop_trace", "start_server", "stop_server"), _nothing))
        vars(module).update(trace=trace)
