"""A plan in words, which the terminal, the page and the JSON share."""

from collections import Counter
from collections.abc import Iterator, Mapping

from tpulint.base.text import printable
from tpulint.base.units import count, duration, memory, percent, plural
from tpulint.commands.plan.aim import Aim, Sample
from tpulint.commands.plan.grid import TPU, Value
from tpulint.commands.plan.result import Candidate, Plan
from tpulint.report.figures import bound_name, dollars, time_range
from tpulint.report.profile.tables import NOTHING, Row, Table, share_text
from tpulint.rules.coverage.untraced_model import shell_word

BULK = {"examples": (1e6, "1M examples"), "tokens": (1e9, "1B tokens"), "steps": (1e6, "1M steps")}
_MOST_OF_A_LINE = 3
_NAMED_REJECTIONS = 3

Entry = tuple[str, str]
"""A lead, and what is said about it."""


def values_text(values: Mapping[str, Value]) -> str:
    return " ".join(f"{name}={value.text}" for name, value in values.items())


def _varying(plan: Plan) -> list[str]:
    return [axis.name for axis in plan.grid.axes if len(axis.values) > 1] or [TPU]


def label(plan: Plan, candidate: Candidate) -> str:
    return values_text({name: candidate.values[name] for name in _varying(plan)})


def aim_text(plan: Plan) -> str:
    aim, fixed = plan.aim, {axis.name: axis.values[0] for axis in plan.grid.axes if len(axis.values) == 1}
    limits = [
        f"a global batch of {_batch_limit(aim)}" * aim.limits_batch,
        aim.most_seconds < float("inf") and f"a step of at most {duration(aim.most_seconds)}",
        aim.most_chips < float("inf") and f"at most {plural(int(aim.most_chips), 'chip')}",
        f"{percent(aim.headroom)} of HBM free" * bool(aim.headroom),
        values_text(fixed),
    ]
    goal = "The lowest cost" if aim.goal == "cost" else f"The most {plan.unit} a second"
    given = ", ".join(each for each in limits if each)
    return f"{goal} among {plural(plan.grid.size, 'candidate')}{f', with {given}' * bool(given)}"


def _batch_limit(aim: Aim) -> str:
    if aim.most_batch == float("inf"):
        return f"at least {aim.least_batch:,}"
    most = f"{int(aim.most_batch):,}"
    return (
        most
        if aim.least_batch == aim.most_batch
        else f"{aim.least_batch:,} to {most}"
        if aim.least_batch
        else f"at most {most}"
    )


def best_few(plan: Plan, most: int) -> list[Candidate]:
    """Other choices tell more than a fourth batch size does, so they go first if there is no room for all."""
    seen, is_repeat = Counter[object](), {}
    for candidate in plan.ranked:
        seen[line := plan.grid.line_of(candidate.point)] += 1
        is_repeat[candidate.point] = seen[line] > _MOST_OF_A_LINE
    kept = sorted(is_repeat, key=is_repeat.__getitem__)[:most]
    return [candidate for candidate in plan.ranked if candidate.point in kept]


def bulk_price(plan: Plan, candidate: Candidate) -> float | None:
    return candidate.dollars_for(BULK[plan.unit][0], candidate.rate)


def ranking(plan: Plan, candidates: list[Candidate], title: str) -> Table:
    def cells(candidate: Candidate) -> dict[str, str]:
        sample, priced, price = candidate.sample, candidate.priced, bulk_price(plan, candidate)
        assert sample and priced
        days, total = plan.days(candidate), plan.dollars(candidate)
        return {
            "Step": duration(sample.seconds),
            f"{plan.unit.capitalize()}/s": count(candidate.rate or 0),
            f"$/{BULK[plan.unit][1]}": NOTHING if price is None else _price_text(price),
            **({"Run": days_text(days), "Total": NOTHING if total is None else dollars(total)} if days else {}),
            "HBM": share_text(sample.needed_bytes / sample.hbm_bytes),
            "MFU": share_text(priced.summary.mfu),
            "Bound": bound_name(priced.summary),
            "Behind": _standing(plan, candidate),
        }

    def row(candidate: Candidate) -> Row:
        name, *others = (printable(candidate.values[name].text) for name in _varying(plan))
        return Row(name, (*others, *cells(candidate).values()), is_sum=candidate is plan.best)

    heading, *names = _varying(plan)
    return Table(title, heading, (*names, *cells(candidates[0])), list(map(row, candidates)))


