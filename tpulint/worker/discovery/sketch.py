"""A template for a one-line target, in which each argument (a `Slot`) has several `Option`s, likeliest first."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tpulint.ir.program import Frame
from tpulint.worker.discovery.sizes import settle

NOWHERE = "nowhere"
"""The source of a placeholder, for an object that nothing in the project shows how to make."""
KERAS_MODEL = "<keras>"
"""Among the hints, a Keras model, which may know its own inputs, and the code that built it."""


class Option(NamedTuple):
    code: str
    source: str = ""
    """Where it was found, if it was."""


class Slot(NamedTuple):
    name: str
    options: Sequence[Option]
    by_keyword: bool = True

    def written(self, option: Option) -> str:
        return f"{self.name}={option.code}" if self.by_keyword else option.code


Choice = tuple[Option, ...]


@dataclass
class Bindings:
    """Values found in the code. A target refers to them by name, and shows them as the user would write them."""

    values: dict[str, Any] = field(default_factory=dict)
    spellings: dict[str, str] = field(default_factory=dict)

    def bind(self, value: Any, spelling: str | None) -> str:
        name = f"_found{len(self.values)}_"
        self.values[name], self.spellings[name] = value, spelling or f"<{type(value).__name__}>"
        return name

    def shown(self, code: str) -> str:
        return re.sub(r"_found\d+_", lambda name: self.spellings[name[0]], settle(code))


@dataclass
class Sketch:
    name: str
    anchor: Frame
    callee: str
    constructor: Sequence[Slot] | None
    """None if the callee is ready to be called."""
    inputs: Callable[[dict[str, Any]], Sequence[Slot]]
    """Given the settings of the built model, which hint at its sizes."""
    method: str = ""
    per_example: bool = False
    """As Equinox models are written, so that the batch is added with vmap."""
    compiled: bool = True
    source: str = ""
    missing: BaseException | None = None
    """Why an argument of the call in the source could not be evaluated."""
    policy: Any = None
    """The Keras dtype policy under which the code builds the model, if not the file's."""

    def built(self, choice: Choice) -> str:
        if self.constructor is None:
            return self.callee
        return f"{self.callee}({', '.join(slot.written(option) for slot, option in zip(self.constructor, choice))})"

    def written(self, built: str, slots: Sequence[Slot], choice: Choice) -> str:
        """In an input, `⟨model⟩` stands for the built model and `⟨config⟩` for that argument of its constructor."""
        given = {"model": built} | dict(re.findall(r"(\w+)=([\w.]+(?:\(\))?)[,)]", built))
        filled = (re.sub(r"⟨(\w+)⟩", lambda blank: given.get(blank[1], "None"), option.code) for option in choice)
        choice = tuple(map(Option, filled))
        callee = built + (f".{self.method}" if self.method else "")
        arguments = list(zip(slots, choice))
        if self.per_example:
            shared = [f"{slot.name}={option.code}" for slot, option in arguments if "[" not in option.code]
            callee = (
                f"jax.vmap(jax.tree_util.Partial({callee}, {', '.join(shared)}))" if shared else f"jax.vmap({callee})"
            )
            arguments = [(slot, option) for slot, option in arguments if "[" in option.code]
        return f"{callee}({', '.join(slot.written(option) for slot, option in arguments)})"


def neighbours(slots: Sequence[Slot], choice: Choice) -> Iterator[Choice]:
    """The choices that differ from this one in one argument, likeliest first."""
    for rank in range(max((len(slot.options) for slot in slots), default=0)):
        for index, slot in enumerate(slots):
            if rank < len(slot.options):
                yield (*choice[:index], slot.options[rank], *choice[index + 1 :])
