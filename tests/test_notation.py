"""Properties of the one-line target."""

import ast

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tpulint.base.errors import UsageError
from tpulint.protocol.messages import Varying
from tpulint.protocol.notation import DTYPES, dimension, is_array_literal, parse_target

PIECES = ["f", "f32", "bool", "[", "]", "(", ")", ",", ":", "=", "8", "-", " ", "\n", "'", "\\", "\0", "é", "\ud800"]
arrays = st.tuples(st.sampled_from(sorted(DTYPES)), st.lists(st.integers(0, 10**6), max_size=4))


@given(st.text() | st.lists(st.sampled_from(PIECES)).map("".join))
@example("f(" + "-" * 100_000 + "1)")
@example("f(" * 5000 + ")" * 5000)
def test_any_text_is_a_call_or_a_usage_error(text):
    try:
        assert any(isinstance(node, ast.Call) for node in ast.walk(parse_target(text)))
    except UsageError as error:
        assert "Write a call" in str(error)


@given(st.lists(arrays, max_size=4), st.sampled_from(["", " "]), st.sampled_from(["f32[]", "a bool[ ] b", ""]))
def test_arrays_and_strings_are_read_as_written(written, gap, label):
    literals = [f"{dtype}[{gap}{f',{gap}'.join(map(str, shape))}{gap}]" for dtype, shape in written]
    call = parse_target(f"{gap}f({', '.join([*literals, f'label={label!r}'])}){gap}")
    assert all(map(is_array_literal, call.args))
    sizes = [ast.literal_eval(node.slice) for node in call.args]
    shapes = [list(each) if isinstance(each, tuple) else [each] for each in sizes]
    assert list(zip((node.value.id for node in call.args), shapes)) == written
    assert call.keywords[0].value.value == label


@given(st.integers(-2, 600), st.integers(-2, 600), st.integers(-2, 64))
def test_a_varying_size_holds_just_the_declared_values(low, high, step):
    if 0 < low <= high and step > 0:
        assert dimension(slice(low, high, step)) == Varying(low, max(range(low, high + 1, step)), step)
    else:
        with pytest.raises(ValueError, match="lowest and its highest"):
            dimension(slice(low, high, step))
