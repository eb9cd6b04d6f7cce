"""Walks a Python loop's body to a fixed point, and keeps the faults of its last, typical pass."""

import ast
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence

from tpulint.source.syntax import own_nodes
from tpulint.static.flow.arithmetic import size_of, truth
from tpulint.static.flow.draws import describe, draw, iterator_of
from tpulint.static.flow.faults import Fault
from tpulint.static.flow.loops import Cause, Loop, Pass
from tpulint.static.flow.sizes import Size
from tpulint.static.flow.values import UNKNOWN, Data, Scope, Value, as_data, join
from tpulint.static.flow.walk import Call, Exit, Walk

_MOST_WALKS = 4
_LEVELS_WITHOUT_DRAFTS = 2
_MOST_TIMED_PASSES = 20
_FEWEST_TRAINING_STEPS = 100
"""A script that waits fewer times in all loses only milliseconds."""
BENCHMARK = re.compile("bench|timeit|profile|autotun")
_EAGER_ONLY = ("eager_shape", "varying_operand", "fresh_body")
# A loop in one of these builds or runs layers, which differ in size by design.
_MODEL_METHODS = ("__call__", "__init__", "setup")


def for_loop(walk: Walk, node: ast.For) -> Exit:
    source = iterator_of(walk, node.iter, walk.evaluate(node.iter))
    loop = describe(Loop(walk.place(node)), source)

    def body() -> Exit:
        walk.assign(node.target, draw(walk, node.iter, source, loop))
        return walk.execute(node.body)

    repeat(walk, loop, body)
    with walk.guarded():
        walk.execute(node.orelse)
    return ""


def while_loop(walk: Walk, node: ast.While) -> Exit:
    loop = Loop(walk.place(node))
    if walk.trace:
        truth(walk, node.test)
    elif isinstance(node.test, ast.Compare) and isinstance(node.test.ops[0], ast.Lt):
        end = node.test.comparators[0]
        stop = as_data(walk.evaluate(end))
        if isinstance(node.test.left, ast.Name) and stop.role != "trimmed":
            loop.covers_all, loop.stop = stop.known or size_of(stop, end).is_length, stop.integer

    def body() -> Exit:
        leaves = walk.execute(node.body)
        # The test that ends the loop does not deal with a short batch.
        checked = loop.checks_size
        truth(walk, node.test)
        loop.checks_size = checked
        return leaves

    repeat(walk, loop, body)
    return ""


