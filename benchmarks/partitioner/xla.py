"""Asks XLA's partitioner, on CPU devices, what one device does: the HLO straight after SPMD partitioning."""

import collections
import math
import pathlib
import re
import tempfile

import jax

COLLECTIVES = ("all-gather", "all-reduce", "reduce-scatter", "all-to-all", "collective-permute")
INSTRUCTION = re.compile(r"\s+(ROOT )?%?([\w.-]+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(?:, (.*))?$")
Instruction = collections.namedtuple("Instruction", "is_root type opcode operands attributes")


def parse(text):
    """The instructions by name, of each computation by name. The entry is also under None."""
    computations = {}
    for line in text.splitlines():
        if header := re.match(r"(ENTRY )?%?([\w.-]+) .*\{$", line):
            current = computations[header[2]] = {}
            if header[1]:
                computations[None] = current
        elif found := INSTRUCTION.match(re.sub(r"/\*.*?\*/", "", line)):
            root, name, kind, opcode, operands, attributes = found.groups()
            operands = [each.strip().lstrip("%") for each in operands.split(",")]
            current[name] = Instruction(bool(root), kind, opcode, operands, attributes or "")
    return computations


def numbers(text):
    return [int(each) for each in re.findall(r"\d+", text)]


def arrays_of(name, computation):
    """The item size and shape of each array in a value. `name#2` is an element of a tuple."""
    name, _, index = name.partition("#")
    found = re.findall(r"[a-z]+(\d*)\[(.*?)\]", computation[name].type)
    arrays = [(int(bits or 8) // 8, numbers(shape)) for bits, shape in found]
    return [arrays[int(index)]] if index else arrays


def bytes_of(names, computation):
    return sum(size * math.prod(shape) for name in names for size, shape in arrays_of(name, computation))


def attribute(instruction, name):
    found = re.search(rf"\b{name}=(\{{.*?\}}|[^, }}]+)", instruction.attributes)
    return found[1].lstrip("%") if found else ""


def flops_of(name, computation):
    op = computation[name]
    result, left, right = (arrays_of(each, computation)[0][1] for each in (name, *op.operands))
    if op.opcode == "dot":
        return 2 * math.prod(result) * math.prod(left[a] for a in numbers(attribute(op, "lhs_contracting_dims")))
    kernel_labels = re.search(r"_(\w+)->", attribute(op, "dim_labels"))[1]
    window = math.prod(size for size, label in zip(right, kernel_labels) if label != "o")
    return 2 * math.prod(result) * window // math.prod(numbers(attribute(op, "lhs_dilate")))


def trips(loop, computations):
    """A scan counts from 0 up to the one constant in its condition."""
    condition = computations[attribute(loop, "condition")].values()
    (limit,) = (int(op.operands[0]) for op in condition if op.opcode == "constant")
    return limit


def totals(computations, called=None):
    total, computation = collections.Counter(), computations[called]
    for name, op in computation.items():
        if op.opcode in ("dot", "convolution"):
            total["flops"] += flops_of(name, computation)
        elif op.opcode in COLLECTIVES:
            total[op.opcode] += max(bytes_of([name], computation), bytes_of(op.operands, computation))
        elif op.opcode == "while":
            inner = totals(computations, attribute(op, "body"))
            total.update({key: value * trips(op, computations) for key, value in inner.items()})
        elif op.opcode in ("call", "fusion"):
            total.update(totals(computations, attribute(op, "to_apply") or attribute(op, "calls")))
        elif op.opcode == "conditional":
            branches = re.findall(r"[\w.-]+", attribute(op, "branch_computations"))
            total.update(max((totals(computations, each) for each in branches), key=lambda each: each["flops"]))
    return total


def partitioned_text(function, arguments):
    lowered = (function if hasattr(function, "lower") else jax.jit(function)).lower(*arguments)
    with tempfile.TemporaryDirectory() as folder:
        options = {"xla_dump_to": folder, "xla_dump_hlo_pass_re": "spmd-partitioning"}
        lowered.compile(options | {"xla_backend_optimization_level": 0})
        (dump,) = pathlib.Path(folder).glob("*after_spmd-partitioning*.txt")
        return dump.read_text()


def figures(function, arguments):
    """With loops multiplied in. A collective counts as the larger of its operands and its results."""
    total = totals(parse(partitioned_text(function, arguments)))
    return {"matmul_flops": total["flops"], "collective_bytes": {k: total[k] for k in COLLECTIVES if total[k]}}
