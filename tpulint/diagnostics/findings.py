"""What a run found, independent of any output format."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from tpulint.base.units import duration, memory, percent
from tpulint.diagnostics.itemised import Itemised
from tpulint.protocol.messages import Origin
from tpulint.source.span import Span

Severity = Literal["note", "warning", "error"]
SEVERITIES: tuple[Severity, ...] = ("note", "warning", "error")
Basis = Literal["source", "estimate", "observed", "compiler"]
FitVerdict = Literal["fits", "tight", "does not fit"]
CallRole = Literal["init", "training", "evaluation", "inference"]
NO_OPTIMIZER = "--train leaves out the optimizer"


class Saving(NamedTuple):
    """What a finding's remedy gains in one call."""

    seconds: float
    step_share: float
    peak_bytes: int
    hbm_share: float

    def __str__(self) -> str:
        time = f"about {duration(self.seconds)}, {percent(self.step_share)} of the step"
        room = f"{memory(self.peak_bytes)} at the peak, {percent(self.hbm_share)} of HBM"
        return "; ".join([time] * (self.step_share >= 0.001) + [room] * bool(self.peak_bytes))


class Related(NamedTuple):
    span: Span
    message: str


@dataclass(frozen=True)
class Finding:
    code: str
    name: str
    severity: Severity
    message: str
    help: str
    span: Span
    target: str | None = None
    occurrences: int = 1
    basis: Basis = "estimate"
    cost: Mapping[str, Any] = field(default_factory=dict)
    related: tuple[Related, ...] = ()
    label: str = ""
    """What stands under the span in the code frame."""
    detail: str = ""
    """The cost, in words."""
    seconds: float = 0.0
    """The estimated time at stake, by which findings are ranked."""
    saving: Saving | None = None
    """None where no remedy could be priced."""
    cause: Hashable = field(default=None, compare=False, repr=False)
    """Equal for findings that tell of one fault, though through different targets."""
    merged: "tuple[Finding, ...]" = field(default=(), compare=False, repr=False)
    """The findings with the same cause that it stands for."""
    severity_by_thresholds: Severity | None = field(default="error", compare=False, repr=False)
    """As its rule's own thresholds would have it, which is how the first baselines were graded. None for unlisted."""

    @property
    def saving_in_words(self) -> str:
        """A note's message already says why its saving is too small."""
        if not self.saving or self.severity == "note" or not str(self.saving):
            return ""
        return f"{self.saving}{f', at a size of {size}' if (size := self.cost.get('priced_size')) else ''}"

    @property
    def path(self) -> str:
        return self.span.path

    @property
    def line(self) -> int:
        return self.span.line

    @property
    def column(self) -> int:
        return self.span.column

    @property
    def spans(self) -> tuple[Span, ...]:
        """Its own, then the related ones."""
        return self.span, *(related.span for related in self.related)


@dataclass(frozen=True)
class CompilerSummary:
    """What `--compile` made of a target. `docs/compile.md` describes the rows."""

    status: Literal["compiled", "refused", "failed"]
    reason: str | None
    libtpu: str | None
    cached: bool
    result_bytes: int | None = None
    temporary_bytes: int | None = None
    donated_bytes: int | None = None
    copies: Sequence[Mapping[str, Any]] | None = None
    padded_arrays: Sequence[Mapping[str, Any]] | None = None
    collectives: Sequence[Mapping[str, Any]] | None = None
    matmuls: Sequence[Mapping[str, Any]] | None = None


@dataclass(frozen=True)
class TargetSummary:
    """Figures are per device and per call. One that was not computed is None."""

    name: str
    path: str
    status: Literal["traced", "failed"]
    reason: str | None
    origin: Origin
    chip: str
    chip_file: str | None = None
    call: str | None = None
    role: CallRole | None = None
    guessed: tuple[str, ...] = ()
    found: tuple[str, ...] = ()
    assumed: tuple[str, ...] = ()
    unpriced: tuple[str, ...] = ()
    digest: str | None = None
    """Of the traced program. No cost model or grading enters it."""
    op_counts: Mapping[str, int] | None = None
    op_bytes: Mapping[str, int] | None = None
    matmul_flops: int | None = None
    padded_matmul_flops: int | None = None
    argument_bytes: int | None = None
    peak_bytes: int | None = None
    fit: FitVerdict | None = None
    traffic_bytes: int | None = None
    seconds: float | None = None
    bound: Literal["compute", "memory", "network", "host"] | None = None
    calls: int | None = None
    compiles: int | None = None
    mxu_use: float | None = None
    intensity: float | None = None
    ridge: float | None = None
    host_seconds: float | None = None
    advice: str | None = None
    slice: str | None = None
    mesh: Mapping[str, int] | None = None
    network_seconds: float | None = None
    parameters: int | None = None
    """This, `examples`, `tokens` and `dollars_per_hour` are over all devices."""
    examples: int | None = None
    tokens: int | None = None
    seconds_range: tuple[float, float] | None = None
    """What the validation against TPUs supports."""
    examples_per_second: float | None = None
    tokens_per_second: float | None = None
    limit: str | None = None
    """Finer than `bound`."""
    hbm_bytes: int | None = None
    mfu: float | None = None
    dollars_per_hour: float | None = None
    price_source: str | None = None
    host_bytes: int | None = None
    memory: Mapping[str, int] | None = None
    """The bytes at the peak, by role."""
    collectives: Sequence[Mapping[str, Any]] | None = None
    compiler: CompilerSummary | None = None
    estimated: Mapping[str, int] | None = None
    """The estimate of each figure above that is the compiler's."""
    declared_as: str | None = None
    """The name of the command in the settings that made the call."""
    itemised: Itemised | None = field(default=None, repr=False)
    """Only for `diff`, and no part of the JSON."""
