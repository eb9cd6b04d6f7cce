"""Turns a notebook's cell into plain Python, line for line, with the code of its magics in the same columns."""

import io
import re
import tokenize

# The options of the magics that run the rest of their line as Python.
_OPTIONS = {
    "time": "--no-raise-error",
    "timeit": r"-[tcqo]*[nrpv]\s*\w+|-[tcqo]+",
    "prun": r"-[rq]*[lsTD]\s*\S+|-[rq]+",
    "memit": r"-[rti]\s*\S+|-[coq]+",
    "lprun": r"-[fmuTD]\s*\S+|-[rs]+",
}
_RUNS_LINE = "|".join(rf"{name}(?:\s+(?:{options})(?=\s|$))*" for name, options in _OPTIONS.items())
_TIMED = re.compile(rf"(\s*)([\w, .()\[\]]+=\s*(?=%))?(%{{0,2}}(?:{_RUNS_LINE})\s+)(?=[^\s#-])")
_PYTHON_CELLS = {*_OPTIONS, "capture", "debug", "python", "python3", "px", "pyinstrument", "snakeviz"}
_OTHER_LANGUAGES = re.compile(
    r"(?i)(script\s+)?(bash|sh|shell|cmd|html|javascript|js|latex|markdown|svg|sql|perl|ruby|r)\b"
)
_WRITES_FILE = re.compile(r"(write)?file\b")
# IPython runs these without their `%` too.
_BARE_MAGICS = "pip|conda|ls|cd|cat|mkdir|env|matplotlib|time|timeit|prun|run|load_ext|autoreload"
_MAGIC = re.compile(rf"\s*(([\w, .()\[\]]+=\s*)?[%!]|\?|[\w.]+\?\??\s*$|({_BARE_MAGICS}) +[\w/~-])")
_COMPOUND = re.compile(r"(for|while|with|if)\b")


def foreign_magic(lines: list[str]) -> tuple[int, str] | None:
    """The index and the text of a cell magic under which the cell is not run as Python."""
    for index, line in enumerate(map(str.strip, lines)):
        if line.startswith("%%"):
            if not _PYTHON_CELLS.intersection(line[2:].split()[:1]):
                return index, line[2:]
        elif line and not line.startswith("#"):
            break
    return None


def may_hold_python(magic: str) -> bool:
    return magic.endswith(".py") if _WRITES_FILE.match(magic) else not _OTHER_LANGUAGES.match(magic)


def without_magics(lines: list[str]) -> list[str]:
    # IPython lets a whole cell be indented.
    margin = _indent(next((line for line in lines if line.strip()), ""))
    kept: list[str] = []
    start, continued = 0, False
    for line in (line.removeprefix(margin) for line in lines):
        # A line may also start with `%` or `!=` in the middle of an expression.
        if continued or not (_MAGIC.match(line) and _is_between_statements(kept[start:])):
            kept.append(f"# {line}" if continued else line)
            continued = continued and line.endswith("\\")
            continue
        start, code = len(kept), _code_of(line)
        kept.append(code or f"{_indent(line)}pass  # {line.strip()}")
        continued = not code and line.endswith("\\")
    return kept


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _code_of(line: str) -> str | None:
    """The Python that a magic such as `%time` runs."""
    found = _TIMED.match(line)
    if not found or _MAGIC.match(code := line[found.end() :]):
        return None
    indent, target, magic = found.groups("")
    if _COMPOUND.match(code):
        # Nothing may stand before it on its line.
        return indent + code
    return indent + target + ("" if target else "pass;").ljust(len(magic)) + code


def _is_between_statements(lines: list[str]) -> bool:
    try:
        for _ in tokenize.generate_tokens(io.StringIO("".join(f"{line.lstrip()}\n" for line in lines)).readline):
            pass
    except (tokenize.TokenError, SyntaxError):
        return False
    return True
