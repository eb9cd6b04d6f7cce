"""The one place that decides a severity. `docs/severity.md` says the same for users."""

from typing import NamedTuple

from tpulint.base.units import duration, memory, percent
from tpulint.diagnostics.findings import CallRole, Saving, Severity
from tpulint.diagnostics.impact import Compiles, Impact, Refusal, Saves, TimeSpent, Unchecked, WrongResult
from tpulint.diagnostics.problem import Measure, Problem
from tpulint.diagnostics.thresholds import Thresholds

_NEARLY_FULL = 0.85
_LEAST_RELIEF = 0.01
"""Of HBM, that a remedy must free to help a step that nearly fills it."""
_MINOR_CALL = 0.03
"""Of a run's time."""
_LEAST_CALL_SECONDS = 20e-6
"""A call this short is over before the host has sent the next, so making it quicker gains nothing."""
_LEAST_DECLARED_SECONDS = 4e-6
"""A shorter call is mostly the starting of its kernels."""
_COMPILE_SECONDS = 1.0
"""For ranking only: any compile outweighs the waste within a step."""


class CallFacts(NamedTuple):
    """What grading needs to know about the call that has the problem."""

    seconds: float = 0.0
    peak_bytes: int = 0
    hbm_bytes: float = 0.0
    hbm_rate: float = 1.0
    unpriced: tuple[str, ...] = ()
    unpriced_seconds: float = 0.0
    """The most that those ops are taken to add."""
    is_guessed: bool = False
    is_declared: bool = False
    """The user wrote the call, which may stand for one layer of something much longer."""
    role: CallRole = "inference"
    run_share: float = 1.0
    """Of the time of the run that made it, over all its calls."""
    run_peak_bytes: int = 0
    """The highest of any call in that run."""


class Grade(NamedTuple):
    severity: Severity
    reason: str
    """Why it is only a note, to follow the message."""
    seconds: float
    """By which findings of one severity are ranked."""
    saving: Saving | None


def grade(problem: Problem, call: CallFacts, thresholds: Thresholds) -> Grade | None:
    """None for a problem too small to list."""
    impact = problem.impact
    is_chosen = any(name in thresholds.chosen for each in problem.measures for name in each.figures)
    if isinstance(impact, Saves) and not is_chosen:
        excuse, concerns_time = _by_saving(impact, call, thresholds), not _frees_enough(impact, call, thresholds)
        is_cheap = bool(_by_saving(impact, call._replace(run_share=1.0), thresholds))
    else:
        excuse = next(filter(None, (_by_threshold(each, thresholds) for each in problem.measures)), "")
        excuse = excuse or _by_kind(problem, call, thresholds)
        is_cheap = bool(excuse)
        concerns_time = isinstance(impact, TimeSpent) or (isinstance(impact, Saves) and not impact.peak_bytes)
    if concerns_time and (minor := _as_minor_call(call)):
        # What a minor call wastes is one step less grave, so its notes go.
        if is_cheap or problem.caveat:
            return None
        excuse = excuse or minor
    reason = f"; a note, since {problem.caveat}" if problem.caveat else f"; {excuse}" if excuse else ""
    severity = "note" if reason else _severity(impact)
    if call.is_guessed and not problem.holds_at_any_size and not problem.caveat:
        severity, reason = "note", f"{reason} (with guessed sizes)"
    if severity == "note" and any(_reached(each, thresholds) < each.listed_from for each in problem.measures):
        return None
    return Grade(severity, reason, _at_stake(impact, call), _saving(impact, call))


def _severity(impact: Impact | None) -> Severity:
    match impact:
        case Refusal(is_certain=True):
            return "error"
        case None | Unchecked(was_asked_for=False):
            return "note"
    return "warning"


