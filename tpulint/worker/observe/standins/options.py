"""The shapes and dtypes that one array of a missing batch may have, the likeliest first."""

import math
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tpulint.ir.program import Frame
from tpulint.worker.observe.standins.named_sizes import Named, best
from tpulint.worker.observe.standins.pipeline import Hint, Path, Pipeline

PROBE = 127
"""For an axis of which nothing is known. The error that it draws names the right size, or else any size will do."""
_LABEL = re.compile(r"(\w+_)?(labels?|targets?|ys?|class(es)?|cls|fine_label)(_ids)?", re.IGNORECASE)
_COMPANION = re.compile(r"mask|segment|position|weight|padding|type_ids|length|^idx$|index|reward|done", re.IGNORECASE)
_PICTURE = re.compile(r"image|img|pixel|video|frame", re.IGNORECASE)
_TEXT = re.compile(r"token|_ids|text", re.IGNORECASE)
_LONGEST_DUMMY = 16
BESIDE = "the model's input beside it"


class Option(NamedTuple):
    shape: tuple[int, ...]
    """Without the batch's axes."""
    dtype: str
    source: str
    is_guess: bool = False
    probed: tuple[int, ...] = ()
    """The axes that are `PROBE`."""
    length: Named | None = None
    """The name that the sequence's length was taken from."""


class Dummy(NamedTuple):
    """An array that the script gave to its model's `init`."""

    key: str
    shape: tuple[int, ...]
    dtype: str
    place: Frame

    @property
    def where(self) -> str:
        return f"{os.path.basename(self.place.path)}:{self.place.line}"


@dataclass
class Evidence:
    pipeline: Pipeline
    sizes: list[Named]
    dummies: list[Dummy]
    earlier: dict[Path, Option] = field(default_factory=dict)
    """What other loaders turned out to yield."""
    is_windowed: bool = False
    """The batch's axes already include the sequence."""


def is_companion(path: Path) -> bool:
    """Whether it goes with the model's input, as labels and masks do."""
    key = path[-1] if path else ""
    return key > 0 if isinstance(key, int) else bool(_LABEL.fullmatch(key) or _COMPANION.search(key))


def for_input(path: Path, evidence: Evidence) -> list[Option]:
    key, hint = str(path[-1]) if path else "", evidence.pipeline.hints.get(path, Hint())
    pictures, tokens = list(_pictures(key, hint, evidence)), list(_tokens(evidence))
    pictures, tokens = pictures * (not _TEXT.search(key)), tokens * (not _PICTURE.search(key))
    dummies = list(_like_dummies(key, evidence, tokens))
    # What the loader was told outranks the input to `init`, which may be smaller than a real one.
    told = {each.role for each in evidence.sizes if each.rank < 2}
    firsts = pictures[:2] if told & {"side", "height"} else tokens[:1] if "sequence" in told else []
    is_picture = bool(pictures) and (bool(firsts) or not tokens or bool(evidence.pipeline.public))
    is_own = any(len(dummy.shape) != len(first.shape) for dummy in dummies[:1] for first in firsts[:1])
    named = [*pictures, *tokens] if is_picture else [*tokens, *pictures]
    options = [
        *([Option((), "int32", "the loader's own axes")] * evidence.is_windowed),
        *([] if is_own else firsts),
        *dummies,
        *([evidence.earlier[path]] if path in evidence.earlier else []),
        *named,
        *_probes(key, tokens),
    ]
    return _with_hint(hint, options)


def for_companion(path: Path, evidence: Evidence, main: Option) -> list[Option]:
    key, hint = str(path[-1]) if path else "", evidence.pipeline.hints.get(path, Hint())
    is_tokens = main.dtype.startswith(("int", "uint")) and len(main.shape) <= 1
    source = BESIDE
    alike, scalar = Option(main.shape, main.dtype, source, probed=main.probed), Option((), "int32", source)
    classes = [each.value for each, _ in best(evidence.sizes, "classes")]
    classes += [each.classes for each in evidence.pipeline.public if each.classes]
    one_hot = [Option((count,), "float32", "the number of classes") for count in classes[:1]]
    is_one_each = bool(re.fullmatch(r"label|class|cls|.*length.*|idx|index", key))
    options = [alike, scalar] if is_tokens and not is_one_each else [scalar, *one_hot, alike]
    if "weight" in key or "reward" in key:
        options = [option._replace(dtype="float32") for option in options]
    if not is_tokens and len(main.shape) > 1:
        options += [Option(main.shape[:1], "int32", source), Option(main.shape[:-1], "int32", source)]
    own = [] if is_companion(path) or not path else [each for each in for_input(path, evidence) if not each.probed]
    if _PICTURE.search(key) or _TEXT.search(key):
        options = [*own[:1], *options]
    probe = Option((PROBE,), "float32", "", probed=(0,))
    named = [each for each in _like_dummies(key, evidence, []) if any(dummy.key == key for dummy in evidence.dummies)]
    return _with_hint(hint, [*named[:1] * (not is_tokens), *options, *own[:3], probe])