def _price_text(price: float) -> str:
    """With enough digits to tell near candidates apart."""
    return dollars(price) if price >= 1 or not price else f"${price:.3g}" if price >= 1e-4 else f"${price:.7f}"


def _standing(plan: Plan, candidate: Candidate) -> str:
    if candidate is plan.best:
        return "best"
    if candidate.overruns:
        return "over a limit" if candidate.fits else "does not fit"
    behind = share_text(plan.shortfall(candidate))
    return f"tie, {behind}" if plan.is_tie(candidate) else behind


def days_text(days: float) -> str:
    if days >= 1:
        return f"{days:,.0f} days" if days >= 100 else f"{days:.3g} days"
    return (
        f"{days * 24:.3g} h"
        if days * 24 >= 1
        else f"{days * 1440:.3g} min"
        if days * 1440 >= 1
        else duration(days * 86400)
    )


def about_verdict(plan: Plan, shown: list[Candidate]) -> Iterator[Entry]:
    if plan.best:
        yield from _about_best(plan, shown)
    elif plan.closest:
        yield from _about_closest(plan, plan.closest)


def explanations(plan: Plan, shown: list[Candidate]) -> list[tuple[str, list[Entry]]]:
    """Each list after its title."""
    has_faults = any(candidate.status == "failed" for candidate in plan.candidates)
    lists = {
        "What bounds each": _bounds(plan, shown),
        "Why the best's neighbours lose": _neighbours(plan),
        "Did not trace" if has_faults else "Rejected by the code": rejections(plan),
    }
    return [(title, entries) for title, each in lists.items() if (entries := list(each))]


def _about_best(plan: Plan, shown: list[Candidate]) -> Iterator[Entry]:
    best = shown[0]
    assert best.sample and best.priced
    summary, sample = best.priced.summary, best.sample
    time = f"{duration(best.priced.seconds)} (likely {time_range(summary)})"
    batch = f" for {plural(sample.examples, 'example')}" if sample.examples else ""
    yield "Step:", f"{time}{batch} on {plural(sample.chips, 'chip')}."
    yield "Memory:", f"{_memory_text(best)}."
    if best.priced.is_tight:
        safe = next((each for each in plan.ranked if each.priced and not each.priced.is_tight), None)
        other = f" The best with room to spare is {label(plan, safe)}, which {_gap(plan, safe)}." if safe else ""
        yield "Tight:", f"so near the limit, the estimate may err. --headroom leaves more free.{other}"
    if (days := plan.days(best)) and plan.amount:
        price = "" if (total := plan.dollars(best)) is None else f" and {dollars(total)}"
        yield "Whole run:", f"{count(plan.amount)} {plan.unit} take {days_text(days)}{price}."
    fastest = max(plan.ranked, key=lambda each: each.rate or 0)
    if (speed := (fastest.rate or 0) / (best.rate or 1)) > 1 + plan.error:
        yield "Fastest traced:", f"{label(plan, fastest)} has {speed:.3g} times the speed, and {_gap(plan, fastest)}."
    if any(map(plan.is_tie, shown)):
        yield "Ties:", f"they are within the model's error of {percent(plan.error)}, so a TPU may order them otherwise."


def _memory_text(candidate: Candidate) -> str:
    assert candidate.sample and candidate.priced
    roles = sorted(candidate.priced.memory.items(), key=lambda each: -each[1])
    held = ", ".join(f"{memory(size)} {role}" for role, size in roles if size)
    held += f"; and {memory(host)} on its host" if (host := candidate.priced.summary.host_bytes) else ""
    return f"{memory(candidate.sample.needed_bytes)} of {memory(candidate.sample.hbm_bytes)} on each device: {held}"


def _bounds(plan: Plan, shown: list[Candidate]) -> Iterator[Entry]:
    for candidate in shown:
        assert candidate.priced
        yield f"{label(plan, candidate)}:", f"{candidate.priced.bound_reason}."


def _neighbours(plan: Plan) -> Iterator[Entry]:
    for candidate in plan.neighbours:
        changed = {
            name: value for name, value in candidate.values.items() if plan.best and value != plan.best.values[name]
        }
        yield f"{values_text(changed)}:", f"{reason(plan, candidate)}."


