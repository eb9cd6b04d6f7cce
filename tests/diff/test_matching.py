"""Lines, work, findings and batches are matched on plain data."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpulint.commands.diff.batches import batch_growth
from tpulint.commands.diff.causes import changes_by_line
from tpulint.commands.diff.edits import Edits
from tpulint.commands.diff.new_findings import NewFindings, as_known
from tpulint.commands.diff.verdicts import Verdicts, compared, is_slower
from tpulint.diagnostics.findings import Finding, Saving, TargetSummary
from tpulint.diagnostics.itemised import Item, Itemised
from tpulint.session.settings import Settings
from tpulint.source.files import Sources
from tpulint.source.span import Span
from tpulint.source.text import SourceText

PATH = "/a.py"


def edits(before, after):
    return Edits({PATH: SourceText(before)}, {PATH: SourceText(after)})


def item(line, seconds, arrays=("f32[8]",), fused=()):
    return Item((PATH, line), ((PATH, line),), "", "matmul", arrays, tuple((PATH, n) for n in fused), seconds)


def target(seconds=1.0, inputs=((8, 8),), **figures):
    itemised = Itemised((PATH, 1), "", None, inputs)
    plain = TargetSummary("step", PATH, "traced", None, "declared", "v5e", seconds=seconds, itemised=itemised)
    return replace(plain, **figures)


@pytest.mark.parametrize(
    ("before", "after", "real"),
    [
        ("y = f(x, 'a')", '"""Words."""\n# more\ny = f(\n    x,\n    "a",\n)  # why', []),
        ("a = 1\nb = 2\nc = 3", "c = 3\na = 1\nb = 2", []),
        ("size = 1\ny = f(size)", "width = 1\ny = f(width)", []),
        ("y = x.astype(jnp.bfloat16)", "y = x.astype(jnp.float32)", [(1, "y = x.astype(jnp.bfloat16)")]),
        ("@remat\ndef f(x):\n    return x", "def f(x):\n    return x", [(1, "@remat")]),
        ("a = '#1'", "a = '#2'", [(1, "a = '#1'")]),
    ],
)
def test_only_what_changes_the_code_is_an_edit(before, after, real):
    assert [(edit.line[1], edit.was) for edit in edits(before, after).all if not edit.is_cosmetic] == real


def test_work_that_moved_to_another_line_accounts_only_for_its_difference():
    moved = edits("a = x @ w\nb = y @ v\n", "def helper(p, q):\n    return jnp.dot(p, q)\nhelper(*args)\n")
    before, after = [item(1, 5.0), item(2, 1.0, ("f32[2]",))], [item(2, 5.5)]
    changes = {
        (each.was or each.line)[1]: each.seconds for each in changes_by_line(before, after, moved) if not each.was
    }
    assert changes == {2: 0.5}
    assert [each.seconds for each in changes_by_line(before, after, moved) if each.was] == [-1.0]


def test_a_new_op_pays_for_the_kernel_that_it_fuses_into():
    (change,) = changes_by_line([item(1, 1.0)], [item(1, 3.0, fused=[2])], edits("y = x @ w", "y = x @ w\nz = erf(y)"))
    assert (change.line[1], change.seconds) == (2, 2.0)


ITEMS = st.lists(st.builds(item, st.integers(1, 4), st.floats(0, 9), st.tuples(st.sampled_from("abc"))))
TEXTS = st.lists(st.sampled_from(["a = 1", "b = f(a)", "c = g(b, 2)", "pass"]), min_size=4, max_size=4).map("\n".join)


@given(ITEMS, ITEMS, TEXTS, TEXTS)
def test_the_lines_add_up_to_the_whole_change(before, after, old, new):
    whole = sum(each.seconds for each in after) - sum(each.seconds for each in before)
    assert sum(each.seconds for each in changes_by_line(before, after, edits(old, new))) == pytest.approx(
        whole, abs=1e-9
    )


@pytest.mark.parametrize(
    ("before", "after", "growth"),
    [
        ([(8, 4), (4, 4)], [(32, 4), (4, 4)], 4),
        ([(8, 4), (8,)], [(4, 4), (4,)], 0.5),
        ([(8, 4), (4, 4)], [(8, 16), (16, 4)], 1),
        ([(8, 128, 4)], [(8, 256, 4)], 1),
    ],
)
def test_without_a_count_of_examples_the_batch_is_the_first_axis(before, after, growth):
    assert batch_growth(target(inputs=tuple(before)), target(inputs=tuple(after))) == growth


@pytest.mark.parametrize(
    ("seconds", "examples", "tokens", "fails"),
    [(1.04, 8, 80, False), (1.06, 8, 80, True), (2.0, 16, 160, False), (2.0, 8, 160, True), (1.0, 4, 80, False)],
)
def test_the_verdict_is_for_each_example(seconds, examples, tokens, fails):
    after = target(seconds, ((examples, tokens),), examples=examples, tokens=tokens)
    assert is_slower(compared(target(examples=8, tokens=80), after), 0.05) == fails


@pytest.mark.parametrize(
    ("facts", "severities"),
    [
        ({}, ["warning"]),
        ({"role": "init"}, []),
        ({"origin": "observed", "role": "evaluation"}, ["note"]),
        ({"origin": "observed", "role": "training"}, ["warning"]),
    ],
)
def test_a_minor_call_may_get_slower(facts, severities):
    before, after = target(**facts), target(2.0, **facts)
    run = [after, target(100.0, origin="observed", role="training")]
    _, found = Verdicts(run, (), Sources()).on(compared(before, after), Settings())
    assert [each.severity for each in found] == severities


def finding(line=1, severity="warning", seconds=1.0, size=300, code="TPU101"):
    saving = Saving(seconds, 0.1, 0, 0) if code == "TPU101" else None
    cost = {"size": size} if saving else {"compiles": seconds}
    return Finding(code, "", severity, "", "", Span(PATH, line), "step", cost=cost, seconds=seconds, saving=saving)


@pytest.mark.parametrize(
    ("known", "now", "growth", "severities"),
    [
        ([finding()], [finding(3)], 1, []),
        ([finding()], [finding(3), finding(2, size=500)], 1, ["warning"]),
        ([finding(severity="note")], [finding(3, "note"), finding(2, size=500)], 1, ["warning"]),
        ([finding()], [finding(3, seconds=0.5), finding(2, seconds=0.5)], 1, []),
        ([finding()], [finding(3), finding(2)], 1, ["warning"]),
        ([finding()], [finding(3, seconds=2)], 2, []),
        ([finding()], [finding(3, seconds=2)], 1, ["note"]),
        ([finding(severity="note")], [finding(3, seconds=2)], 1, ["warning"]),
        ([finding(severity="note")], [finding(3, seconds=2)], 2, []),
        ([finding(code="TPU202", seconds=9)], [finding(3, code="TPU202", seconds=90)], 1, ["warning"]),
    ],
)
def test_a_finding_is_new_or_worse_only_for_each_example(known, now, growth, severities):
    sources, change = Sources(), replace(compared(target(), target(2.0)), growth=growth)
    moved = edits("y = x @ w", "import os\nz = x @ v\ny = x @ w")
    found = NewFindings([as_known(each, sources) for each in known], [change], sources, lambda: moved)
    assert [each.severity for each in found.among(now, "warning")] == severities
