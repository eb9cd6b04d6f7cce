"""From paths to a plan of edits."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tpulint.base.paths import display_path
from tpulint.commands.check import Progress
from tpulint.commands.fix.draft import Draft
from tpulint.commands.fix.plan import FixPlan
from tpulint.commands.fix.trials import TrialResult, Trials
from tpulint.session.config import Config
from tpulint.session.files import collect_files
from tpulint.session.requests import NOTHING_FOUND, request_for
from tpulint.session.workers import TraceRequest, WorkerPool
from tpulint.source.text import Unreadable, read_source

_USUAL_TRIALS = 16


def plan_fixes(
    paths: Sequence[str],
    calls: Mapping[Path, Sequence[str]],
    config: Config,
    progress: Progress,
    on_compile: Callable[[str], None],
) -> tuple[FixPlan, list[str]]:
    """With what could not be looked at."""
    files, problems = collect_files(paths, config, with_declared=False)
    draft, orders = Draft(), []
    for path, named in files.items():
        settings = config.settings_for(path)
        try:
            tree = read_source(path).parse()
            draft.read(str(path))
        except Unreadable as error:
            problems.append(f"{display_path(path)}:{error.line}: {error}")
            continue
        order = request_for(path, tree, settings, settings.calls_in(path, calls.get(path, ())), named)
        if settings.no_trace:
            problems.append(f"a fix is proved by running {display_path(path)}, but its settings say no-trace.")
        elif isinstance(order, TraceRequest):
            orders.append(order)
    with contextlib.closing(WorkerPool(orders, repeats=_USUAL_TRIALS)) as pool:
        trials = Trials(orders, pool, config, progress, on_compile)
        (first,) = trials.run([draft])
        plan = FixPlan(trials, list(files), first)
        plan.make()
    return plan, [*problems, *_untraced(first, orders, files)]


def _untraced(first: TrialResult, orders: list[TraceRequest], files: Mapping[Path, bool]) -> list[str]:
    """What was named or declared, and could not be looked at."""
    problems = []
    for (name_of_file, name), linted in first.targets.items():
        failure, shown = linted.subject.trace.failure, display_path(name_of_file)
        if failure and (files[Path(name_of_file)] or linted.subject.trace.origin == "declared"):
            problems.append(f"could not trace {name} in {shown}: {failure.reason}. `tpulint check` shows the way out.")
    traced = {path for path, _ in first.targets}
    empty = (order.job.path for order in orders if files[Path(order.job.path)] and order.job.path not in traced)
    problems += [
        f"nothing to fix in {display_path(path)}: {NOTHING_FOUND}. Name a call with --target." for path in empty
    ]
    return problems