def reason(plan: Plan, candidate: Candidate) -> str | None:
    """Why it is not the best."""
    if candidate is plan.best:
        return None
    if candidate.rejection:
        leads = {
            "rejected": "rejected",
            "failed": "did not trace",
            "likely rejected": "not traced; one like it was rejected",
        }
        return f"{leads[candidate.status]}: {candidate.rejection.reason.rstrip('.')}"
    if not candidate.sample:
        return "not traced, since others promised more"
    if candidate.overruns:
        text = "; ".join(_overruns(plan.aim, candidate, candidate.sample))
    else:
        text = "; ".join(filter(None, (_gap(plan, candidate), _cause(plan, candidate))))
    return text if candidate.priced else f"{text} (estimated, not traced)"


def _overruns(aim: Aim, candidate: Candidate, sample: Sample) -> Iterator[str]:
    if "memory" in candidate.overruns:
        room = f"{memory(aim.room(sample.hbm_bytes))}{' that the headroom leaves' * bool(aim.headroom)}"
        roles = candidate.priced.memory if candidate.priced else {}
        most = max(roles, key=roles.__getitem__, default=None)
        yield f"does not fit: needs {memory(sample.needed_bytes)} of {room}" + (
            f", {memory(roles[most])} of it {most}" if most else ""
        )
        if candidate.priced and candidate.priced.is_tight and sample.needed_bytes > sample.hbm_bytes:
            yield "the compiler might still fit it by rematerialising, at a cost in time"
    if "host" in candidate.overruns:
        yield f"does not fit: its offloaded arrays need {percent(sample.host_share)} of the host's memory"
    if "seconds" in candidate.overruns:
        yield f"its step of {duration(sample.seconds)} is over the limit of {duration(aim.most_seconds)}"
    if "batch" in candidate.overruns:
        yield f"its global batch is {sample.examples:,}, and the limit is {_batch_limit(aim)}"
    if "chips" in candidate.overruns:
        yield f"it takes {sample.chips:,} chips, and the limit is {aim.most_chips:,g}"


def _gap(plan: Plan, candidate: Candidate) -> str:
    if (shortfall := plan.shortfall(candidate)) is None or shortfall < 0:
        return "may be better"
    if shortfall < 1e-9:
        return "is no different"
    factor = f"{count(1 + shortfall)} times as"
    if plan.aim.goal == "cost":
        text = f"costs {percent(shortfall)} more" if shortfall < 1 else f"costs {factor} much"
    else:
        text = f"takes {percent(shortfall)} longer" if shortfall < 1 else f"takes {factor} long"
    return text + ", a tie" * plan.is_tie(candidate)


def _cause(plan: Plan, candidate: Candidate) -> str:
    """What takes more of its time for the same work than of the best's."""
    best = plan.best
    if not (best and best.priced and best.sample and candidate.priced and candidate.sample):
        return ""
    own, theirs = candidate.priced, best.priced
    if candidate.values[TPU] != best.values[TPU]:
        speed = (candidate.rate or 0) / (best.rate or 1)
        prices = candidate.sample.dollars_per_hour, best.sample.dollars_per_hour
        price = f" at {prices[0] / prices[1]:.3g} times the price" if prices[0] and prices[1] else ""
        return f"it has {speed:.3g} times the speed{price}, and {own.bound_reason}"
    work = candidate.sample.work, best.sample.work
    if (plan.shortfall(candidate) or 0) < 0.001:
        return ""
    growth = {limit: seconds / work[0] - theirs.limits.get(limit, 0) / work[1] for limit, seconds in own.limits.items()}
    limit = max(growth, key=growth.__getitem__)
    if limit == "mxu":
        most_of_it = 1 + (plan.shortfall(candidate) or 0) / 2
        flops = [(each.summary.matmul_flops or 0) / amount for each, amount in zip((own, theirs), work)]
        padded = [(each.summary.padded_matmul_flops or 0) / amount for each, amount in zip((own, theirs), work)]
        if flops[1] and flops[0] > most_of_it * flops[1]:
            return f"it does {percent(flops[0] / flops[1] - 1)} more matmul FLOPs for the same {plan.unit}"
        if padded[1] and padded[0] > most_of_it * padded[1]:
            return f"{percent(1 - flops[0] / padded[0])} of its matmul FLOPs are padding"
    return f"more time goes to {_WAITS[limit]} for the same {plan.unit}"


