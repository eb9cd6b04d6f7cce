"""Finds the ops of the traced program behind the compiler's instructions."""

from collections import defaultdict, deque
from collections.abc import Iterator

from tpulint.compiler.hlo import Instruction
from tpulint.ir.primitives import kind_of
from tpulint.ir.program import Frame, Op, Program, Tensor
from tpulint.ir.rearrangements import Rearrangements
from tpulint.ir.traversal import every_op

Site = tuple[object, ...]
_MOST_NEIGHBOURS = 64


def _site(frame: Frame) -> Site:
    """Older compilers do not know where a span ends. One with no columns has 0."""
    return frame.path, frame.line, frame.column or 0


class Origins:
    def __init__(self, program: Program) -> None:
        self._arguments = program.body.inputs
        self._at: dict[Site, list[Op]] = defaultdict(list)
        self._runs = Rearrangements(program.body)
        self._found: dict[object, Op | None] = {}
        for op in every_op(program.body):
            if op.frames:
                self._at[_site(op.frames[0])].append(op)

    def op_of(self, instruction: Instruction) -> Op | None:
        """Its own, or else that of the nearest instruction that has one. For an argument, its first reader."""
        for each in self._nearby(instruction):
            if op := self.own_op(each):
                return op
            if (argument := self.argument_of(each)) and (readers := self._runs.readers[argument.id]):
                return readers[0]
        return None

    def argument_of(self, instruction: Instruction) -> Tensor | None:
        """The worker calls them `arrays`, and a copy of one keeps its name."""
        position = instruction.attribute(r'op_name="arrays\[(\d+)\]')
        return self._arguments[int(position)] if position and int(position) < len(self._arguments) else None

    def own_op(self, instruction: Instruction) -> Op | None:
        """Of the ops at its innermost frame in the user's code, the one that is most like it."""
        size = instruction.results[0].tensor.size if instruction.results else 0
        key = instruction.frames, instruction.primitive, size
        if key not in self._found:
            sites = [_site(frame) for frame in instruction.frames]
            ops = next((self._at[site] for site in sites if site in self._at), [])

            def likeness(op: Op) -> tuple[int, ...]:
                same_size = any(tensor.size == size for tensor in op.outputs)
                return op.primitive == key[1], sum(_site(frame) in sites for frame in op.frames), same_size

            self._found[key] = max(ops, key=likeness, default=None)
        return self._found[key]

    def _nearby(self, start: Instruction) -> Iterator[Instruction]:
        """Users come before operands: only the last of the kernels that make up one op carries its name."""
        waiting, seen = deque([start]), {start}
        while waiting and len(seen) < _MOST_NEIGHBOURS:
            yield (instruction := waiting.popleft())
            yield from reversed(list(instruction.fused()))
            onward = [user for user in instruction.users if user.opcode != "tuple" and user not in seen]
            others = onward or [operand for operand in instruction.operands if operand not in seen]
            seen.update(others)
            waiting.extend(others)
        yield from start.operands

    def rearrangement(self, instruction: Instruction, op: Op) -> list[Op]:
        """The run of rearranging ops that a copy belongs to, the nearest first."""
        argument = self.argument_of(instruction)
        if argument:
            return self._runs.around([argument])
        # The compiler moves elementwise work across a reshape, and then names the copy after that work.
        return self._runs.around(op.outputs) or self._runs.around(op.inputs if kind_of(op) == "elementwise" else ())
