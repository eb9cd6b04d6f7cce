"""Properties of `# tpulint: ignore` comments."""

from hypothesis import given
from hypothesis import strategies as st

from tpulint.source.suppressions import Suppressions, read_directives

CODES = ["TPU101", "TPU102", "TPU201", "TPU305"]
PIECES = ["# tpulint: ignore", "-file", "[", "]", "TPU1", ",", " ", "\t", "\n", "\f", "(", "'", '"""', "\\", "é", "\0"]
STATEMENTS = ["x = 1{}", "x = f({}\n    1,\n)", "x = [\n    1,\n    2]{}", "x = 'é # tpulint: ignore'{}"]
selectors = st.lists(st.sampled_from([*CODES, "TPU1", "tpu305"]), max_size=3)


@given(st.text() | st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_is_read_and_each_directive_points_at_itself(text):
    for directive in read_directives(text):
        written = text.split("\n")[directive.line - 1].encode()[directive.column : directive.end_column]
        assert written.startswith(b"# tpulint: ignore")


@given(st.lists(st.tuples(st.sampled_from(STATEMENTS), st.none() | selectors, st.booleans()), max_size=6), selectors)
def test_a_comment_covers_its_statement_and_its_codes_and_no_others(statements, for_file):
    def covered(chosen):
        return {code for code in CODES for selector in chosen if code.startswith(selector.upper())}

    text, expected = "", {}
    for statement, chosen, is_above in statements:
        comment = "" if chosen is None else f"  # tpulint: ignore[{', '.join(chosen)}] a reason"
        text += f"{comment}\n" * is_above
        first = text.count("\n") + 1
        text += statement.format("" if is_above else comment) + "\n"
        expected |= dict.fromkeys(range(first, text.count("\n") + 1), covered([*(chosen or ()), *for_file]))
    suppressions = Suppressions(read_directives(f"{text}# tpulint: ignore-file[{','.join(for_file)}]\n"))
    assert {line: {code for code in CODES if suppressions.silences(code, line)} for line in expected} == expected
