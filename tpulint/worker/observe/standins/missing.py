"""The stand-in itself. It takes whatever the script does to it, and remembers."""

import abc
import dataclasses
import inspect
import operator
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, ClassVar, Protocol

import jax

from tpulint.worker.observe.standins import answers, call_site
from tpulint.worker.observe.standins.answers import NO_ANSWER
from tpulint.worker.observe.standins.graph import Node, Op, Symbol, here, lineage, scopes_here, symbols_in, user_frames
from tpulint.worker.observe.standins.ledger import COUNT, LEDGER, Unknowable
from tpulint.worker.observe.standins.left_out import has_tracer, how_to_supply, metric_from
from tpulint.worker.observe.standins.tensor import Spec, Tensor

CONFIG_SYSTEMS = frozenset(
    {"absl", "ml_collections", "hydra", "omegaconf", "gin", "fiddle", "yaml", "ruamel", "toml", "pydantic", "dacite"}
    | {"tyro", "fire", "click", "typer", "draccus", "simple_parsing", "jsonargparse", "docopt", "pyrallis", "sacred"}
)
"""They may be imported, but with a stand-in for their work every size would be a guess."""
_PROBES = frozenset(
    {"aval", "_fields", "_asdict", "_repr_html_", "_ipython_canary_method_should_not_exist_", "_is_protocol"}
    | {"_is_coroutine", "_is_coroutine_marker", "_partialmethod", "_field_type", "_name", "_numeric_type"}
)
"""By these, libraries ask what kind of thing a value is."""
_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "xor", "matmul")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_BATCHES_IN_EPOCH = 12
_ENDLESS_EPOCHS = 50
_MOST_ELEMENTS = 8191
"""An epoch whose elements reach no step, since they are listed or packed, ends here."""


class Resolver(Protocol):
    """What a stand-in asks when it can be put off no longer."""

    def value(self, node: Node) -> Any: ...
    def has_batch(self, node: Node) -> bool: ...
    def parts(self, node: Node) -> list[Any] | None: ...


