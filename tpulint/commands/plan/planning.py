"""From what the user asked for to a Plan."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from tpulint.base.errors import UsageError
from tpulint.base.paths import display_path
from tpulint.commands.plan.aim import Aim, Outcome, Rejection, Sample
from tpulint.commands.plan.batch import find_batch
from tpulint.commands.plan.evaluation import Evaluator, Priced, also_serves
from tpulint.commands.plan.grid import TPU, Axis, Grid, Point, Value, chips_in, is_per_device, names_batch
from tpulint.commands.plan.result import Candidate, Plan, Unit
from tpulint.commands.plan.search import MOST_TRACES, Search, search, sweep
from tpulint.commands.plan.slices import slices_to_search
from tpulint.commands.plan.template import Template, Values
from tpulint.hardware.chips import Chip
from tpulint.hardware.hosts import host_bytes_of
from tpulint.hardware.prices import price_of
from tpulint.session.progress import Progress
from tpulint.session.session import Session
from tpulint.session.settings import Settings
from tpulint.session.target import Target
from tpulint.session.workers import TraceResult

_NO_BATCH = "the batch stays as it is, since tpulint cannot tell where it is set: --vary names it"


@dataclass(frozen=True)
class Request:
    axes: Sequence[Axis]
    slices: Sequence[str]
    """As `--tpu` names them."""
    aim: Aim
    is_goal_given: bool = False
    unit: Unit = "examples"
    amount: float | None = None
    step: str | None = None
    most_traces: int | None = MOST_TRACES
    """None for a sweep."""


class PlanProgress(Progress):
    """Notes the traces that are really made, which those from the cache are not."""

    def __init__(self) -> None:
        self.made: list[str] = []

    def tracing(self, path: str, total: int) -> None:
        self.made.append(path)

    def running(self, script: str) -> None:
        self.made.append(script)

    def searching(self, done: int, candidates: int, best: Values | None) -> None:
        """Before the first trace, and after each."""


def plan_of(session: Session, progress: PlanProgress, template: Template, request: Request) -> Plan:
    return _Planner(session, progress, template, request).plan()


class _Planner:
    def __init__(self, session: Session, progress: PlanProgress, template: Template, request: Request) -> None:
        self._progress, self._template, self._request, self._aim = progress, template, request, request.aim
        self._evaluator, self._done = Evaluator(session, request.step), 0
        self._priced: dict[Point, tuple[Priced, Sample]] = {}
        self._notes: dict[str, None] = {}
        self._unit = request.unit
        self._grid = self._grid_to_search()

    def _grid_to_search(self) -> Grid:
        request = self._request
        axes, varied = [a for a in request.axes if a.name != TPU], [a for a in request.axes if a.name == TPU]
        if varied and request.slices:
            raise UsageError("--tpu and --vary tpu=... both name the slices. Keep one.")
        if request.axes:
            self._template.check([axis.name for axis in axes])
        names = [value.text for value in varied[0].values] if varied else list(request.slices)
        # Any values will do to find the settings.
        stand_ins = {name: Value("1", 1) for name in self._template.places()} | {a.name: a.values[0] for a in axes}
        self._settings = settings = _traceable(self._template.target(stand_ins))
        own = display_path(settings.tpu.file) if settings.tpu.file else settings.tpu.slice or settings.tpu.name
        names = names or [own] * bool(request.axes or settings.tpu.file)
        slices, chips = slices_to_search(names, self._aim.most_chips, every_size=not request.axes)
        if not request.axes:
            if batch := find_batch(self._template, {TPU: Value(own, own)}, self._try):
                self._template, axes = batch.template, [batch.axis(self._aim)]
            else:
                self._notes[_NO_BATCH] = None
            self._template.check([axis.name for axis in axes])
        self._check_prices(slices, chips)
        return Grid(tuple(axes), slices, chips)

    def _check_prices(self, slices: Axis, chips: Sequence[Chip]) -> None:
        """Slices of one chip can be compared without its price."""
        lacking = [chip.name for chip in chips if not self._price(chip)]
        if self._aim.goal == "cost" and lacking and len({chip.name for chip in chips}) > 1:
            way_out = f"set prices = {{ {lacking[0]} = ... }} under [tool.tpulint]"
            if self._request.is_goal_given:
                raise UsageError(f"--goal cost needs the price of {lacking[0]}. Use --goal speed, or {way_out}.")
            self._aim = replace(self._aim, goal="speed")
            self._notes[f"the goal is speed, since {lacking[0]} has no price: {way_out}"] = None

    def _price(self, chip: Chip) -> float | None:
        price = price_of(chip, dict(self._settings.prices))
        return price.dollars_per_hour if price else None

    def _try(self, template: Template, values: Values) -> Priced | None:
        target = template.target(values)
        ((_, traced),) = self._evaluator.traced([target])
        self._done += 1
        outcome = self._evaluator.priced(target, traced)
        return outcome if isinstance(outcome, Priced) else None

    def plan(self) -> Plan:
        grid, most = self._grid, self._request.most_traces
        self._show_progress()
        if most is None:
            found = sweep(grid, self._evaluate)
        else:
            found = search(
                grid, self._aim, list(map(self._price, grid.chips)), self._evaluate, max(1, most - self._done)
            )
        candidates = sorted((self._candidate(point, found) for point in grid.points()), key=self._order)
        made, names = len(self._progress.made), [axis.name for axis in self._request.axes]
        return Plan(
            template=self._template,
            grid=grid,
            varies_slice=not names or TPU in names or len(grid.chips) > 1,
            aim=self._aim,
            unit=self._unit,
            amount=self._request.amount,
            candidates=tuple(candidates),
            traces=made,
            cached=max(0, self._done - made),
            is_interrupted=found.is_interrupted,
            ran_out=found.ran_out,
            notes=tuple(self._notes),
            remarks=tuple(self._evaluator.remarks),
        )

    def _target(self, point: Point) -> Target:
        target = self._template.target(self._grid.values_at(point))
        return replace(target, settings=replace(target.settings, tpu=self._grid.chips[point[-1]]))

    def _evaluate(self, points: Sequence[Point]) -> Iterator[tuple[Point, Outcome]]:
        by_trace: dict[Hashable, Point] = {}
        for point in points:
            by_trace.setdefault(self._evaluator.trace_key(self._target(point)), point)
        firsts, again = list(by_trace.values()), []
        for index, traced in self._evaluator.traced([self._target(point) for point in firsts]):
            self._done += 1
            for point in self._sharing_a_trace(firsts[index]):
                if also_serves(traced, self._grid.chips[firsts[index][-1]], self._grid.chips[point[-1]]):
                    yield point, self._outcome(point, traced)
                elif point in points:
                    again.append(point)
            self._show_progress()
        if again:
            yield from self._evaluate(again)

    def _sharing_a_trace(self, point: Point) -> Iterator[Point]:
        key, chips = self._evaluator.trace_key(self._target(point)), self._grid.chips
        alike = ((*point[:-1], index) for index, chip in enumerate(chips) if chip.devices == chips[point[-1]].devices)
        return (other for other in alike if self._evaluator.trace_key(self._target(other)) == key)

    def _outcome(self, point: Point, traced: TraceResult) -> Outcome:
        priced = self._evaluator.priced(self._target(point), traced)
        if isinstance(priced, Rejection):
            return priced
        chip, summary = self._grid.chips[point[-1]], priced.summary
        examples = summary.examples or self._named_batch(point, priced.devices)
        sample = Sample(
            seconds=priced.pace,
            examples=examples,
            work=self._work(examples, summary.tokens),
            needed_bytes=max(1, sum(priced.memory.values())),
            activation_bytes=priced.memory.get("activations", 0),
            hbm_bytes=chip.usable_hbm_bytes,
            chips=chips_in(chip, priced.devices),
            # With a bare chip, the code is given the devices that it asks for, and they must be paid for.
            dollars_per_hour=self._price(replace(chip, devices=priced.devices)),
            host_share=(summary.host_bytes or 0) / (host_bytes_of(chip) or math.inf),
        )
        self._priced[point] = priced, sample
        return sample

    def _named_batch(self, point: Point, devices: int) -> int | None:
        """For a step in which no weights show what the examples are."""
        for axis, index in zip(self._grid.settings, point):
            if axis.is_size and names_batch(axis.name):
                self._notes[f"the step shows no examples, so {axis.name} is taken to count them"] = None
                return math.ceil(float(axis.values[index].literal) * (devices if is_per_device(axis.name) else 1))
        return None

    def _work(self, examples: int | None, tokens: int | None) -> float:
        if self._unit == "tokens":
            if not tokens:
                raise UsageError("--tokens needs a step that embeds tokens, and this one shows none. Use --examples.")
            return tokens
        if not examples:
            if self._request.amount or self._aim.limits_batch:
                option = "--examples" if self._request.amount else "--global-batch"
                raise UsageError(
                    f"{option} needs the examples in a step, which this one does not show. Add --vary batch=N."
                )
            self._unit = "steps"
        return examples or 1

    def _show_progress(self) -> None:
        within = [point for point, (_, sample) in self._priced.items() if not self._aim.overruns(sample)]
        best = min(within, key=lambda point: self._aim.rank(self._priced[point][1]), default=None)
        self._progress.searching(self._done, self._grid.size, self._grid.values_at(best) if best else None)

    def _candidate(self, point: Point, found: Search) -> Candidate:
        values, outcome = self._grid.values_at(point), found.outcomes.get(point) or found.estimates.get(point)
        if isinstance(outcome, Rejection):
            return Candidate(point, values, "failed" if outcome.is_fault else "rejected", rejection=outcome)
        if outcome:
            priced = self._priced[point][0] if point in found.outcomes else None
            overruns = tuple(self._aim.overruns(outcome))
            return Candidate(point, values, "traced" if priced else "estimated", outcome, priced, overruns=overruns)
        if point in found.likely_rejected:
            return Candidate(point, values, "likely rejected", rejection=_nearest_rejection(point, found))
        return Candidate(point, values, "not traced")

    def _order(self, candidate: Candidate) -> tuple[int, tuple[float, ...]]:
        statuses = ("traced", "rejected", "failed", "estimated", "likely rejected", "not traced")
        return statuses.index(candidate.status), self._aim.rank(candidate.sample) if candidate.sample else ()


def _traceable(target: Target) -> Settings:
    if target.settings.no_trace:
        raise UsageError(
            f"a plan has to run {display_path(target.path)}, but its settings say no-trace. --trace allows it."
        )
    return target.settings


def _nearest_rejection(point: Point, found: Search) -> Rejection:
    rejections = {other: each for other, each in found.outcomes.items() if isinstance(each, Rejection)}

    def distance(other: Point) -> tuple[int, float]:
        return sum(own != theirs for own, theirs in zip(point, other)), math.dist(point, other)

    return rejections[min(rejections, key=distance)]
