"""Guessed sizes. Each is written «first|second», so that a target can be traced again with other guesses."""

import re
from collections.abc import Collection, Mapping
from typing import Any

# Those that reach a matmul fill a 256-wide MXU. All differ, so that a shape error tells which one it is about.
BATCH = "«256|512»"
LENGTH = "«512|1024»"
WIDTH = "«768|1536»"
SIDE = "«224|448»"
VOCABULARY = "«32768|65536»"
CLASSES = "«1024|2048»"
CHANNELS = "«3|4»"
GUESS = re.compile(r"«([^|»]*)\|([^»]*)»")

_HINTS = {
    "length": r"(max_?)?(seq(uence)?_?len(gth)?|context_(len(gth)?|size)|block_size|n_ctx|n_positions)"
    r"|max_(target_)?len(gth)?|max_position\w*|L",
    "side": r"(image|img|input)_(size|side|resolution)|resolution",
    "channels": r"(in|input|num|n)_(channels|chans|ch)|channels",
    "width": r"(in|input)_(features|dim|size)|din|d_in|d_model|(embed(ding)?|emb|model|hidden)_(dim|size)|n_embd|dim",
}


def fixed(value: object) -> str:
    """A guess that sets no size, and so needs no second value."""
    return f"«{value}|{value}»"


def doubtful(size: int) -> str:
    """A size that is in the code, but may not be the real one."""
    return f"«{size}|{2 * size}»"


def settle(text: str, varied: Collection[str] = ()) -> str:
    """With each guess at its first value, or at its second if it is among `varied`."""
    return GUESS.sub(lambda guess: guess[2] if guess[0] in varied else guess[1], text)


def hinted(role: str, hints: Mapping[str, Any]) -> int | None:
    """The size for this role that the model's own settings name."""
    sizes = (value for name, value in hints.items() if re.fullmatch(_HINTS[role], name))
    return next((size for size in sizes if type(size) is int and size > 0), None)


def size_named(name: str, hints: Mapping[str, Any]) -> str:
    """The size of an axis that an annotation or a docstring calls `name`."""
    name = name.lstrip("*#_") or "batch"
    known = next((hints[key] for key in (name, name.upper(), name.lower()) if type(hints.get(key)) is int), None)
    if name.isdigit() or known:
        return str(known or name)
    name = name.lower()
    if re.fullmatch(r"b|n|bs|\.\.\.|batch\w*", name):
        return BATCH
    if re.fullmatch(r"[tls]|.*(seq|len|time|token|pos).*", name):
        return str(hinted("length", hints) or LENGTH)
    if name in ("h", "w", "height", "width"):
        return str(hinted("side", hints) or SIDE)
    if re.fullmatch(r"c|.*chan.*", name):
        return str(hinted("channels", hints) or CHANNELS)
    return "«8|4»" if "head" in name and "dim" not in name else str(hinted("width", hints) or WIDTH)
