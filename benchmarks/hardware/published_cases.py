"""Traces the programs that stand for the published times, and prices them."""

import json
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import jax
import published_programs

from tpulint.cost.timeline import Timeline
from tpulint.hardware.chips import published_chip, shares_of
from tpulint.ir.program import Program
from tpulint.worker.compat.devices import fake_tpu_for_pallas
from tpulint.worker.tracing.flatten import Placement, to_program

LAYER, HELD_OUT, WHOLE_RUN = "layer", "layer, held out", "whole run"


class Case(NamedTuple):
    name: str
    kind: str
    tpu: str
    seconds: float
    dispatch_seconds: float
    """What the host's clock adds to the device's time."""
    program: Program

    def timeline(self):
        chip = published_chip(self.tpu)
        return Timeline(self.program, replace(chip, shares=shares_of(chip)))

    def ratio(self):
        return (self.timeline().seconds + self.dispatch_seconds) / self.seconds


def rows(name):
    return [json.loads(line) for line in Path(__file__).with_name(name).read_text().splitlines()]


def _case(row, name, kind, call):
    (function, arguments), chip = call, published_chip(row["tpu"])
    with fake_tpu_for_pallas(chip):
        closed = jax.make_jaxpr(function)(*arguments)
        program = to_program(closed, placement=Placement(chip.devices, jax.tree.leaves(arguments)))
    return Case(name, kind, row["tpu"], row["seconds"], row.get("dispatch_seconds", 0), program)


def published_case(row):
    kind = WHOLE_RUN if row.get("clock") == WHOLE_RUN else row["kind"]
    return _case(row, row["name"], kind, published_programs.CASES[row["name"]]())


def all_cases():
    yield from map(published_case, rows("timings.jsonl"))
    for row in rows("tokamax.jsonl"):
        call = getattr(published_programs, row["program"])(*row["arguments"])
        name = f"{row['program']}{tuple(row['arguments'])} on {row['tpu']}"
        yield _case(row, name, HELD_OUT if row["held_out"] else LAYER, call)
