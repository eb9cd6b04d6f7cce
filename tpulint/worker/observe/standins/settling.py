"""Puts arrays in the place of stand-ins when a call needs them, and says what their shapes rest on."""

import contextlib
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np

from tpulint.protocol.notation import ArraySpec
from tpulint.worker.observe.standins import named_sizes, options
from tpulint.worker.observe.standins.declared import arrays_of, declared_batch, with_declared
from tpulint.worker.observe.standins.evidence import adds_one_to_length, gather, leading_axes, multiplies_with
from tpulint.worker.observe.standins.graph import Node, Symbol, here, lineage
from tpulint.worker.observe.standins.ledger import LEDGER, Size, Unknowable
from tpulint.worker.observe.standins.left_out import how_to_supply
from tpulint.worker.observe.standins.missing import Missing, is_whole_epoch, put_off
from tpulint.worker.observe.standins.options import Dummy, Evidence, Option
from tpulint.worker.observe.standins.pipeline import read_pipeline
from tpulint.worker.observe.standins.replay import Replay, inputs_of, is_batch
from tpulint.worker.observe.standins.search import Choice, Search
from tpulint.worker.observe.standins.sources import UNKNOWN, Source
from tpulint.worker.observe.standins.tensor import Wanted
from tpulint.worker.runtime.failures import reason_of

_MOST_HELPER_ARGUMENTS = 3
_METADATA = ("shape", "ndim", "size")
_FAILED, _MOST_FAILED_CALLS = "the result of a call that failed", 1000
_ABOUT_SHAPES = re.compile(r"(?i)shape|dimension|rank|ax[ie]s|size|broadcast|unpack|ind[ei]|integer|ndim|\[\d|key")


class Notes(NamedTuple):
    found: tuple[str, ...] = ()
    guessed: tuple[str, ...] = ()
    assumed: tuple[str, ...] = ()


class _State(threading.local):
    is_rehearsal = False
    """What is dispatched is not the script's doing."""
    jaxpr: Any = None
    """The last that a rehearsal dispatched."""
    sources: Sequence[Source] = ()
    """Those that feed the call under way."""


class _Call(NamedTuple):
    function: Callable[..., Any]
    arguments: Any
    """Anything with stand-ins in it, for `function` to take."""
    batches: dict[Node, Source]

    @property
    def sources(self) -> Counter[Source]:
        """Each with how many of its batches the call takes."""
        return Counter(self.batches.values())


