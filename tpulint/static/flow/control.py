"""`lax` control flow, which compiles its bodies, and the callbacks that leave compiled code."""

from typing import NamedTuple

from tpulint.static.flow.faults import Fault
from tpulint.static.flow.jitted import as_tracer
from tpulint.static.flow.values import UNKNOWN, Data, Function, Traced, Value, Wrapped, derived, parts
from tpulint.static.flow.walk import Call, Trace, Walk
from tpulint.static.flow.wrappers import birth_of


class Control(NamedTuple):
    bodies: tuple[tuple[int, str, int | None], ...]
    """The position and keyword of each, and how many arguments it takes. None stands for the call's operands."""
    loops: bool


_FORMS = {
    "scan": Control(((0, "f", 2),), True),
    "map": Control(((0, "f", 1),), True),
    "fori_loop": Control(((2, "body_fun", 2),), True),
    "while_loop": Control(((0, "cond_fun", 1), (1, "body_fun", 1)), True),
    "cond": Control(((1, "true_fun", None), (2, "false_fun", None)), False),
    "switch": Control(((1, "branches", None),), False),
}
CONTROLS = {f"jax.lax.{name}": form for name, form in _FORMS.items()}
CALLBACKS = frozenset(
    {
        "jax.debug.print",
        "jax.debug.callback",
        "jax.debug.breakpoint",
        "jax.pure_callback",
        "jax.experimental.io_callback",
        "jax.experimental.host_callback.call",
        "jax.experimental.host_callback.id_tap",
        "jax.experimental.host_callback.id_print",
        "equinox.filter_pure_callback",
    }
)
_TRACER = Data("tree", traced=Traced.SURELY)
_NEAR_THE_TOP = 1


def control_flow(walk: Walk, name: str, call: Call) -> Value:
    form, place = CONTROLS[name], walk.place(call.node)
    outer = walk.trace or Trace(place, walk.guards, depth=len(walk.stack))
    trace = outer._replace(in_loop=outer.in_loop or form.loops, in_branch=outer.in_branch or not form.loops)
    walk.compiled_loops += name.endswith("while_loop") or (
        form.loops and len(walk.stack) - outer.depth <= _NEAR_THE_TOP
    )
    walk.on_device()
    operands = tuple(map(as_tracer, call.args[form.bodies[-1][0] + 1 :]))
    for position, keyword, count in form.bodies:
        given = call.get(position, keyword) or UNKNOWN
        for body in parts(given) if isinstance(given, Data) else [given]:
            if not walk.trace:
                _report_fresh(walk, name, call, body)
            with walk.tracing(trace):
                walk.call(body, Call(call.node, operands if count is None else (_TRACER,) * count))
    return derived(call.values, "tree")._replace(traced=Traced.SURELY if walk.trace else Traced.NO)


def _report_fresh(walk: Walk, name: str, call: Call, body: Value) -> None:
    birth = birth_of(body)
    if name == "jax.lax.map" and isinstance(body, Function | Wrapped):
        birth = birth or walk.birth("wrapper that lax.map puts around its function", call.node)
    if birth and birth.what != "bound method" and birth.during in walk.passes and walk.always(walk.passes[-1]):
        place, count = walk.place(call.node), birth.during.loop.count
        birth.during.faults.append(Fault("fresh_body", place, birth.what, name[4:], birth.place, passes=count))


def callback(walk: Walk, name: str, call: Call) -> Value:
    trace = walk.trace
    if trace and not trace.in_branch and walk.guards == trace.guards:
        form = "loop" if trace.in_loop else "call"
        walk.results.faults.append(Fault("callback", walk.place(call.node), form, name, trace.place))
    return derived(call.values)
