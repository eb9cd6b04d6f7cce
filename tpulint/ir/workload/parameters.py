"""Tells a model's parameters from its optimizer's state, its averaged copies, its statistics and its data."""

import re
from collections import Counter
from collections.abc import Iterator

from tpulint.ir.primitives import has_trait, is_backward, kind_of, primitive_of
from tpulint.ir.program import Op, Program, Tensor
from tpulint.ir.traversal import every_op
from tpulint.ir.workload.flops import ways
from tpulint.ir.workload.flow import Edge, Flow, passed_to


def _words(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?i)(?<![a-z0-9])({words})(?![a-z0-9])")


BATCH = _words(r"xs?|batch(es)?|inputs?|images?|tokens?|ids|obs|data|features?")
STATE = _words(
    r"opt_?state|optimi[sz]er_state|batch_stats|(running|moving)_(mean|var|variance)|(mean|var)_ema|cache|cached_\w+|"
    r"(loss|dynamic)_scale|metrics|rngs?|\w*(state|time)_index|sample_weights?|learning_rate|lr"
)
_COPY = _words(r"ema|target|teacher|avg|averaged?|swa|polyak|slow|old|ref|reference")
_TREE = re.compile(r"(?i).*?(params?|parameters|weights|variables|model)(?![a-z0-9])")
_LAYER_PART = _words(r"gamma|beta|scale|embeddings?|embedder")
_LAST_PART = re.compile(r"(\.\w+|\[[^\[\]]*\])(\.value|\.raw_value)?$")
_QUANTISED_BITS = 8