class Settler:
    def __init__(self, stop: Callable[[Exception], NoReturn], go_past: Callable[[Exception], None]) -> None:
        self.state, self._stop, self._go_past = _State(), stop, go_past
        self._failing: Counter[object] = Counter()
        self.dummies: list[Dummy] = []
        self._sources: dict[object, Source] = {}
        self._by_loader: dict[Node, Source] = {}
        self._proved: set[object] = set()
        self._as_arguments: set[object] = set()
        """The calls for which `--data` gives what they take, and not what the loader yields."""
        self._unseen: set[Source] = set()
        """Those whose arrays were handed out, and may reach a step by a way that cannot be followed."""
        self.used_declared = self._has_fed = False

    @property
    def has_sources(self) -> bool:
        return bool(self._sources)

    @contextlib.contextmanager
    def rehearsing(self) -> Iterator[None]:
        before, self.state.is_rehearsal = self.state.is_rehearsal, True
        try:
            with jax.transfer_guard("allow"):
                yield
        finally:
            self.state.is_rehearsal = before

    def call(self, function: Callable[..., Any], arguments: Any, *, is_final: bool = True) -> Any:
        """`function(arguments)`, with arrays in the place of the stand-ins for data.

        Unless it `is_final`, the function hands them on to a step.
        """
        symbols = [leaf for leaf in jax.tree.leaves(arguments) if isinstance(leaf, Symbol)]
        inputs = dict.fromkeys(node for symbol in symbols for node in inputs_of(symbol._node))
        batches = list(filter(is_batch, inputs))
        if not batches:
            return self._without_batch(function, arguments, list(inputs))
        call = _Call(function, arguments, {node: self._source(node) for node in batches})
        sources = list(call.sources)
        key = here(), *sources
        for loader in {node.parent for node in batches if node.parent}:
            loader.steps_fed += 1
        if key in self._failing:
            return self._in_place_of_result(key, inputs)
        if key not in self._proved:
            if error := self._settle(call, key):
                if self._failing:
                    raise error
                # An evaluation that fails before the first step should not hide that step.
                self._error = error
                self._go_past(error)
                return self._in_place_of_result(key, inputs)
            if any(each.is_open and not each.declared for each in sources) and key not in self._as_arguments:
                # It did not look into the batch, so it is one more thing that is done on the way to the step.
                is_helper = len(jax.tree.leaves(arguments)) <= _MOST_HELPER_ARGUMENTS
                if is_helper:
                    return put_off(function, (arguments,), {})
            self._proved.add(key)
        self.state.sources, self._has_fed = sources, True
        self._unseen = self._unseen.difference(sources) if is_final else self._unseen.union(sources)
        try:
            with self.rehearsing():
                concrete = self._arguments(call, key, None)
            return function(concrete)
        except Wanted:
            self._proved.remove(key)
            return self.call(function, arguments)
        finally:
            self.state.sources = ()

    def _without_batch(self, function: Callable[..., Any], arguments: Any, others: list[Node]) -> Any:
        """A stand-in that is no batch may be a static argument. Otherwise it is weights, or all of the data at once."""
        try:
            return function(arguments)
        except Exception as error:
            if not others or isinstance(error, Unknowable) or not re.search("stand-in|Missing", str(error)):
                raise
        advice = how_to_supply(others[0])
        if LEDGER.data.batch:
            with contextlib.suppress(ValueError):
                arguments, self.used_declared = with_declared(arguments), True
                return function(arguments)
        elif others[0].op != "attribute":
            advice += '; or, if it is the batch, give its shapes as in --data "(f32[?, ?], i32[?])"'
        raise Unknowable(f"the call takes {others[0]}, which is not here", advice)

    def _in_place_of_result(self, key: object, inputs: Iterable[Node]) -> Missing:
        self._failing[key] += 1
        if self._failing[key] > _MOST_FAILED_CALLS or any(node.name == _FAILED for node in inputs):
            self._stop(self._error)
        return Missing(Node("file", _FAILED))

    def value(self, node: Node) -> Any:
        """For code that needs a real value where no step is in sight."""
        inputs = list(inputs_of(node))
        if other := next((each for each in inputs if not is_batch(each)), None):
            raise Unknowable(f"the script needs the value of {other}, which is not here", how_to_supply(other))
        call = _Call(_as_it_is, Missing(node), {each: self._source(each) for each in inputs})
        key = here(), *call.batches.values()
        if key not in self._proved:
            if (answer := self._whatever_the_shapes(call, key)) is not None:
                return answer
            if error := self._settle(call, key):
                raise error
            self._proved.add(key)
        self._unseen.update(call.batches.values())
        with self.rehearsing():
            value = self._arguments(call, key, None)
        if (
            not self._has_fed
            and isinstance(value, int | np.generic | np.ndarray)
            and not np.ndim(value)
            and not any(each.name in _METADATA for each in lineage(node))
        ):
            # It is read from zeros, and may go on to size the model.
            LEDGER.sizes[node.where] = Size("a number", int(value), f"the made-up data at {node.where}", is_guess=True)
        return value

    def _whatever_the_shapes(self, call: _Call, key: object) -> int | None:
        """For a question such as `len(batch["x"])`, which need not decide the other axes before the step can."""
        counts, answers = call.sources, []
        if LEDGER.data.batch or any(source.chosen for source in counts):
            return None

        def ask(_: Choice) -> None:
            for size in (2, 3):
                option = Option((size,) * size, "float32", "")
                answers.append(self._arguments(call, key, {(s, p): option for s in counts for p in s.arrays()}))
            if any(source.is_open for source in counts):
                raise TypeError("an array is needed")

        with self.rehearsing():
            search = Search(self._evidence(call), ask)
            if not search.structure() or any(source.leading_source == UNKNOWN for source in counts):
                return None
        return answers[-1] if isinstance(answers[-1], int) and answers[-1] == answers[-2] else None

    @staticmethod
    def has_batch(node: Node) -> bool:
        return any(map(is_batch, inputs_of(node)))

    def parts(self, node: Node) -> list[Any] | None:
        """The keys or indices of a batch. None if it is some other sequence, whose length can wait."""
        batch = node.parent if node.name == "keys" and node.parent else node
        inputs = [each for each in inputs_of(batch) if is_batch(each)]
        if len(inputs) != 1 or any(each.name == "shape" for each in lineage(node) if each.is_data or each is node):
            return None
        source, declared = self._source(inputs[0]), LEDGER.data.batch
        if isinstance(declared, dict | tuple) and not isinstance(declared, ArraySpec):
            return list(declared if isinstance(declared, dict) else range(len(declared)))
        if isinstance(length := source.parts.get(()), int):
            return list(range(length))
        keys = source.likely_keys()
        if node.name == "keys" and not keys:
            self._give_up([source], "the script goes through the keys of a batch, and nothing names them", {})
        return keys or [0, 1]

    def _source(self, batch: Node) -> Source:
        loader = batch.parent if batch.op in ("element", "item") and batch.parent else batch
        if loader not in self._by_loader:
            # A loader that is built anew for each epoch is the same source.
            key = tuple((n.name, n.place, *(s.place for s in n.scopes), *_sizes_given(n)) for n in lineage(loader))
            if key not in self._sources:
                with self.rehearsing():
                    self._sources[key] = Source(loader, read_pipeline(loader))
            self._by_loader[loader] = self._sources[key]
        return self._by_loader[loader]

    def _arguments(self, call: _Call, key: object, choice: Choice | None) -> Any:
        if key in self._as_arguments:
            return with_declared(call.arguments)
        counts = call.sources

        def made_up(node: Node) -> Any:
            if (source := call.batches.get(node)) is None:
                return None
            leading = leading_axes(node, source)
            if source.declared and choice is None:
                is_whole = node.op in ("element", "call") and counts[source] == 1
                return declared_batch(source.declared, None if is_whole else leading)
            chosen = source.chosen if choice is None else {p: o for (s, p), o in choice.items() if s is source}
            return source.batch(leading, chosen)

        return Replay(made_up)(call.arguments)

    def _rehearse(self, call: _Call, key: object, choice: Choice | None) -> None:
        with self.rehearsing():
            call.function(self._arguments(call, key, choice))

    def _settle(self, call: _Call, key: object) -> Exception | None:
        """Gives the call's error, if it has one that is no fault of the batch."""
        counts = call.sources
        if LEDGER.data.batch and self._takes_declared(call, key, list(counts)):
            return None
        evidence = self._evidence(call)
        search = Search(evidence, lambda choice: self._rehearse(call, key, choice))
        choice = search.run()
        if choice is None:
            # The first is of the likeliest shapes.
            tried, error = search.errors[0] if search.errors and not search.open_ended else ({}, None)
            if error and not _ABOUT_SHAPES.search(reason_of(error)):
                return error
            why = f"with the likeliest shapes the call fails: {reason_of(error)}" if error else "nothing tells its size"
            self._give_up(list(counts), why, search.open_ended or tried)
        if any(is_whole_epoch(count) for count in counts.values()) and call.function is not _as_it_is:
            self._give_up(list(counts), "the call takes all of the data at once", choice)
        if any(source.leading_source == UNKNOWN for source in counts) and call.function is not _as_it_is:
            self._give_up(list(counts), "nothing tells how many examples it has", choice)
        for (source, path), option in self._allowing_for_targets(choice, call, key).items():
            # With no model to refuse it, a size that is only in the config may be some other array's.
            is_doubtful = call.function is _as_it_is and bool(option.length and option.length.rank > 1)
            source.chosen[path] = option._replace(is_guess=option.is_guess or is_doubtful)
        return None

    def _takes_declared(self, call: _Call, key: object, sources: list[Source]) -> bool:
        """Tries `--data` as what the loaders yield, and then as what the call takes."""
        spec, errors = LEDGER.data.batch, []
        arrays = arrays_of(spec)
        # A call may take fewer arrays than the batch has, as `init` takes the inputs and not the labels.
        readings = (
            [([spec], False)] * (len(sources) == 1)
            + [(arrays, False)]
            + [([], True)] * (call.function is not _as_it_is)
        )
        for parts, as_arguments in readings:
            for source, part in zip(sources, parts):
                source.declared = part
            self._as_arguments |= {key} if as_arguments else set()
            try:
                self._rehearse(call, key, None)
            except Unknowable:
                raise
            except (Exception, Wanted) as error:
                errors.append(error if isinstance(error, Exception) else KeyError(error.key))
                self._as_arguments.discard(key)
            else:
                self.used_declared = True
                return True
        for source in sources:
            source.declared = None
        if not self.used_declared:
            advice = "correct --data: it gives one batch, as the loader yields it or as the step takes it"
            problem = Unknowable(f"the batch of --data does not fit: {reason_of(errors[0])}", advice)
            self._stop(problem.with_traceback(errors[0].__traceback__))
        return False

    def _evidence(self, call: _Call) -> dict[Source, Evidence]:
        earlier = {path: option for each in self._sources.values() for path, option in each.chosen.items()}
        by_source = {source: [node for node, each in call.batches.items() if each is source] for source in call.sources}
        return {source: gather(source, batches, self.dummies, earlier) for source, batches in by_source.items()}

    def _allowing_for_targets(self, choice: Choice, call: _Call, key: object) -> Choice:
        """A step that drops one token for the targets may be given one more than the config's length."""
        named = next((each.length for each in choice.values() if each.length and each.length.rank), None)
        if not named or not self.state.jaxpr or not multiplies_with(self.state.jaxpr, named.value - 1):
            return choice
        if adds_one_to_length():
            more = {"shape": (named.value + 1,), "source": f"{named}, and one more for the targets", "length": None}
            longer = {
                slot: each._replace(**more) if each.shape == (named.value,) else each  # type: ignore[arg-type]
                for slot, each in choice.items()
            }
            with contextlib.suppress(Exception):
                self._rehearse(call, key, longer)
                return longer
        return {slot: each._replace(is_guess=each.is_guess or bool(each.length)) for slot, each in choice.items()}

    def _give_up(self, sources: list[Source], why: str, choice: Choice) -> NoReturn:
        parts = [source.spelled({p: each for (s, p), each in choice.items() if s is source}) for source in sources]
        line = parts[0] if len(parts) == 1 else f"({', '.join(parts)})"
        hint = ", with the real size for each ?" if "?" in line else ", with the real shapes"
        origin = sources[0].loader.origin
        self._stop(
            Unknowable(f"the shape of the batch from {origin} is not known: {why}", f'add --data "{line}"{hint}')
        )

    def notes(self) -> Notes:
        """For the call under way. One that takes no stand-in may still have been given an array made from one."""
        found: list[str] = []
        guessed: list[str] = []
        assumed = []
        settled = [each for each in self._sources.values() if each in self._unseen]
        for source in self.state.sources or settled:
            if source.declared:
                found.append(f"the batch is {source.declared}, from --data")
                continue
            reasons = dict.fromkeys([source.leading_source, *(each.source for each in source.chosen.values())])
            reasons.pop(options.BESIDE, None)
            note = f"the batch is {source.spelled(source.chosen)}, inferred from {'; '.join(reasons)}"
            is_guess = source.is_leading_guess or any(each.is_guess for each in source.chosen.values())
            (guessed if is_guess else found).append(note + " (--data states it)" * is_guess)
            if source.optional:
                assumed.append(f"the batch has {', '.join(source.optional)}, which the step asks for with get()")
        return Notes(tuple(found), tuple(guessed), tuple(assumed))


def _as_it_is(value: Any) -> Any:
    if isinstance(value, dict) and any(isinstance(key, Source) for key in value.keys()):  # noqa: SIM118
        raise TypeError("an array is needed")
    return value


def _sizes_given(node: Node) -> list[int]:
    sizes = [value for key, value in node.kwargs.items() if named_sizes.role_of(key)]
    return [each for each in (*sizes, *node.args * ("batch" in node.name.lower())) if named_sizes.is_size(each)]
