"""Picks the believable results for each figure, and keeps the reasons for leaving out the rest."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tpulint.base.errors import UsageError
from tpulint.base.units import decimal, duration, plural
from tpulint.hardware.calibration.base_chip import base_chip, slice_of
from tpulint.hardware.calibration.measurements import ATTENTION, Measurement, Unusable, measure
from tpulint.hardware.calibration.results import Result
from tpulint.hardware.chips import Chip

RATES = ("bf16_flops", "int8_flops", "fp8_flops", "hbm_rate", "host_rate", "ici_rate")
# The published host and link rates are rough, and the others are limits of the hardware.
_MOST_OF_PEAK = {"host_rate": 4, "ici_rate": 2.5}
_MOST_OF_HARD_PEAK, _LEAST_OF_PEAK = 1.25, 0.02
_SHORTEST_ON_HOST = 200e-6
_HOST_NOTE = "A rate timed on the host includes dispatch, so it is low; run the suite with xprof_timing to avoid that."
_ATTENTION_FAULTS = (
    "That benchmark swaps the head and sequence axes, leaves the batch out of its FLOP count, "
    "and can spread its work over several devices"
)


class Candidate(NamedTuple):
    benchmark: str
    measurement: Measurement
    chip: Chip
    """The slice that it ran on."""


@dataclass
class Selection:
    base: Chip
    notes: list[str]
    candidates: dict[str, list[Candidate]] = field(default_factory=lambda: defaultdict(list))
    """By figure."""
    left_out: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Results by benchmark and reason."""

    def reasons(self) -> list[str]:
        return [f"{plural(count, 'result')} of {name}: {why}" for (name, why), count in self.left_out.items()]


def select(results: Sequence[Result], named: str | None, *, use_attention: bool) -> Selection:
    selection = Selection(*base_chip(results, named))
    candidates = selection.candidates
    for result in _once_each(results):
        try:
            measurement = measure(result, selection.base)
            if use_attention or measurement.figure != ATTENTION:
                _check(measurement, selection.base)
            candidates[measurement.figure].append(
                Candidate(result.benchmark, measurement, slice_of(result, selection.base))
            )
        except Unusable as reason:
            selection.left_out[result.benchmark, str(reason)] += 1
    attention = candidates.pop(ATTENTION, [])
    if attention:
        _note_attention(selection, best_of(attention).measurement, used=use_attention)
    if use_attention:
        if not attention:
            raise _refusal("--use-attention needs a usable result of AttentionBenchmark", selection.reasons())
        candidates["bf16_flops"] = attention
    if not candidates:
        raise _refusal("no result gives a rate for the chip file", [*selection.reasons(), *selection.notes])
    if not selection.base.slice and "ici_rate" in candidates:
        # What a collective takes depends on the wiring.
        selection.base = max((each.chip for each in candidates["ici_rate"]), key=lambda chip: chip.devices)
    if any(each.measurement.clock == "host" for rivals in candidates.values() for each in rivals):
        selection.notes.append(_HOST_NOTE)
    return selection


def _refusal(cause: str, details: Sequence[str]) -> UsageError:
    return UsageError(" ".join(f"{sentence.removesuffix('.')}." for sentence in (cause, *details)))


def _once_each(results: Sequence[Result]) -> list[Result]:
    """The suite writes each result twice, as JSON and as a table. The same numbers mark the same result."""

    def identity(result: Result) -> tuple[object, ...]:
        numbers = {key: result.number(key) for key in sorted(result.values) if key not in ("ket_ms", "throughput")}
        dtypes = result.text("in_dtype"), result.text("op_type")
        return result.benchmark, *dtypes, *((key, f"{n:.9g}") for key, n in numbers.items() if n > 0)

    kept: dict[tuple[object, ...], Result] = {}
    for result in results:
        kept.setdefault(identity(result), result)
    return list(kept.values())


def _shown(figure: str, rate: float) -> str:
    return decimal(rate, "B/s" if figure.endswith("_rate") else "FLOP/s")


def believable(figure: str, chip: Chip) -> tuple[float, float]:
    if peak := getattr(chip, "bf16_flops" if figure == ATTENTION else figure):
        return peak * _LEAST_OF_PEAK, peak * _MOST_OF_PEAK.get(figure, _MOST_OF_HARD_PEAK)
    if figure == "ici_rate":
        return chip.host_rate * _LEAST_OF_PEAK, chip.hbm_rate
    fastest = max(chip.bf16_flops, chip.int8_flops or 0, chip.fp8_flops or 0)
    return chip.bf16_flops * _LEAST_OF_PEAK, fastest * _MOST_OF_HARD_PEAK


def _check(measurement: Measurement, chip: Chip) -> None:
    figure, rate = measurement.figure, measurement.rate
    least, most = believable(figure, chip)
    if not least <= rate <= most:
        bound = (
            f"over {_shown(figure, most)}, well above" if rate > most else f"under {_shown(figure, least)}, far below"
        )
        raise Unusable(f"its rate is {bound} the peak of one {chip.name} device; check the chip and the units")
    if measurement.clock == "host" and measurement.work / rate < _SHORTEST_ON_HOST:
        raise Unusable(
            f"it took under {duration(_SHORTEST_ON_HOST)} by the host's clock, so it measures dispatch; "
            "use larger sizes or xprof_timing"
        )


def best_of(rivals: Sequence[Candidate]) -> Candidate:
    """The fastest. A link that was measured beats one that was inferred."""
    return max(rivals, key=lambda rival: (not rival.measurement.from_collective, rival.measurement.rate))


def _note_attention(selection: Selection, best: Measurement, *, used: bool) -> None:
    effect = (
        "yet --use-attention made it the bf16 rate"
        if used
        else "so its rate prices nothing unless you calibrate with --use-attention"
    )
    rate = f"{best.rate / 1e12:.5g} TFLOP/s"
    selection.notes.append(f"The attention benchmark reports {rate} ({best.case}). {_ATTENTION_FAULTS}, {effect}.")
