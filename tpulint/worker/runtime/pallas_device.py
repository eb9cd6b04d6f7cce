"""Tells Pallas which TPU it is on, in a process that is not a worker."""

from contextlib import AbstractContextManager

from tpulint.hardware.chips import published_chip
from tpulint.worker.compat.devices import fake_tpu_for_pallas


def presented_to_pallas(chip: str) -> AbstractContextManager[None]:
    return fake_tpu_for_pallas(published_chip(chip))
