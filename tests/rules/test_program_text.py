"""The rules on what a trace holds beside its arithmetic: unrolled loops, constants and callbacks."""

import jax
import pytest

LOOPS = """
    def cell(w, h):
        return jnp.tanh(jax.nn.standardize(h @ w))

    def steps(w, h, count):
        for _ in range(count):
            h = cell(w, h)
        return h

    def layers(ws, h):
        for w in ws:
            h = cell(w, h) + sum(jnp.sin(h + head) for head in range(16))
        return h

    def scanned(w, h):
        return jax.lax.scan(lambda h, _: (cell(w, h), None), h, length=1000)[0]
"""
SQUARE = "f32[128, 128]"


@pytest.mark.parametrize(
    ("call", "options", "expected"),
    [
        (f"steps({SQUARE}, {SQUARE}, 100)", [], [("warning", 7, 100)]),
        (f"steps({SQUARE}, {SQUARE}, 100)", ["--train"], [("warning", 7, 100)]),
        (f"steps({SQUARE}, {SQUARE}, 24)", [], []),
        (f"layers([{SQUARE} for _ in range(48)], {SQUARE})", [], []),
        (f"layers([{SQUARE} for _ in range(80)], {SQUARE})", [], [("note", 12, 80)]),
        (f"scanned({SQUARE}, {SQUARE})", [], []),
    ],
)
def test_unrolled_loops(project, call, options, expected):
    project.model(LOOPS)
    result = project.targets(call, options=options)
    assert result.targets[call]["status"] == "traced"
    assert [(f["severity"], f["line"], f["cost"]["passes"]) for f in result.findings("TPU206")] == expected


@pytest.mark.parametrize("command", ["check", "observe"])
def test_a_constant_is_reported_only_if_this_jax_writes_it_into_the_code(project, command):
    table = jax.numpy.arange(128.0 * 128).reshape(128, 128)
    embeds = len(jax.jit(lambda x: x @ table).lower(table).as_text()) > table.nbytes
    project.model("""
        table = jnp.ones((4096, 4096))

        @jax.jit
        def closed(x):
            return x @ table

        @jax.jit
        def passed(table, x):
            return x @ table

        closed(jnp.ones((128, 4096)))
        passed(table, jnp.ones((128, 4096)))
    """)
    found = getattr(project, command)("model.py").findings("TPU207")
    assert [(f["line"], f["cost"]["constant_bytes"]) for f in found] == [(7, 64 << 20)] * embeds


def test_callbacks_are_counted_through_loops_and_quiet_under_a_condition(project):
    project.model("""
        def step(total, x):
            jax.debug.print("{}", total)
            jax.lax.cond(total > 9, lambda: jax.debug.print("large"), lambda: None)
            return total + jax.pure_callback(abs, jax.ShapeDtypeStruct((), "float32"), x), None

        def epoch(xs):
            return jax.lax.scan(step, 0.0, xs)
    """)
    found = project.targets("epoch(f32[50])").findings("TPU603")
    assert [(f["line"], f["occurrences"]) for f in found] == [(4, 50), (6, 50)]