class Missing(Symbol):
    resolver: ClassVar[Resolver]
    __array_priority__ = 1000

    def __init__(self, node: Node) -> None:
        vars(self)["_node"] = node
        LEDGER.start()

    def __getattr__(self, name: str) -> Any:
        node = self._node
        if name in ("__version__", "__name__", "__qualname__", "__all__"):
            return {"__version__": "999.0.0", "__all__": []}.get(name, node.name)
        if name in node.members:
            return node.members[name]
        if name.startswith("__") or name in _PROBES:
            raise AttributeError(name)
        if not node.is_data and (given := answers.setting(node, name)) is not NO_ANSWER:
            return _config(node, given) if name == "config" else given
        if node.is_name and name.endswith(("Error", "Exception", "Warning")):
            return node.members.setdefault(name, type(name, (Warning if "Warning" in name else Exception,), {}))
        if name in ("shape", "ndim") and not node.is_name and not self.resolver.has_batch(node):
            # The other axes of a whole dataset are those of any of its rows.
            rows = _after(node, "item", "", (slice(0, COUNT),), scopes=scopes_here())
            return Missing(_after(rows, "attribute", name))
        if name in ("element_spec", "output_signature"):
            return put_off(jax.tree.map, (Spec.of, _element(node)), {})
        result = _answered(_after(node, "attribute", name), sys._getframe(1))
        # A name is the same object each time, as in `split is tfds.Split.TRAIN`.
        return node.members.setdefault(name, result) if node.is_name and isinstance(result, Missing) else result

    def __setattr__(self, name: str, value: Any) -> None:
        self._node.members[name] = value

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(key) in (str, int):
            self._node.members[key] = value

    def __getitem__(self, key: Any) -> Any:
        node = self._node
        if type(key) in (str, int) and key in node.members:
            return node.members[key]
        if node.is_name and not isinstance(key, str):
            return self
        if node.name == "shape" and type(key) is int and not key and node.parent and not node.is_data:
            rows = node.parent
            return answers.count(rows.parent) if rows.parent and _is_everything(rows) else len(Missing(rows))
        item = _after(node, "item", key if type(key) is str else "", (key,))
        if type(key) is not str and not node.is_data:
            item.scopes = scopes_here()
        return _answered(item, sys._getframe(1))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        node, frame = self._node, sys._getframe(1)
        if node.is_name and node.origin.name in CONFIG_SYSTEMS and "logging" not in str(node):
            raise Unknowable(f"the script reads its config with {node}, which is not here", how_to_supply(node))
        if node.name == "dataclass":
            return dataclasses.dataclass(*args, kw_only=True)
        if len(args) == 1 and _is_definition(args[0]) and call_site.is_decorating(frame):
            return args[0]
        if node.is_data and node.parent and node.name in ("get", "pop", "items", "keys", "values"):
            return _of_dict(node.parent, node.name, args)
        if node.parent and node.name in ("keys", "items", "values"):
            # `**stand_in` asks for the keys too, and no function would take a made-up one.
            keys = [*node.parent.members] or ["stand_in"] * call_site.calls(frame, node.name)
            return getattr({key: Missing(node.parent)[key] for key in keys}, node.name)()
        call = _after(node, "call", node.name, args, kwargs)
        if LEDGER.calls is not None:
            LEDGER.calls.append(call)
        if has_tracer((args, kwargs)):
            return metric_from(call)
        if (result := answers.result_of(call)) is not NO_ANSWER:
            return result
        if not node.is_data:
            call.scopes = scopes_here()
            if "config" in kwargs:
                LEDGER.given[node.origin.name, "config"] = kwargs["config"]
        return _answered(call, frame)

    def __iter__(self) -> Iterator[Any]:
        node = self._node
        if count := call_site.unpacked_into(sys._getframe(1)):
            return (Missing(_after(node, "item", "", (n,), length=count)) for n in range(count))
        if (inner := answers.passed_through(node)) is not None:
            return iter(inner)
        if node.is_data or node.name == "shape":
            parts = self.resolver.parts(node)
            return iter([Spread(node)] if parts is None else [Missing(_after(node, "item", "", (n,))) for n in parts])
        return iter(()) if node.is_name else Epoch(node)

    def __next__(self) -> "Missing":
        return _element(self._node)

    def __len__(self) -> int:
        node = self._node
        if node.name == "shape" or (self.resolver.has_batch(node) and not _is_split(node)):
            return len(self.resolver.value(node))
        return answers.length(node)

    def __bool__(self) -> bool:
        goes_on = call_site.answer_that_goes_on(sys._getframe(1))
        if goes_on is None and self._node.is_data and any(each.name == "shape" for each in _near(self._node)):
            return bool(self.resolver.value(self._node))
        return answers.truth(self._node) if goes_on is None else goes_on

    def __contains__(self, key: Any) -> bool:
        goes_on = call_site.membership_that_goes_on(sys._getframe(1))
        if goes_on is None and self._node.is_data:
            return key in self._node.members or key in (self.resolver.parts(self._node) or ())
        return bool(goes_on)

    def __index__(self) -> int:
        return int(self.resolver.value(self._node))

    def __float__(self) -> float:
        return 1.0

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self.resolver.value(self._node).__array__(dtype)

    def __array_ufunc__(self, function: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return put_off(getattr(function, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return put_off(function, args, kwargs)

    def __or__(self, other: Any) -> Any:
        return Any if self._node.is_name else put_off(operator.or_, (self, other), {})

    __ror__ = __or__

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type, ...]:
        return (_base_class(self),)

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, Symbol | Tensor)

    def __subclasscheck__(self, kind: Any) -> bool:
        return False

    def __enter__(self) -> "Missing":
        return self

    def __exit__(self, *_: object) -> None:
        pass

    __delitem__ = __delattr__ = __exit__

    def __deepcopy__(self, memo: object = None) -> "Missing":
        return self

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)

    def __fspath__(self) -> str:
        return tempfile.gettempdir()

    def __hash__(self) -> int:
        return id(self)

    def __str__(self) -> str:
        return "stand-in"

    def __format__(self, spec: str) -> str:
        return str(self)

    def __repr__(self) -> str:
        return f"<stand-in for {self._node}>"


class Spread(Missing):
    """All the items of a value whose length is not known yet, as in `x.reshape(8, -1, *x.shape[1:])`."""