def find_parameters(program: Program, flow: Flow) -> dict[int, int]:
    """By the id of each array of parameters, how many it holds for one replica of the model."""
    names = {key: argument.name for key, argument in program.arguments.items()}
    arrays = [tensor for tensor in program.body.inputs if _could_be_weights(tensor)]
    arrays = [tensor for tensor in arrays if not _is_state(program, tensor)]
    stated = {key for key, argument in program.arguments.items() if argument.held_as == "parameter"}
    used = _read_by_model(program, flow)
    trained = used & _updated(program, flow)
    named = {tensor.id for tensor in arrays if tensor.id in names and not may_be_data(tensor, program)} & used
    closed_over = {tensor.id for tensor in arrays if tensor.id not in names} & used
    chosen = {tensor.id for tensor in arrays} & (stated | trained | named) or closed_over
    if not chosen and flow.after_gradients:
        chosen = _with_gradients(program, flow, [tensor for tensor in arrays if tensor.id in used], names)
    constants = [tensor for tensor in program.constants if _is_float(tensor) and tensor.id in used]
    if not chosen and _frozen(flow, constants, names, chosen):
        # A script's jit closes over its model.
        arrays, chosen = arrays + constants, {tensor.id for tensor in constants}
    chosen |= _frozen(flow, [tensor for tensor in arrays if tensor.id in used - chosen], names, chosen)
    trees = {match[0] for key in chosen if (match := _TREE.match(names.get(key, "")))}
    layers = {_layer(names[key]) for key in chosen if key in names} - {""}
    for tensor in arrays:
        name, tree = names.get(tensor.id, ""), _TREE.match(names.get(tensor.id, ""))
        is_beside = tensor.id in used and (_layer(name) in layers or bool(_LAYER_PART.search(name) and tensor.shape))
        if chosen and _is_float(tensor) and (is_beside or (tree and tree[0] in trees and not flow.after_gradients)):
            chosen.add(tensor.id)
    sure = stated | trained
    found = [t for t in arrays if t.id in chosen and (t.id in sure or not _is_statistic(t, flow))]
    replicas = _replicas(flow)
    return {tensor.id: tensor.size // replicas.get(tensor.id, 1) for tensor in _without_copies(found, names)}


def may_be_data(tensor: Tensor, program: Program) -> bool:
    """For an argument. A name of weights can mislead, as in `a @ b`, `b["image"]` and `batch.weights`."""
    argument = program.arguments[tensor.id]
    if argument.held_as or STATE.search(argument.name):
        return False
    is_no_bias = argument.name.startswith(("b[", "b.")) or (argument.name == "b" and len(tensor.shape) > 1)
    return not argument.is_weight or is_no_bias or bool(BATCH.match(argument.name) and not _TREE.match(argument.name))


def _is_float(tensor: Tensor) -> bool:
    return tensor.dtype.startswith(("f", "bf", "c"))


def _could_be_weights(tensor: Tensor) -> bool:
    return _is_float(tensor) or (tensor.dtype[0] in "iu" and tensor.bits <= _QUANTISED_BITS and len(tensor.shape) > 1)


def _is_state(program: Program, tensor: Tensor) -> bool:
    argument = program.arguments.get(tensor.id)
    return bool(argument and (argument.held_as == "state" or STATE.search(argument.name)))


def _is_batch_name(name: str) -> bool:
    last = _LAST_PART.search(name)
    return bool(BATCH.match(name) or (last and BATCH.fullmatch(last[1].strip(".[]'\""))))


def _layer(name: str) -> str:
    """What holds the array, unless that is a whole argument, which may hold anything."""
    parent = _LAST_PART.sub("", name)
    return parent if parent != name and _LAST_PART.search(parent) else ""


def _read_by_model(program: Program, flow: Flow) -> set[int]:
    """An optimizer's state, an average of the weights and a running mean all come into play after the gradients."""
    if not flow.after_gradients:
        return flow.sources(tensor.id for tensor in program.body.outputs) & flow.readers.keys()
    ends = [t for edge in flow.edges if is_backward(edge.op) and not edge.is_link for t in edge.inputs]
    # The last bias under a linear loss reaches the loss, but no gradient.
    ends += [t for edge in flow.edges if "jvp(" in edge.op.module for t in edge.outputs if not t.shape]
    return flow.sources(tensor.id for tensor in ends if tensor.id not in flow.after_gradients)


def _updated(program: Program, flow: Flow) -> set[int]:
    """The arrays to which the call applies gradients, and returns."""

    def is_earlier_version(edge: Edge, tensor: Tensor) -> bool:
        if edge.is_link:
            return True
        is_update = not is_backward(edge.op) and "jvp(" not in edge.op.module
        is_like = tensor.size == edge.outputs[0].size and (edge.keeps_values or kind_of(edge.op) == "elementwise")
        return is_update and is_like

    return flow.sources((t.id for t in program.body.outputs if t.id in flow.after_gradients), is_earlier_version)


def _with_gradients(program: Program, flow: Flow, arrays: list[Tensor], names: dict[int, str]) -> set[int]:
    """For a call that returns bare gradients, the arguments of their shapes."""
    gradients = Counter(tensor.shape for tensor in program.body.outputs if tensor.id in flow.after_gradients)
    chosen = set()
    for tensor in arrays:
        if gradients[tensor.shape] and tensor.shape and not _is_batch_name(names.get(tensor.id, "")):
            gradients[tensor.shape] -= 1
            chosen.add(tensor.id)
    return chosen


def _frozen(flow: Flow, arrays: list[Tensor], names: dict[int, str], known: set[int]) -> set[int]:
    """Weights that nothing names or trains: the right operands of layers that work on a batch."""
    layers = [edge.op.inputs[:2] for edge in flow.edges if _is_layer(edge.op)]
    weights = flow.derived(known) - flow.derived(key for key in names if key not in known)
    batches = {key for key, name in names.items() if key not in known and _is_batch_name(name)}
    activations = flow.derived(known | batches | {left.id for left, right in layers if right.id in weights})

    def is_weight(edge: Edge, tensor: Tensor) -> bool:
        return edge.keeps_values or (edge.op.primitive == "mul" and tensor.size == edge.outputs[0].size)

    # In `w @ x` it is the batch that stands on the right.
    on_batch = (right.id for left, right in layers if left.id in activations and left.id not in weights)
    operands = flow.sources((key for key in on_batch if key not in activations), is_weight)
    return {tensor.id for tensor in arrays if tensor.id in operands and len(tensor.shape) > 1}


def _is_layer(op: Op) -> bool:
    if kind_of(op) != "matmul" or is_backward(op):
        return False
    return has_trait(op, "convolution") or not op.params["dimension_numbers"][1][0]


def _is_statistic(tensor: Tensor, flow: Flow) -> bool:
    """A norm subtracts its running mean, and takes the root of its running variance."""
    pending = [tensor] if tensor.shape and tensor.size == max(tensor.shape) else []
    while pending:
        tensor = pending.pop()
        for edge in flow.readers.get(tensor.id, ()):
            name = edge.op.primitive
            if name in ("rsqrt", "sqrt") or (name == "sub" and edge.inputs[1] == tensor and edge.inputs[0].shape):
                return True
            if edge.keeps_values or (name == "add" and not all(each.shape for each in edge.inputs)):
                pending += edge.outputs
    return False


def _without_copies(arrays: list[Tensor], names: dict[int, str]) -> Iterator[Tensor]:
    """A teacher or a target network runs too, but it is the same model again."""

    def likeness(tensor: Tensor) -> tuple[tuple[int, ...], str]:
        last = _LAST_PART.search(names.get(tensor.id, ""))
        return tensor.shape, last[1] if last else ""

    def may_be_copy(tensor: Tensor) -> bool:
        name = names.get(tensor.id, "")
        # Inside a model's tree, `target` names a layer.
        outer = tree[0] if (tree := _TREE.match(name)) else name
        return bool(_COPY.search(outer) or _COPY.search(re.split(r"[.\[]", name)[0]))

    originals = {likeness(tensor) for tensor in arrays if not may_be_copy(tensor)}
    return (tensor for tensor in arrays if not (may_be_copy(tensor) and likeness(tensor) in originals))


def _replicas(flow: Flow) -> dict[int, int]:
    """`pmap` takes a stack of copies, one for each device. The stages of a pipeline, or experts, pass data on."""
    counts: dict[int, int] = {}
    maps = {id(edge.op): edge.op for edge in flow.edges if edge.op.primitive == "shard_map"}
    for op in maps.values():
        (body,) = op.bodies
        if any(primitive_of(each).collective in ("collective-permute", "all-to-all") for each in every_op(body)):
            continue
        stacks = []
        for outer, inner in passed_to(op, body):
            readers = flow.readers.get(inner.id, ())
            is_stack = outer.size == inner.size * ways(op) and inner.shape[:1] == (1,) and outer.shape[0] == ways(op)
            if is_stack and all(edge.op.primitive == "squeeze" for edge in readers):
                stacks.append(outer.id)
        if stacks:
            counts |= dict.fromkeys(flow.sources(stacks, lambda edge, _: kind_of(edge.op) == "marker"), ways(op))
    return counts
