"""What needs no trace: rewriting and writing."""

import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpulint.base.errors import UsageError
from tpulint.commands.fix.draft import Draft
from tpulint.commands.fix.edits import Edit, edited
from tpulint.ir.program import Frame
from tpulint.source.text import decoded

LINES = [
    "a = 300",
    "b = f( 'é' ,(300) , k = 300 )  # 300 ñ",
    "",
    "   # odd comment",
    "c = [\n\t300,  # one\n    300\n]",
    "if a :\n\td = 'ü'; e = 300 + \\\n  300",
    "s = '''300\n  é''' * 300",
]


def place(node, path="model.py"):
    return Frame(path, node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)


@given(
    st.lists(st.sampled_from(LINES), max_size=6),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "latin-1"]),
    st.sampled_from(["", "\n"]),
    st.sampled_from(["256", "float({old})"]),
    st.integers(0, 99),
)
def test_an_edit_changes_nothing_but_its_own_span(lines, newline, encoding, ending, template, pick):
    text = "# coding: latin-1\n" * (encoding == "latin-1") + "\n".join([*lines, "z = 300"]) + ending
    data = text.replace("\n", newline).encode(encoding)
    numbers = [node for node in ast.walk(ast.parse(decoded(data))) if getattr(node, "value", None) == 300]
    node, rows = numbers[pick % len(numbers)], text.split("\n")
    row = rows[node.lineno - 1].encode()
    rows[node.lineno - 1] = (
        f"{row[: node.col_offset].decode()}{template.format(old=300)}{row[node.end_col_offset :].decode()}"
    )
    assert edited(data, [Edit(place(node), "replace", template)]) == newline.join(rows).encode(encoding)


@pytest.mark.parametrize(
    ("before", "after"),
    [("f", "f(k=1)"), ("f()", "f(k=1)"), ("f(a, b,)", "f(a, b, k=1,)"), ("f(\n  a  # a\n)", "f(\n  a,  # a\n  k=1\n)")],
)
def test_a_keyword_is_laid_out_like_the_arguments(before, after):
    assert edited(before.encode(), [Edit(place(ast.parse(before).body[0].value), "keyword", "k=1")]) == after.encode()


def test_a_file_that_changed_meanwhile_stops_every_write(tmp_path):
    paths = [tmp_path / "a.py", tmp_path / "b.py"]
    for path in paths:
        path.write_text("x = 300\n")
        path.chmod(0o755)
    draft = Draft().edited([Edit(Frame(str(path), 1, 4, 1, 7), "replace", "256") for path in paths], tmp_path)
    paths[1].write_text("x = 301\n")
    with pytest.raises(UsageError, match=r"b\.py changed meanwhile"):
        draft.write()
    assert [path.read_text() for path in sorted(tmp_path.iterdir())] == ["x = 300\n", "x = 301\n"]
    paths[1].write_text("x = 300\n")
    draft.write()
    assert {(path.read_text(), path.stat().st_mode & 0o777) for path in tmp_path.iterdir()} == {("x = 256\n", 0o755)}
