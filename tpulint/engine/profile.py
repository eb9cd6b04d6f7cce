"""Profiles files, from their paths to a Profile."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tpulint.cost.breakdown import Breakdown
from tpulint.cost.verdict import verdict
from tpulint.engine.analysis import subject_of, summary_of
from tpulint.engine.check import Progress
from tpulint.engine.chip_dependence import asks_for_chip
from tpulint.engine.config import Config
from tpulint.engine.files import collect_files
from tpulint.engine.orders import NOTHING_FOUND, interpreter_remarks, order_for
from tpulint.engine.settings import Settings
from tpulint.engine.workers import Delivery, Order, trace_files
from tpulint.messages import Trace
from tpulint.notation import EXAMPLE
from tpulint.report import FileRemark
from tpulint.report.profile import Profile, Step, Target, Untraced
from tpulint.rules import untraced_model
from tpulint.source.files import Sources, display_path
from tpulint.source.text import Unreadable, read_source

_WAY_OUT = f"Say what to call, as in: tpulint profile model.py --target '{EXAMPLE}'"


@dataclass
class Profiler:
    configs: Sequence[Config]
    """One for each chip."""
    calls: Mapping[Path, Sequence[str]]
    """By file, targets that take the place of all others."""
    on_compile: Callable[[str], None] = lambda what: None
    _sources: Sources = field(default_factory=Sources)
    _remarks: list[FileRemark] = field(default_factory=list)
    _problems: list[str] = field(default_factory=list)

    def run(self, paths: Sequence[str], folder: Path, progress: Progress) -> Profile:
        files, self._problems = collect_files(paths, self.configs[0], with_declared=False)
        wanted = {path: orders for path, named in files.items() if (orders := self._orders(path, named))}
        orders = list(dict.fromkeys(order for for_file in wanted.values() for order in for_file))
        deliveries = trace_files(orders, lambda path: progress(display_path(path), len(orders)), self.on_compile)
        delivered = dict(zip(orders, deliveries))
        targets = [
            target
            for path, for_file in wanted.items()
            for target in self._targets(path, [delivered[order] for order in for_file], named=files[path])
        ]
        if not targets and not self._problems:
            self._problems.append(f"found no model to profile in {', '.join(paths)}. {_WAY_OUT}")
        return Profile(
            chips=tuple(config.settings_for(folder).tpu for config in self.configs),
            targets=tuple(targets),
            problems=tuple(self._problems),
            remarks=tuple(dict.fromkeys([*interpreter_remarks(deliveries), *self._remarks])),
            sources=self._sources,
        )

    def _orders(self, path: Path, named: bool) -> list[Order]:
        """One for each chip, or none. They are equal wherever one trace will do."""
        settings, shown = self.configs[0].settings_for(path), display_path(path)
        calls = settings.calls_in(path, self.calls.get(path, ()))
        try:
            tree = read_source(path).parse()
        except Unreadable as error:
            if named or calls:
                self._problems.append(f"{shown}:{error.line}: {error}")
            else:
                self._remarks.append(FileRemark(shown, "could not read", f"{shown} ({error})"))
            return []
        orders = []
        for config in self.configs:
            order = order_for(path, tree, config.settings_for(path), calls, named)
            if not isinstance(order, Order):
                self._remarks += order
                return []
            orders.append(order)
        if settings.no_trace:
            self._problems.append(f"a profile has to run {shown}, but its settings say no-trace. --trace allows it.")
            return []
        if len(orders) > 1 and asks_for_chip(path, settings.root, self._sources):
            self._remarks.append(FileRemark(shown, "traced for each chip, since it reads device_kind", shown))
            return orders
        return [order._replace(job=replace(order.job, chip=orders[0].job.chip)) for order in orders]

    def _targets(self, path: Path, deliveries: list[Delivery], *, named: bool) -> list[Target]:
        shown = display_path(path)
        by_name: dict[str, list[Step | Untraced]] = {}
        for config, delivery in zip(self.configs, deliveries):
            self._remarks += [FileRemark(shown, remark.kind, remark.text) for remark in delivery.remarks]
            for trace in delivery.traces:
                by_name.setdefault(trace.name, []).append(self._price(trace, config.settings_for(path)))
        if not by_name and named:
            self._problems.append(f"nothing to profile in {shown}: {NOTHING_FOUND}. {_WAY_OUT}")
        elif not by_name:
            self._remarks.append(FileRemark(shown, "no model in", shown))
        return [Target(tuple(outcomes)) for outcomes in by_name.values()]

    def _price(self, trace: Trace, settings: Settings) -> Step | Untraced:
        subject = subject_of(replace(trace, rival=None), settings, self._sources)
        if estimate := subject.estimate:
            return Step(summary_of(subject), estimate, Breakdown(estimate), verdict(estimate), subject.compiled)
        frames = trace.failure.frames if trace.failure else ()
        finding = next(untraced_model.check(subject), None)
        advice = f"`tpulint check {untraced_model.shell_word(display_path(trace.path))}` explains it, and the way out"
        if finding:
            advice = finding.help.replace(": tpulint ", ": tpulint profile ", 1)
        return Untraced(summary_of(subject), self._sources.span(frames[0] if frames else trace.anchor), advice)