class Epoch:
    """One pass over a missing loader. It ends, so that what follows it is seen, unless the script takes `next`."""

    def __init__(self, loader: Node) -> None:
        self._loader, self._count, self._fed = loader, 0, loader.steps_fed
        # A script that repeats its data, or reads it from a thread's queue, waits for as many batches as it wants.
        is_endless = _repeats(loader) or threading.current_thread() is not threading.main_thread()
        self._batches = _BATCHES_IN_EPOCH * (_ENDLESS_EPOCHS if is_endless else 1)

    def __iter__(self) -> "Epoch":
        return self

    def __next__(self) -> Missing:
        self._count += 1
        fed = self._loader.steps_fed - self._fed
        is_over = fed >= self._batches or (not fed and self._count > _MOST_ELEMENTS)
        if is_over and not any(call_site.calls(frame, "next") for frame in user_frames()):
            LEDGER.has_run_out = True
            raise StopIteration
        return _element(self._loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(Missing(self._loader), name)


def _repeats(loader: Node) -> bool:
    for call in reversed([each for each in lineage(loader) if each.op == "call"]):
        if call.name in ("repeat", "take"):
            return call.name == "repeat" and not any(answers.arguments_of(call))
        if "num_epochs" in call.kwargs:
            return call.kwargs["num_epochs"] is None
    return False


def is_whole_epoch(elements: int) -> bool:
    return elements >= _MOST_ELEMENTS


def package(name: str, distribution: str) -> Missing:
    """`distribution` is the package to install for it."""
    first, *rest = name.split(".")
    node = Node("package", first, args=(distribution,))
    for part in rest:
        node = Node("attribute", part, node)
    return Missing(node)


def contents_of(path: object) -> Missing:
    LEDGER.note(name := os.fspath(path) if isinstance(path, str | os.PathLike) else str(path))
    return Missing(Node("file", name, place=here(), scopes=scopes_here()))


def put_off(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A real function's result, to be computed once the stand-ins among its arguments are settled."""
    node = Node("apply", getattr(function, "__name__", ""), None, args, kwargs, function, here())
    node.is_data = any(each.is_data for each in node.operands)
    return Missing.resolver.value(node) if has_tracer((args, kwargs)) else Missing(node)


def _after(parent: Node, op: Op, name: str, args: tuple[Any, ...] = (), kwargs: Any = None, **more: Any) -> Node:
    return Node(op, name, parent, args, kwargs or {}, place=here(), is_data=parent.is_data, **more)


def _element(loader: Node) -> Missing:
    return Missing(Node("element", "a batch", loader, place=here(), is_data=True))


def _answered(node: Node, frame: FrameType) -> Any:
    answer = NO_ANSWER if node.is_data or call_site.is_used_further(frame) else answers.value_of(node)
    return Missing(node) if answer is NO_ANSWER else answer


def _is_definition(value: Any) -> bool:
    return callable(value) or isinstance(value, property | staticmethod | classmethod) or inspect.isclass(value)


def _is_split(node: Node) -> bool:
    """Whether it is a part of a dataset, as `x[:n]` is, whose length is as unknown as the whole's."""
    return node.op == "item" and not node.is_data and (isinstance(node.args[0], str) or any(symbols_in(node.args)))


def _is_everything(rows: Node) -> bool:
    return rows.op == "item" and isinstance(rows.args[0], slice) and rows.args[0].stop is COUNT


def _near(node: Node) -> list[Node]:
    return [each for operand in (node, *node.operands) for each in (operand, operand.parent) if each]


def _of_dict(batch: Node, method: str, args: tuple[Any, ...]) -> Any:
    if method in ("get", "pop"):
        return Missing(batch)[args[0]]
    keys = dict.fromkeys([*(Missing.resolver.parts(_after(batch, "attribute", "keys")) or ()), *batch.members])
    return getattr({key: Missing(batch)[key] for key in keys}, method)()


def _config(owner: Node, given: Any) -> Missing:
    node = _after(owner, "call", "config")
    node.members.update(answers.fields_of(given))
    return Missing(node)


class _Inheriting(abc.ABCMeta):
    _named: Missing

    def __getattr__(cls, name: str) -> Any:
        # Not for a library that only asks whether the class has it.
        if name.startswith("_") or not call_site.is_used_further(sys._getframe(1)):
            raise AttributeError(name)
        return getattr(cls._named, name)


def _base_class(named: Missing) -> type:
    """Whatever a subclass does not define goes to a stand-in that was given the constructor's arguments."""

    def initialise(self: Any, /, *args: Any, **kwargs: Any) -> None:
        vars(self)["_stand_in"] = named(*args, **kwargs)

    def inherited(self: Any, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(vars(self).get("_stand_in", named), name)

    members: dict[str, Any] = {
        "__init__": initialise,
        "__getattr__": inherited,
        "__init_subclass__": classmethod(lambda cls, **options: None),
        "__class_getitem__": classmethod(lambda cls, item: cls),
    }
    if "loader" in named._node.name.lower():
        members |= {"__iter__": lambda self: iter(self._stand_in), "__len__": lambda self: len(self._stand_in)}
    return _Inheriting(named._node.name, (), members | {"_named": named})


def _define_operators() -> None:
    def putting_off(function: Callable[..., Any], order: int = 1) -> Callable[..., Any]:
        return lambda *operands: put_off(function, operands[::order], {})

    for name in (*_BINARY, *_COMPARISONS, "neg", "abs", "invert"):
        function = getattr(operator, f"__{name}__")
        setattr(Missing, f"__{name}__", putting_off(function))
        if name in _BINARY:
            setattr(Missing, f"__r{name}__", putting_off(function, -1))


_define_operators()