def comprehension(walk: Walk, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> Value:
    item: Value = UNKNOWN

    def clause(clauses: Sequence[ast.comprehension]) -> Data:
        first, *rest = clauses
        is_grid = True
        source = iterator_of(walk, first.iter, walk.evaluate(first.iter))
        loop = describe(Loop(walk.place(node)), source)

        def body() -> Exit:
            nonlocal item, is_grid
            walk.assign(first.target, draw(walk, first.iter, source, loop))
            outcomes = [truth(walk, test) for test in first.ifs]
            with walk.guarded(not all(outcomes)):
                if rest:
                    is_grid = clause(rest).role == "sweep"
                else:
                    item = walk.evaluate(node.value if isinstance(node, ast.DictComp) else node.elt)
            return ""

        repeat(walk, loop, body)
        data = as_data(source)
        if rest or first.ifs:
            return Data("list", loops=data.loops, role="sweep" if loop.sweep and is_grid else "")
        varies = data.varies if data.varies and data.varies.axis == 0 else None
        length = Size.of(loop.count) if loop.count else data.length
        return Data("list", length=length, loops=data.loops, varies=varies, role="sweep" if loop.sweep else "")

    with walk.inside(Scope(walk.scope.module, walk.scope)):
        result = clause(node.generators)
    if isinstance(node, ast.DictComp):
        return Data(fields={}, element=item, role=result.role)
    return result._replace(element=item)


def repeat(walk: Walk, loop: Loop, body: Callable[[], Exit]) -> None:
    guards, skips, names = walk.guards, walk.skips, walk.scope.names
    mark = names.mark()
    if walk.trace:
        # Tracing unrolls the loop, so its passes are not steps.
        body()
        walk.guards, walk.skips = guards, skips
    else:
        _settle(walk, loop, body)
    for name, old in names.replaced_since(mark).items():
        if isinstance(value := names[name], Data) and value is not old and not (walk.trace and old is None):
            if value.known and old is not None:
                value = as_data(join(value, as_data(old)))
            names[name] = _after(value, loop)


def call_in_loop(walk: Walk, loop: Loop, function: Value, argument: Callable[[], Value]) -> Value:
    """What a function returns on a typical pass of a loop that a library runs, as `map` or a data loader does."""
    result: Value = UNKNOWN

    def body() -> Exit:
        nonlocal result
        result = walk.call(function, Call(loop.place.node, (argument(),)))
        return ""

    repeat(walk, loop, body)
    return result


def _settle(walk: Walk, loop: Loop, body: Callable[[], Exit]) -> None:
    guards, skips, yields = walk.guards, walk.skips, walk.stack[-1].yields
    yielded = len(yields)
    in_draft, is_deep = any(each.draft for each in walk.passes), len(walk.passes) >= _LEVELS_WITHOUT_DRAFTS
    walks, is_steady = 1 if in_draft else _MOST_WALKS, False
    for number in range(walks):
        during = Pass(loop, guards, rehearsal=not number, draft=is_deep and not is_steady and number < walks - 1)
        growth, spent = len(loop.growth), walk.spent
        del yields[yielded:]
        walk.passes.append(during)
        leaves = body()
        walk.passes.pop()
        walk.guards, walk.skips = guards, skips
        if not number:
            _widen(during)
        if leaves in ("break", "return", "raise") and not during.updates:
            return
        matters, is_steady = during.uses_device or len(yields) > yielded, len(loop.growth) == growth
        if not matters or (number and not during.draft and (is_steady or is_deep)):
            break
        if during.draft and len(walk.passes) - walk.stack[-1].passes >= _LEVELS_WITHOUT_DRAFTS:
            # The typical pass of a deep nest comes last, and must still be able to follow calls.
            walk.spent = spent
    if loop.count != 1:
        (walk.passes[-1].faults if walk.passes else walk.results.faults).extend(_faults_of(walk, during))


def _widen(during: Pass) -> None:
    """Turns the numbers that a pass carries over into what they are on any pass."""
    loop, done = during.loop, set()
    for holder, name, place, stride, start in during.updates:
        data = as_data(holder.get(name))
        if (id(holder), name) in done or data.kind not in ("", "number"):
            continue
        done.add((id(holder), name))
        loops = data.loops | {loop}
        if stride == Size.of(0):
            holder[name] = Data(data.kind, loops=loops)
            continue
        counter = Size.of(loop.counter)
        size = start + stride * counter if stride and start else counter
        outer = data.changes.loops if data.changes and data.changes.form == "counter" else frozenset()
        holder[name] = Data("number", size=size, loops=loops, changes=Cause("counter", place, outer | {loop}))


def _after(data: Data, loop: Loop) -> Data:
    """Once the loop is over, what changed from pass to pass has one value."""

    def rest(cause: Cause | None) -> Cause | None:
        if not cause or loop not in cause.loops:
            return cause
        return cause._replace(loops=cause.loops - {loop}) if len(cause.loops) > 1 and cause.form != "ragged" else None

    if not data.changes and not data.varies:
        return data
    changes = rest(data.changes)
    return data._replace(changes=changes, varies=rest(data.varies), size=data.size if changes else None)


def _faults_of(walk: Walk, during: Pass) -> Iterator[Fault]:
    loop = during.loop
    in_model = any(each.function and each.function.name in _MODEL_METHODS for each in walk.stack)
    is_eager = (walk.from_script or during.on_host) and not in_model
    names = [os.path.basename(loop.place.path), *(each.function.name for each in walk.stack if each.function)]
    is_benchmark = (loop.sweep and during.is_timed) or any(map(BENCHMARK.search, names))
    # Each pass is a whole run with other settings, which pays for its own compile.
    compares_runs = loop.sweep and during.has_inner_steps
    for fault in during.faults:
        if fault.settled:
            yield fault
        elif is_eager or fault.kind not in _EAGER_ONLY:
            is_one_per_run = compares_runs and fault.kind.startswith("fresh_")
            yield fault.doubted(
                is_benchmark or is_one_per_run or (loop.is_short and fault.kind in _EAGER_ONLY)
            ).settle()
    if during.has_inner_steps or loop.sweep or loop.is_short:
        return
    # To time a call, or to repeat the very same one, is to measure it.
    is_sample = walk.has_clock and loop.count is not None and loop.count <= _MOST_TIMED_PASSES
    measures = is_benchmark or is_sample or during.is_timed or not during.feeds_step
    if not during.reads:
        return
    # An environment on the host cannot go on without the action, and a generator has to hand each result over.
    is_needed = during.steps_environment or any(isinstance(node, ast.Yield) for node in own_nodes([loop.place.node]))
    counts = [each.count for each in walk.loops | {loop}]
    is_demonstration = walk.from_script and all(counts) and math.prod(filter(None, counts)) < _FEWEST_TRAINING_STEPS
    for read in during.reads:
        if not (measures and read.form == "block_until_ready()"):
            yield read.doubted(is_benchmark or is_needed or is_demonstration or during.has_long_step).settle()