def _by_saving(saves: Saves, call: CallFacts, thresholds: Thresholds) -> str:
    """Why it is not worth making the change, if it is not."""
    if saves.obstacle:
        return f"a note, since {saves.obstacle}"
    if _frees_enough(saves, call, thresholds):
        return ""
    # Evaluation runs now and then, so what it saves is set against the whole run.
    seconds, whole = saves.seconds, "step"
    if call.role == "evaluation":
        seconds, whole = seconds * call.run_share, "run"
    if not seconds or seconds < thresholds.saving_share * call.seconds:
        if saves.peak_bytes and not _sets_the_peak(call):
            return f"cheap, since another call sets the run's peak, of {memory(call.run_peak_bytes)}"
        if saves.peak_bytes:
            filled = percent(call.peak_bytes / call.hbm_bytes)
            return f"cheap, since the remedy frees {memory(saves.peak_bytes)} and the step fills {filled} of HBM"
        saved = f"{percent(seconds / call.seconds)} of the {whole}" if seconds else "no time"
        return f"cheap, since {saves.by} saves {saved}"
    if call.seconds + call.unpriced_seconds < (_LEAST_DECLARED_SECONDS if call.is_declared else _LEAST_CALL_SECONDS):
        return f"cheap, since the whole call takes about {duration(call.seconds)}"
    return _if_unpriced_matter(seconds / call.seconds / (thresholds.saving_share or 1e-12), call)


def _frees_enough(saves: Saves, call: CallFacts, thresholds: Thresholds) -> bool:
    is_tight = call.peak_bytes >= _NEARLY_FULL * call.hbm_bytes
    least = min(_LEAST_RELIEF, thresholds.memory_share) if is_tight else thresholds.memory_share
    return saves.peak_bytes > 0 and saves.peak_bytes >= least * call.hbm_bytes and (is_tight or _sets_the_peak(call))


def _sets_the_peak(call: CallFacts) -> bool:
    return call.peak_bytes >= call.run_peak_bytes


def _reached(measure: Measure, thresholds: Thresholds) -> float:
    """As a multiple of the threshold."""
    pairs = ((figure, getattr(thresholds, name)) for name, figure in measure.figures.items())
    return max(figure / limit if limit else float("inf") for figure, limit in pairs)


def _by_threshold(measure: Measure, thresholds: Thresholds) -> str:
    if _reached(measure, thresholds) >= 1:
        return ""
    name, figure = next(iter(measure.figures.items()))
    shown = percent if name.endswith("share") else lambda number: f"{number:,.0f}" if number > 99 else f"{number:.3g}"
    return f"cheap, at {shown(figure)}, within {name.replace('_', '-')} ({shown(getattr(thresholds, name))})"


def _by_kind(problem: Problem, call: CallFacts, thresholds: Thresholds) -> str:
    match problem.impact:
        case Compiles(extra=1, may_be_meant=True):
            return "cheap, if it stays at two"
        case TimeSpent():
            shares = (each for each in problem.measures if any(name.endswith("share") for name in each.figures))
            return _if_unpriced_matter(min((_reached(each, thresholds) for each in shares), default=1), call)
    return ""


def _if_unpriced_matter(reached: float, call: CallFacts) -> str:
    """Ops that are not priced count only if they could take the problem's share under its threshold."""
    if reached * call.seconds >= call.seconds + call.unpriced_seconds:
        return ""
    return f"its share is unknown, since {', '.join(call.unpriced)} is not priced"


def _as_minor_call(call: CallFacts) -> str:
    if call.role == "init":
        return "cheap, since this call only creates state"
    if call.run_share < _MINOR_CALL:
        return f"cheap, since this call takes {percent(call.run_share)} of the run"
    return ""


def _at_stake(impact: Impact | None, call: CallFacts) -> float:
    """Memory counts for the time that it takes to write and read it."""
    match impact:
        case Saves():
            return 0.0 if impact.obstacle else max(impact.seconds, 2 * impact.peak_bytes / call.hbm_rate)
        case TimeSpent():
            return impact.seconds
        case Refusal():
            return call.peak_bytes / call.hbm_rate * bool(impact.excess_bytes)
        case Compiles():
            return impact.extra * _COMPILE_SECONDS
        case WrongResult():
            return call.seconds
    return 0.0


def _saving(impact: Impact | None, call: CallFacts) -> Saving | None:
    if not isinstance(impact, Saves) or impact.obstacle:
        return None
    share = min(1.0, impact.seconds / call.seconds) if call.seconds else 0.0
    return Saving(impact.seconds, share, impact.peak_bytes, impact.peak_bytes / (call.hbm_bytes or 1))
