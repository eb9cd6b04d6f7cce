"""Rewrites single expressions with libcst, so that every other byte of the file stays."""

import ast
import codecs
import contextlib
import io
import re
import tokenize
from collections.abc import Sequence
from typing import Literal, NamedTuple

import libcst as cst
from libcst.helpers import parse_template_expression
from libcst.metadata import MetadataWrapper, PositionProvider

from tpulint.ir.program import Frame
from tpulint.static.origins.values import COMMAND


class Edit(NamedTuple):
    place: Frame
    how: Literal["replace", "keyword", "comment"]
    """Replace the expression, add an argument to the call, or replace part of the comment."""
    text: str
    """In a replacement, `{old}` stands for the expression."""


class Uneditable(Exception):
    pass


def edited(data: bytes, edits: Sequence[Edit]) -> bytes:
    encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
    text = data.decode(encoding)
    if all(edit.text.isdigit() for edit in edits) and encoding.startswith("utf-8"):
        # The number may be in a string that holds YAML.
        with contextlib.suppress(Uneditable):
            return with_numbers(data, edits)
    if code := [edit for edit in edits if edit.how != "comment"]:
        text = _with_code_edits(text, code)
    lines = _lines(text)
    for edit in sorted((edit for edit in edits if edit.how == "comment"), reverse=True):
        lines[edit.place.line - 1] = _with_comment_edit(lines[edit.place.line - 1], edit)
    return "".join(lines).encode(encoding)


def with_numbers(data: bytes, edits: Sequence[Edit]) -> bytes:
    """Replaces numbers, in a text of any language."""
    mark = codecs.BOM_UTF8 * data.startswith(codecs.BOM_UTF8)
    lines = data.removeprefix(mark).splitlines(keepends=True)
    for place, _, text in sorted(edits, reverse=True):
        # A command is one line, whatever its arguments hold.
        lines = [b"".join(lines)] if place.path == COMMAND else lines
        line = lines[place.line - 1] if place.line <= len(lines) else b""
        if not re.fullmatch(rb"[\d_.]+", line[place.column : place.end_column]):
            raise Uneditable(f"there is no such number on line {place.line}")
        lines[place.line - 1] = line[: place.column] + text.encode() + line[place.end_column :]
    return mark + b"".join(lines)


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text)


def _column(line: str, offset: int | None) -> int:
    return len(line.encode()[:offset].decode())


def _with_comment_edit(line: str, edit: Edit) -> str:
    before, after = line[: _column(line, edit.place.column)], line[_column(line, edit.place.end_column) :]
    if edit.text:
        return before + edit.text + after
    rest = after.rstrip("\r\n")
    # The words after a directive give its reason, and go with it. Another comment stays.
    if other := "".join(rest.partition("#")[1:]):
        return before + other + after[len(rest) :]
    return before.rstrip() + after[len(rest) :] if before.strip() else ""


def _with_code_edits(text: str, edits: Sequence[Edit]) -> str:
    try:
        module = cst.parse_module(text)
    except cst.ParserSyntaxError as error:
        raise Uneditable(f"libcst cannot parse line {error.raw_line}") from None
    if module.code != text:
        raise Uneditable("libcst would not keep its layout")
    lines = _lines(text)

    def span(place: Frame) -> tuple[int, ...]:
        end = place.end_line or place.line
        return place.line, _column(lines[place.line - 1], place.column), end, _column(lines[end - 1], place.end_column)

    rewriter = _Rewriter({span(edit.place): edit for edit in edits})
    result = MetadataWrapper(module).visit(rewriter).code
    if rewriter.pending:
        raise Uneditable(f"there is no such expression on line {min(rewriter.pending)[0]}")
    ast.parse(result)
    return result


class _Rewriter(cst.CSTTransformer):
    METADATA_DEPENDENCIES = (PositionProvider,)

    def __init__(self, edits: dict[tuple[int, ...], Edit]) -> None:
        super().__init__()
        self.pending = edits

    def on_leave(self, original_node: cst.CSTNodeT, updated_node: cst.CSTNodeT) -> cst.CSTNodeT:
        if not isinstance(updated_node, cst.BaseExpression):
            return updated_node
        at = self.get_metadata(PositionProvider, original_node)
        edit = self.pending.pop((at.start.line, at.start.column, at.end.line, at.end.column), None)
        if edit is None:
            return updated_node
        new = _with_keyword(updated_node, edit.text) if edit.how == "keyword" else _replaced(updated_node, edit.text)
        return new  # type: ignore[return-value]


def _replaced(node: cst.BaseExpression, template: str) -> cst.BaseExpression:
    old = node.with_changes(lpar=(), rpar=())
    new = parse_template_expression(template, old=old) if "{old}" in template else cst.parse_expression(template)
    return new.with_changes(lpar=node.lpar, rpar=node.rpar)


def _with_keyword(node: cst.BaseExpression, text: str) -> cst.BaseExpression:
    """A bare decorator, such as `jax.jit`, becomes a call."""
    (added,) = cst.ensure_type(cst.parse_expression(f"f({text})"), cst.Call).args
    if not isinstance(node, cst.Call):
        return cst.Call(node, [added])
    if not node.args:
        return node.with_changes(args=[added])
    *others, last = node.args
    # The new argument takes the last one's trailing comma, and is set off as the others are.
    before_last = others[-1].comma.whitespace_after if others and isinstance(others[-1].comma, cst.Comma) else None
    before_last = before_last or node.whitespace_before_args
    closing = last.comma.whitespace_after if isinstance(last.comma, cst.Comma) else last.whitespace_after_arg
    gap: cst.BaseParenthesizableWhitespace = cst.SimpleWhitespace(" ")
    if isinstance(before_last, cst.ParenthesizedWhitespace) and isinstance(closing, cst.ParenthesizedWhitespace):
        # A comment after the last argument stays with it.
        gap = before_last.with_changes(first_line=closing.first_line, empty_lines=())
        closing = closing.with_changes(first_line=cst.TrailingWhitespace(newline=closing.first_line.newline))
    has_comma = isinstance(last.comma, cst.Comma)
    added = (
        added.with_changes(comma=cst.Comma(whitespace_after=closing))
        if has_comma
        else added.with_changes(whitespace_after_arg=closing)
    )
    comma = cst.Comma(whitespace_after=gap)
    last = last.with_changes(comma=comma, whitespace_after_arg=cst.SimpleWhitespace(""))
    return node.with_changes(args=[*others, last, added])
