"""Reads the compiler's optimized HLO. The text is no stable interface, so what is not recognised is an error."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from tpulint.compiler.layouts import Buffer, buffers_in
from tpulint.ir.program import Frame

_COMPUTATION = re.compile(r"(ENTRY )?%([\w.\-]+) \(.*\{$")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%([\w.\-]+) = (.*?) ([a-z][\w\-]*)\((.*?)\)(?:, (.*))?$", re.S)
_LINE_END = re.compile(r'\n(?!["\]]|\}(?!\n|$|, execution_thread))')
"""A Pallas kernel's metadata spans lines."""
_NAME = re.compile(r"%([\w.\-]+)")
_CALLED = re.compile(r"\b(?:calls|body|true_computation|false_computation)=%([\w.\-]+)|branch_computations=\{(.*?)\}")
_TABLES = ("FileNames", "FunctionNames", "FileLocations", "StackFrames")
_ESCAPE = re.compile(rb"\\([0-7]{3}|.)")


class UnknownForm(Exception):
    """Says what in the text was not understood."""


@dataclass(eq=False, repr=False, slots=True)
class Instruction:
    name: str
    opcode: str
    results: tuple[Buffer, ...]
    arguments: str
    attributes: str
    operands: "list[Instruction]" = field(default_factory=list)
    users: "list[Instruction]" = field(default_factory=list)
    bodies: "list[list[Instruction]]" = field(default_factory=list)
    """A fusion's ops, a loop's body, or the branches."""
    frames: tuple[Frame, ...] = ()
    """Innermost first, those of libraries included."""

    def attribute(self, pattern: str) -> str:
        found = re.search(pattern, self.attributes)
        return found[1] if found else ""

    @property
    def primitive(self) -> str:
        """The JAX op that it came from. The compiler names a copy after the op that makes its operand."""
        return self.attribute(r'op_name="([^";]*)').rpartition("/")[2]

    def fused(self) -> "Iterator[Instruction]":
        """Itself, or the ops inside a fusion or inside a call that a SparseCore runs."""
        if self.opcode in ("fusion", "async-start", "call-start"):
            yield from (op for body in self.bodies for inner in body for op in inner.fused())
        else:
            yield self


class Module:
    def __init__(self, text: str) -> None:
        if not text.startswith("HloModule "):
            raise UnknownForm("it is no HLO module")
        self._computations: dict[str, list[Instruction]] = {}
        self._tables: dict[str, dict[int, str]] = {name: {} for name in _TABLES}
        self._stacks: dict[int, tuple[Frame, ...]] = {}
        self.entry: list[Instruction] = []
        try:
            self._read(text)
            self.kernels = list(self._runs(self.entry, 1))
            """What runs in turn, each with how often one call runs it. Every branch counts."""
        except (KeyError, IndexError, ValueError) as error:
            raise UnknownForm(f"it refers to something that it does not define ({error})") from None
        if not self.entry:
            raise UnknownForm("it has no entry computation")
        arrays = [array for kernel in self.entry for array in kernel.results if array.tensor.size > 1]
        if arrays and not any(array.tile for array in arrays):
            raise UnknownForm("its arrays have no tiles")
        if re.search(r'op_name="jit\(', text) and not self._stacks:
            raise UnknownForm("it has no stack-frame tables")

    def _read(self, text: str) -> None:
        table: dict[int, str] | None = None
        known: dict[str, Instruction] | None = None
        body: list[Instruction] = []
        for line in _LINE_END.split(text):
            if known is not None and line.startswith("}"):
                known = None
            elif known is not None and line.strip():
                body.append(instruction := self._instruction(line, known))
                known[instruction.name] = instruction
            elif header := _COMPUTATION.match(line):
                table, known, body = None, {}, self._computations.setdefault(header[2], [])
                self.entry = body if header[1] else self.entry
            elif line in self._tables:
                table = self._tables[line]
            elif table is not None and line:
                number, _, entry = line.partition(" ")
                table[int(number)] = entry

    def _instruction(self, line: str, known: dict[str, Instruction]) -> Instruction:
        # The back end's settings are most of the text.
        parts = _INSTRUCTION.match(line.partition(", backend_config=")[0])
        if not parts:
            raise UnknownForm(f"this is no instruction: {line.strip()[:80]}")
        name, shape, opcode, arguments, attributes = parts.groups("")
        instruction = Instruction(name, opcode, buffers_in(shape), arguments, attributes)
        if opcode != "constant":
            instruction.operands = [known[operand] for operand in _NAME.findall(arguments)]
        for operand in instruction.operands:
            operand.users.append(instruction)
        called = [name for one, several in _CALLED.findall(attributes) for name in _NAME.findall(several) or [one]]
        called += [instruction.attribute(r"to_apply=%([\w.\-]+)")] * (opcode in ("call", "call-start"))
        instruction.bodies = [self._computations[name] for name in called]
        instruction.frames = self._stack(int(instruction.attribute(r"stack_frame_id=(\d+)") or 0))
        return instruction

    def _stack(self, number: int) -> tuple[Frame, ...]:
        if number and number not in self._stacks:
            frames, stacks, at = [], self._tables["StackFrames"], number
            # The first frame has no parent, so it shows by how much the parents' numbers are shifted.
            shift = _fields(stacks[1])["parent_frame_id"]
            while at:
                entry = _fields(stacks[at])
                frames.append(self._frame(_fields(self._tables["FileLocations"][entry["file_location_id"]])))
                at = min(at - 1, entry["parent_frame_id"] - shift)
            self._stacks[number] = tuple(frames)
        return self._stacks.get(number, ())

    def _frame(self, place: dict[str, int]) -> Frame:
        path = _unquoted(self._tables["FileNames"][place["file_name_id"]])
        return Frame(path, place["line"], place["column"], place["end_line"], place["end_column"])

    def _runs(self, body: list[Instruction], times: int) -> Iterator[tuple[Instruction, int]]:
        for instruction in body:
            yield instruction, times
            if instruction.opcode in ("while", "conditional", "call"):
                trips = self._trips(instruction) if instruction.opcode == "while" else 1
                yield from (run for inner in instruction.bodies for run in self._runs(inner, times * trips))

    def _trips(self, loop: Instruction) -> int:
        """A scan counts from 0 up to a constant. Any other loop counts once, as in the estimates."""
        test = self._computations[loop.attribute(r"condition=%([\w.\-]+)")][-1]
        if test.opcode == "compare" and "direction=LT" in test.attributes:
            limit = test.operands[1]
            if limit.opcode == "constant" and limit.arguments.isdecimal() and limit.results[0].tensor.dtype[0] in "iu":
                return int(limit.arguments)
        return 1


def _fields(entry: str) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"(\w+)=(-?\d+)", entry)}


def _unquoted(text: str) -> str:
    """Bytes outside ASCII are written in octal."""
    plain = _ESCAPE.sub(lambda found: bytes([int(found[1], 8)]) if len(found[1]) == 3 else found[1], text.encode())
    return plain[1:-1].decode(errors="replace")