_WAITS = {
    "mxu": "matmuls",
    "vector": "the vector unit",
    "memory": "waiting for HBM",
    "network": "collectives",
    "host": "offloaded arrays",
    "overhead": "starting kernels",
    "input": "copying the batch from the host",
}


def _about_closest(plan: Plan, closest: Candidate) -> Iterator[Entry]:
    assert closest.priced
    yield "Why not:", f"{reason(plan, closest)}."
    yield "Memory:", f"{_memory_text(closest)}."
    if "memory" not in closest.overruns:
        return
    if arrays := closest.priced.largest_arrays:
        yield "Largest arrays:", f"{'; '.join(arrays)}."
    roles = closest.priced.memory
    if 2 * roles.get("activations", 0) > sum(roles.values()):
        yield "Help:", "try a smaller batch, more rematerialisation, or a slice with more devices."
    else:
        yield "Help:", "shard the weights and the optimizer over more devices, or try a chip with more HBM."


def rejections(plan: Plan) -> Iterator[Entry]:
    """Those with one reason stand together."""
    by_reason: dict[str, list[str]] = {}
    for candidate in plan.candidates:
        if candidate.rejection and candidate.status != "likely rejected":
            advice = f" Help: {candidate.rejection.advice}." * bool(candidate.rejection.advice)
            by_reason.setdefault(f"{candidate.rejection.reason.rstrip('.')}.{advice}", []).append(
                label(plan, candidate)
            )
    for text, labels in by_reason.items():
        more = f" and {len(labels) - _NAMED_REJECTIONS:,} more" * (len(labels) > _NAMED_REJECTIONS)
        yield f"{', '.join(labels[:_NAMED_REJECTIONS])}{more}:", text


def to_use(plan: Plan) -> Iterator[Entry]:
    if not (best := plan.best):
        return
    yield f"On {best.values[TPU].text}, use", plan.template.spelt(best.values)
    if options := plan.template.options(best.values):
        words = ["tpulint", "profile", *options, "--tpu", best.values[TPU].text]
        yield "To see where its time goes", " ".join(map(shell_word, words))


def doubts(plan: Plan) -> Iterator[tuple[str, list[str]]]:
    """What the figures rest on, by heading."""
    lists: dict[str, list[str]] = {"Guessed": [], "Not priced": [], "Assumed": []}
    if (chosen := plan.best or plan.closest) and (priced := chosen.priced):
        summary = priced.summary
        lists |= {"Guessed": [*summary.guessed], "Not priced": [*summary.unpriced]}
        lists |= {"Assumed": [*priced.notes, *summary.assumed], "Prices": [*filter(None, [summary.price_source])]}
    lists["Note"] = list(plan.notes)
    for remark in plan.remarks:
        lists.setdefault(remark.kind.capitalize(), []).append(remark.text)
    return ((heading, items) for heading, items in lists.items() if items)


def closing_line(plan: Plan) -> str:
    known = sum(each.status in ("traced", "rejected", "failed") for each in plan.candidates)
    cached = f" and {plan.cached:,} from the cache" * bool(plan.cached)
    looked = f"Tried {known:,} of {plural(plan.grid.size, 'candidate')}, with {plural(plan.traces, 'trace')}{cached}."
    if plan.is_interrupted:
        looked += " Stopped at Ctrl-C, so a better one may remain."
    elif plan.ran_out:
        looked += " A better one may remain: --max-traces allows more."
    return looked + " Every figure is an estimate; nothing ran on a TPU." * any(each.priced for each in plan.candidates)


def verdict(plan: Plan) -> str:
    if plan.best:
        return f"Best{' so far' * plan.is_interrupted}: {values_text(plan.best.values)}"
    if plan.could_not_look or not plan.closest:
        return (
            "Nothing traced." if plan.could_not_look else "None fits: the code rejected every candidate that was tried."
        )
    none = (
        "None that fits keeps the limits" if any(each.fits and each.priced for each in plan.candidates) else "None fits"
    )
    return f"{none}{' so far' * plan.is_interrupted}. The closest is {values_text(plan.closest.values)}"
