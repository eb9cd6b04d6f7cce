"""The loaders of PyTorch, tf.data and Grain, and batches that NumPy splits."""

from tpulint.static.flow.iteration import call_in_loop
from tpulint.static.flow.loaders import loader_fault
from tpulint.static.flow.loops import Cause, Loop
from tpulint.static.flow.values import UNKNOWN, Data, Value, as_data, element_of, mapped
from tpulint.static.flow.walk import Call, Walk

_KEEP_BATCHES = ("prefetch", "shuffle", "cache", "as_numpy_iterator", "to_iter_dataset", "repeat")


def _is_off(call: Call, position: int | None, keyword: str) -> bool:
    flag = call.get(position, keyword)
    return not call.unpacked if flag is None else as_data(flag).known and not as_data(flag).constant


def _batches(walk: Walk, call: Call, batch: Value, sizes: tuple[int, int] | None = None) -> Data:
    cause = Cause("ragged", walk.place(call.node), frozenset(), 0, sizes)
    short = mapped(batch, lambda data: data if data.varies or data.items else data._replace(varies=cause, length=None))
    return Data("list", element=short, role="dataset")


def in_worker(walk: Walk, call: Call, function: Value, argument: Data) -> Value:
    """Calls a function as a loader library does: over and over, in a process that should not touch the device."""
    loop = Loop(walk.place(call.node), is_worker=True)
    result = call_in_loop(walk, loop, function, lambda: argument._replace(loops=frozenset([loop])))
    if fault := loader_fault([result], in_worker=True):
        walk.results.faults.append(fault)
    return mapped(result, lambda data: data._replace(prepared=None))


def torch_loader(walk: Walk, call: Call) -> Data:
    collate = call.get(None, "collate_fn")
    batch = in_worker(walk, call, collate, Data("list")) if collate else UNKNOWN
    size = call.get(1, "batch_size")
    rows, width = call.data(0, "dataset").length, as_data(size).integer
    sizes = (rows.constant, width) if rows and rows.constant and width else None
    even = sizes is not None and (sizes[0] % sizes[1] == 0 or sizes[0] < sizes[1])
    if size is None or width == 1 or even or not _is_off(call, None, "drop_last"):
        return Data("list", element=batch, role="dataset")
    return _batches(walk, call, batch, sizes)


def dataset_method(walk: Walk, owner: Data, name: str, call: Call) -> Value | None:
    """None if this is no method of a dataset."""
    if owner.role == "endless" and name in (*_KEEP_BATCHES, "map", "batch"):
        return owner
    if name == "repeat" and not owner.kind and not call.values:
        return Data(role="endless")
    if name == "batch" and not owner.kind and call.values and _is_off(call, 1, "drop_remainder"):
        return _batches(walk, call, UNKNOWN)
    return owner if owner.role == "dataset" and name in _KEEP_BATCHES else None


def split_unevenly(walk: Walk, call: Call) -> Data:
    """`array_split`, whose pieces differ by a row unless their number divides the length."""
    array, count = call.data(0), call.data(1)
    piece = Data(array.kind if array.kind != "list" else "numpy", loops=as_data(element_of(array)).loops)
    rows = array.length and array.length.constant
    if count.kind != "number" or (rows and count.integer and rows % count.integer == 0):
        return Data("list", element=piece)
    return _batches(walk, call, piece, (rows, rows // count.integer + 1) if rows and count.integer else None)
