"""Picks the best believable rate for each figure, and keeps the reasons for leaving out the rest."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tpulint.base.errors import UsageError
from tpulint.base.units import decimal, duration, plural
from tpulint.hardware.calibration.base_chip import base_chip
from tpulint.hardware.calibration.measurements import ATTENTION, Measurement, Unusable, measure
from tpulint.hardware.calibration.results import Result
from tpulint.hardware.chips import Chip

RATES = ("bf16_flops", "int8_flops", "fp8_flops", "hbm_rate", "host_rate", "ici_rate")
# The published host and link rates are rough, and the others are limits of the hardware.
_MOST_OF_PEAK = {"host_rate": 4, "ici_rate": 2.5}
_MOST_OF_HARD_PEAK, _LEAST_OF_PEAK = 1.25, 0.02
_SHORTEST_ON_HOST = 200e-6
_HOST_NOTE = "A rate timed on the host includes dispatch, so it is low; run the suite with xprof_timing to avoid that."
_LINK_NOTE = "The ICI rate is a collective's over an assumed number of links; device_to_device measures one link."
_ATTENTION_FAULTS = (
    "That benchmark swaps the head and sequence axes, leaves the batch out of its FLOP count, "
    "and can spread its work over several devices"
)


class Candidate(NamedTuple):
    benchmark: str
    measurement: Measurement


@dataclass
class Calibration:
    base: Chip
    notes: list[str]
    figures: dict[str, dict[str, Any]] = field(default_factory=dict)
    left_out: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Results by benchmark and reason."""

    def reasons(self) -> list[str]:
        return [f"{plural(count, 'result')} of {name}: {why}" for (name, why), count in self.left_out.items()]

    def table(self) -> dict[str, Any]:
        """The contents of the chip file."""
        figures = {name: self.figures[name] for name in RATES if name in self.figures}
        partial = f"Figures that were not measured are those of a {self.base.name}."
        return {"base": self.base.name, **figures, "notes": [partial, *self.notes]}


def calibrate(results: Sequence[Result], named: str | None, *, use_attention: bool) -> Calibration:
    calibration = Calibration(*base_chip(results, named))
    candidates: dict[str, list[Candidate]] = defaultdict(list)
    for result in _once_each(results):
        try:
            measurement = measure(result, calibration.base)
            if use_attention or measurement.figure != ATTENTION:
                _check(measurement, calibration.base)
            candidates[measurement.figure].append(Candidate(result.benchmark, measurement))
        except Unusable as reason:
            calibration.left_out[result.benchmark, str(reason)] += 1
    attention = candidates.pop(ATTENTION, [])
    if attention:
        _note_attention(calibration, _best(attention).measurement, used=use_attention)
    if use_attention:
        if not attention:
            raise _refusal("--use-attention needs a usable result of AttentionBenchmark", calibration.reasons())
        candidates["bf16_flops"] = attention
    if not candidates:
        raise _refusal("no result gives a rate for the chip file", [*calibration.reasons(), *calibration.notes])
    for figure, rivals in candidates.items():
        _adopt(calibration, figure, rivals)
    return calibration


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


def _believable(figure: str, chip: Chip) -> tuple[float, float]:
    if peak := getattr(chip, "bf16_flops" if figure == ATTENTION else figure):
        return peak * _LEAST_OF_PEAK, peak * _MOST_OF_PEAK.get(figure, _MOST_OF_HARD_PEAK)
    if figure == "ici_rate":
        return chip.host_rate * _LEAST_OF_PEAK, chip.hbm_rate
    fastest = max(chip.bf16_flops, chip.int8_flops or 0, chip.fp8_flops or 0)
    return chip.bf16_flops * _LEAST_OF_PEAK, fastest * _MOST_OF_HARD_PEAK


def _check(measurement: Measurement, chip: Chip) -> None:
    figure, rate = measurement.figure, measurement.rate
    least, most = _believable(figure, chip)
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


def _best(rivals: Sequence[Candidate]) -> Candidate:
    """A roofline takes the highest rate that was reached. A link that was measured beats one that was inferred."""
    return max(rivals, key=lambda rival: (not rival.measurement.from_collective, rival.measurement.rate))


def _adopt(calibration: Calibration, figure: str, rivals: Sequence[Candidate]) -> None:
    benchmark, best = _best(rivals)
    details = [benchmark, best.case]
    details += [f"timed on the {best.clock}"] * bool(best.clock) + [f"best of {len(rivals)}"] * (len(rivals) > 1)
    calibration.figures[figure] = {"value": round(best.rate), "measured": ", ".join(details)}
    for note, applies in ((_HOST_NOTE, best.clock == "host"), (_LINK_NOTE, best.from_collective)):
        if applies and note not in calibration.notes:
            calibration.notes.append(note)


def _note_attention(calibration: Calibration, best: Measurement, *, used: bool) -> None:
    effect = (
        "yet --use-attention made it the bf16 rate"
        if used
        else "so its rate prices nothing unless you calibrate with --use-attention"
    )
    rate = f"{best.rate / 1e12:.5g} TFLOP/s"
    calibration.notes.append(f"The attention benchmark reports {rate} ({best.case}). {_ATTENTION_FAULTS}, {effect}.")
