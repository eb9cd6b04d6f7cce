"""Tells, from an error's text, whether the compiler refused the program, and for what."""

import re
from typing import Literal, NamedTuple

from tpulint.ir.program import Op, Program
from tpulint.ir.traversal import every_op
from tpulint.protocol.compiling import Rejection

Kind = Literal["hbm", "vmem", "kernel", "unsupported"]
_KINDS: tuple[tuple[Kind, str], ...] = (
    ("vmem", r"RESOURCE_EXHAUSTED.*(VmemOom|(space|on|in|space=) ?[vs]mem)"),
    ("hbm", r"RESOURCE_EXHAUSTED.*(HbmOom|\bhbm\b)"),
    ("kernel", r"Mosaic failed to compile|Pallas TPU lowering|MosaicError"),
    (
        "unsupported",
        r"^UNIMPLEMENTED|not found for platform tpu|Unexpected operand type|Unsupported .*(type|algorithm)"
        r"|(not implemented|not supported|unsupported|only .* supported) on TPU",
    ),
)
_MISMATCHED_VERSIONS = re.compile(r"Failed to deserialize|Unsupported version")
_SIZE = r"([\d.]+)([KMGT]?)"
_NEEDED = {
    "hbm": (rf"required for HLO temporaries \({_SIZE}", rf"Used {_SIZE} of", rf"Allocation \(size={_SIZE}"),
    "vmem": (rf"Scoped allocation with size {_SIZE}", rf"Used {_SIZE} of", rf"Allocation \(size={_SIZE}"),
}
_ALLOWED = (rf"available HBM \({_SIZE}", rf"and limit {_SIZE}", rf"Used \S+ of {_SIZE}", rf"memory \(size={_SIZE}")
_PLACE = re.compile(r'(?m)^  (.+?):(\d+)(?::\d+)? \[|"([^"]+)":(\d+):\d+')
_PREAMBLE = re.compile(r"^(?:(?:[A-Z_]+|E\d+|\w+Error|\w+Oom|during context \[[^\]]*\]):\s+)+")
_LONGEST_WORDS = 300


class Refusal(NamedTuple):
    kind: Kind
    words: str
    """The start of the error."""
    op: Op | None = None
    needed_bytes: int | None = None
    allowed_bytes: int | None = None
    in_kernel: bool = False
    """It is about a Pallas kernel."""

    @property
    def space(self) -> str:
        return "HBM" if self.kind == "hbm" else "SMEM" if "smem" in self.words.lower() else "VMEM"


def gist(text: str) -> str:
    line = _PREAMBLE.sub("", text.strip()).partition("\n")[0]
    line = re.sub(r",? (metadata|backend_config)=.*|\{[\d,]*(:[^}]*)?\}| Block spec for .*", "", line).strip(" .")
    return line if len(line) <= _LONGEST_WORDS else line[: _LONGEST_WORDS - 3] + "..."


def refusal_kind(text: str) -> Kind | None:
    if _MISMATCHED_VERSIONS.search(text[:2000]):
        return None
    return next((kind for kind, pattern in _KINDS if re.search(pattern, text[:2000], re.S | re.I)), None)


def refusal_in(rejection: Rejection, program: Program) -> Refusal | None:
    """None for an error that may be the fault of this way of compiling, and not of the program."""
    text = rejection.text
    if not (kind := refusal_kind(text)):
        return None
    in_kernel = kind == "kernel" or (kind == "vmem" and bool(re.search("tpu_custom_call|pallas", text)))
    sizes = (_size(_NEEDED[kind], text), _size(_ALLOWED, text)) if kind in _NEEDED else (None, None)
    op = None if kind == "hbm" else _culprit(rejection, program, in_kernel)
    return Refusal(kind, gist(text), op, *sizes, in_kernel)


def _size(patterns: tuple[str, ...], text: str) -> int | None:
    found = next(filter(None, (re.search(pattern, text) for pattern in patterns)), None)
    return int(float(found[1]) * 1024 ** " KMGT".index(found[2] or " ")) if found else None


def _culprit(rejection: Rejection, program: Program, in_kernel: bool) -> Op | None:
    """The op at the innermost line that the error names, or else the only one that fits its words."""
    text = rejection.text
    ops = [op for op in every_op(program.body) if op.frames and (op.primitive == "pallas_call" or not in_kernel)]
    named = [op for op in ops if re.search(rf"(?i)[/' ]{re.escape(op.primitive)}[\"':]", text)]
    places = [(frame.path, frame.line) for frame in rejection.frames]
    places += [(path or quoted, int(line or other)) for path, line, quoted, other in _PLACE.findall(text)]
    for place in places:
        if there := [op for op in (*named, *ops) if op.frames[0][:2] == place]:
            return there[0]
    shaped = [op for op in named or ops if any(f"= {tensor}" in text for tensor in op.outputs)]
    suspects = shaped or named or (ops if in_kernel else [])
    return suspects[0] if len({op.frames[0] for op in suspects}) == 1 else None
