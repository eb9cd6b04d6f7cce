"""Answers Pallas when it asks which TPU it is on, as `pltpu.get_tpu_info()` and the kernels in JAX do."""

import contextlib
import os
import sys
from collections.abc import Iterator

import jax

from tpulint.hardware.chips import published_chip
from tpulint.worker.runtime.frames import JAX_FOLDER


def _asked_by_pallas() -> bool:
    frame = sys._getframe(1)
    # The answer for the user's code may be wrapped around this one.
    while frame.f_back and os.path.dirname(frame.f_code.co_filename) == os.path.dirname(__file__):
        frame = frame.f_back
    path = frame.f_code.co_filename
    return path.startswith(JAX_FOLDER) and any(part in path.removeprefix(JAX_FOLDER) for part in ("pallas", "tpu_info"))


def present_to_pallas(chip: str) -> None:
    """The rest of jax goes on seeing the device that it runs on."""
    real, kind, cores = jax.Device.device_kind, published_chip(chip).device_kind, published_chip(chip).cores

    def get_kind(device: jax.Device) -> object:
        return kind if _asked_by_pallas() else real.__get__(device)

    def get_cores(device: jax.Device) -> object:
        # A real TPU has this among its attributes, to which Python turns if a property raises.
        if not _asked_by_pallas():
            raise AttributeError("num_cores")
        return cores

    jax.Device.device_kind, jax.Device.num_cores = property(get_kind), property(get_cores)


@contextlib.contextmanager
def presented_to_pallas(chip: str) -> Iterator[None]:
    """For the user's own process, which must be left as it was."""
    kind, cores = jax.Device.device_kind, vars(jax.Device).get("num_cores")
    _forget_answers()
    present_to_pallas(chip)
    try:
        yield
    finally:
        jax.Device.device_kind, jax.Device.num_cores = kind, cores
        if cores is None:
            del jax.Device.num_cores
        _forget_answers()


def _forget_answers() -> None:
    if pallas := sys.modules.get("jax.experimental.pallas.tpu"):
        pallas.get_tpu_info.cache_clear()