def _with_hint(hint: Hint, options: Iterable[Option]) -> list[Option]:
    typed = [option._replace(dtype=hint.dtype or option.dtype) for option in options]
    if hint.shape is not None:
        usual = "float32" if len(hint.shape) > 1 else typed[0].dtype
        typed.insert(0, Option(hint.shape, hint.dtype or usual, hint.source))
    firsts: dict[object, Option] = {}
    for option in typed:
        firsts.setdefault(option[:2], option)
    return list(firsts.values())


def _tokens(evidence: Evidence) -> Iterator[Option]:
    lengths = best(evidence.sizes, "sequence")
    for each, is_guess in lengths:
        is_confirmed = any(dummy.shape[1:] == (each.value,) for dummy in evidence.dummies) and each is lengths[0][0]
        yield Option((each.value,), "int32", str(each), is_guess and not is_confirmed, length=each)
    for each, is_guess in lengths[:1]:
        yield Option((each.value + 1,), "int32", f"{each}, and one more for the targets", is_guess)


def _pictures(key: str, hint: Hint, evidence: Evidence) -> Iterator[Option]:
    sizes, pipeline = evidence.sizes, evidence.pipeline
    public = next((each for each in pipeline.public if each.image), None)
    pairs = [(h, w, a or b) for (h, a), (w, b) in zip(best(sizes, "height")[:1], best(sizes, "width"))]
    pairs += [(side, side, is_guess) for side, is_guess in best(sizes, "side")[:2]]
    sides = [(h.rank, (h.value, w.value), str(h), is_guess) for h, w, is_guess in pairs]
    channels = [each.value for each, _ in best(sizes, "channels") if each.value <= 16][:1]
    if public and public.image:
        sides.append((1, public.image[:2], f"{public.name}'s own size", False))
        channels.insert(0, public.image[2])
    frames = best(sizes, "sequence")[:1]
    for _, side, source, is_guess in sorted(sides, key=lambda each: each[0])[:2]:
        shapes: list[tuple[int, ...]] = []
        for count in dict.fromkeys([*channels, 3, 1]):
            shapes += [(*side, count), (count, *side)][:: -1 if pipeline.is_channels_first else 1]
        shapes[2:2] = [(math.prod(shapes[0]),), side]
        if hint.is_flat:
            shapes = [(math.prod(shape),) for shape in shapes]
        stills = [Option(shape, "float32", source, is_guess) for shape in shapes]
        clips = [
            Option((each.value, *shapes[0]), "float32", f"{each} and {source}", is_guess or is_doubtful)
            for each, is_doubtful in frames
        ]
        is_clip = re.search("video|frames", key) or any(each.rank < 2 for each, _ in frames)
        yield from [*clips, *stills] if is_clip else [*stills, *clips]


def _like_dummies(key: str, evidence: Evidence, tokens: list[Option]) -> Iterator[Option]:
    dummies = sorted(evidence.dummies, key=lambda dummy: dummy.key != key)[:3]
    for dummy in dummies:
        shape, source = dummy.shape[1:], f"the input to init at {dummy.where}"
        is_integer, is_named = "int" in dummy.dtype, any(each.shape == shape for each in tokens[:1])
        if len(shape) == 1 and is_integer and not is_named:
            # Tokens of any length make the same weights.
            yield from tokens[:1]
            if shape[0] > _LONGEST_DUMMY:
                yield Option(shape, dummy.dtype, source, is_guess=True)
        elif is_named:
            yield from [tokens[0], Option(shape, dummy.dtype, source)]
        elif shape:
            yield Option(shape, dummy.dtype, source)
    for dummy in dummies[:1]:
        if dummy.shape[0] > 1:
            yield Option(dummy.shape, dummy.dtype, f"the input to init at {dummy.where}")


def _probes(key: str, tokens: list[Option]) -> Iterator[Option]:
    for each in tokens[:1]:
        yield Option((*each.shape, PROBE), "float32", each.source, is_guess=True, probed=(1,))
    if not _PICTURE.search(key):
        yield (
            Option((PROBE,), "int32", "", probed=(0,))
            if _TEXT.search(key)
            else Option((PROBE,), "float32", "", probed=(0,))
        )
        yield Option((PROBE,), "int32", "", probed=(0,))
    for channels in (3, 1):
        yield Option((PROBE, PROBE, channels), "float32", "", probed=(0, 1))


def from_error(probe: Option, message: str) -> list[Option]:
    """With the sizes that the error names in the place of the one that drew it."""
    if len(probe.probed) != 1 or str(PROBE) not in message:
        return []
    shapes = re.findall(r"[(\[](\d+(?:, ?\d+)*),?[)\]]", message)
    sizes = dict.fromkeys(int(size) for shape in shapes for size in reversed(shape.split(",")))
    axis, source = probe.probed[0], ", and ".join(filter(None, [probe.source, "the only size that the model takes"]))
    return [
        Option((*probe.shape[:axis], size, *probe.shape[axis + 1 :]), probe.dtype, source, probe.is_guess)
        for size in sizes
        if size > 1 and size != PROBE
    ][:4]
