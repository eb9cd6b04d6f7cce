"""The few questions to which a stand-in gives a real answer, since the script's own logic needs one.

They go by names that libraries share, and by none that is one library's alone.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from tpulint.worker.observe.placeholders import Mark, zeros
from tpulint.worker.observe.standins import named_sizes, public_data
from tpulint.worker.observe.standins.graph import Node, Symbol, lineage, scopes_here, symbols_in
from tpulint.worker.observe.standins.ledger import COUNT, LEDGER, Size
from tpulint.worker.observe.standins.tensor import Tensor

NO_ANSWER: Any = object()
_MODEL_SIZES = {"vocabulary": ("vocab_size", 32_000), "classes": ("num_classes", 1000)}
_UNWRAPS = {"numpy", "item", "value"}
_COUNTS = re.compile(r"(num|n|total)_?(examples|rows|records|samples|batches)|cardinality|dataset_size|__len__")
_TOKEN_ID = re.compile(r"(pad|eos|bos|unk|sep|cls|mask)_?(token_)?id|eot_token|(piece|token)_?to_?id")
_ENCODES = re.compile(r"encode(_ordinary|_?as_?ids)?|tokenize")
_CONVERTS = {"from_numpy", "tensor", "as_tensor", "convert_to_tensor", "longtensor", "floattensor"}
_WRAPS_ITERATOR = re.compile(r"tqdm|track|progress|prefetch|background")
_DOCUMENT_TOKENS, _TOKEN_CHARACTERS = 1021, 4
TEXT_VOCABULARIES = (83, 1009)
"""How many different characters and words made-up text has. Primes, to be recognised in a shape."""


def made_up_text(source: object) -> str:
    LEDGER.text_for = str(source)
    characters, words = TEXT_VOCABULARIES
    # The space and the newline are two of them.
    letters = [chr(code) for code in range(ord("z") - characters + 3, ord("z") + 1)]
    line = " ".join("".join(letters[place] for place in divmod(n, len(letters))) for n in range(words)) + "\n"
    return line * (2 * COUNT // len(line))


def _word(node: Node) -> str:
    while node.name in _UNWRAPS and node.parent:
        node = node.parent
    return node.name.lower()


def model_size(role: str, node: Node) -> int:
    """A size that the data decides and the weights depend on."""
    name, usual = _MODEL_SIZES[role]
    if name not in LEDGER.sizes:
        nodes = lineage(node)
        sizes = [*named_sizes.given_to(nodes), *named_sizes.in_scopes(scopes_here(), is_near=False)]
        given = (value for key, value in LEDGER.data.sizes.items() if named_sizes.role_of(key) == role)
        public = ((getattr(each, role), each.name) for each in public_data.named_in(nodes))
        found = [
            *(Size(name, value, "--data") for value in given),
            *(Size(name, value, source) for value, source in public if value),
            *(Size(name, each.value, str(each), is_guess) for each, is_guess in named_sizes.best(sizes, role)),
            Size(name, usual, f"a usual size, for {node}", is_guess=True),
        ]
        LEDGER.sizes[name] = found[0]
    return LEDGER.sizes[name].value


def count(node: Node) -> int:
    if given := LEDGER.data.sizes.get("num_examples"):
        return given
    LEDGER.counted = str(node)
    return COUNT


def length(node: Node) -> int:
    words = " ".join(each.name.lower() for each in (node, node.parent) if each)
    if re.search(r"vocab|stoi|itos", words) or "tokenizer" in str(node).lower():
        return model_size("vocabulary", node)
    if re.search(r"classes|class_names|class_to_idx|unique|\bnames", words):
        return model_size("classes", node)
    return count(node)


def value_of(node: Node) -> Any:
    """For an attribute, item or call that is the end of its expression."""
    word, first = _word(node), next(iter(node.args), None)
    if word in LEDGER.data.sizes:
        return LEDGER.data.sizes[word]
    if (role := named_sizes.role_of(word.removeprefix("get_"))) in _MODEL_SIZES and word != "vocab":
        return model_size(role, node)
    if _COUNTS.fullmatch(word):
        return count(node)
    if _TOKEN_ID.fullmatch(word):
        return int(not word.startswith("pad"))
    if word == "text" and node.op == "attribute" and not node.is_name:
        return made_up_text(node.origin)
    if re.match(r"latest_|(all|best)_step", word) or (word == "step" and node.op != "call" and not node.is_name):
        return [] if word.startswith("all") else 0 if word == "step" else None
    if node.op != "call":
        return NO_ANSWER
    if word == "max" and not node.args and node.origin.op == "file":
        return model_size("classes", node) - 1
    if word.endswith("devices"):
        return []
    if word in ("glob", "listdir") and is_about_checkpoints(first):
        return []
    if word.startswith(("restore", "load")) and (state := next(filter(is_state, arguments_of(node)), None)):
        return placeholders_like(state)
    return NO_ANSWER


def result_of(call: Node) -> Any:
    """For calls that must give a real value even in the middle of an expression."""
    word, first = call.name.lower(), next(iter(call.args), None)
    if _ENCODES.fullmatch(word) and call.args and "max_length" not in call.kwargs and not _is_codec(first):
        tokens = [1] * (len(first) // _TOKEN_CHARACTERS + 1 if isinstance(first, str) else _DOCUMENT_TOKENS)
        if word != "tokenize":
            return tokens
        if isinstance(first, str):
            return np.array(tokens, np.int32).view(Tensor)
    if word == "map_structure" and call.args and callable(first) and not isinstance(first, Symbol):
        return jax.tree.map(*call.args)
    is_array = isinstance(first, np.ndarray | list) and not any(symbols_in(first))
    if is_array and word in _CONVERTS:
        return np.asarray(first).view(Tensor)
    if is_array and word == "stack" and call.parent and call.parent.is_name:
        return np.stack(call.args[0]).view(Tensor)
    return NO_ANSWER


def _is_codec(value: Any) -> bool:
    return isinstance(value, str) and value.lower() in ("utf-8", "utf8", "ascii")


def passed_through(node: Node) -> Iterable[Any] | None:
    """What a progress bar or a prefetcher yields."""
    if node.op == "call" and node.name == "trange" and not any(symbols_in(node.args)):
        return range(*node.args)
    first = next(iter(node.args), node.kwargs.get("iterable"))
    is_wrapper = node.op == "call" and _WRAPS_ITERATOR.search(node.name.lower())
    return first if is_wrapper and isinstance(first, Iterable) and not isinstance(first, str | Symbol) else None


def truth(node: Node) -> bool:
    """That nothing is there yet, and that an object is one."""
    if node.op == "apply":
        return node.name == "ne"
    return not re.match(r"exists|is_?|has_|should_|done|reached", node.name.lower())


def is_about_checkpoints(text: object) -> bool:
    return bool(re.search(r"ckpt|checkpoint|resume|restore", str(text), re.IGNORECASE))


def arguments_of(call: Node) -> list[Any]:
    return [*call.args, *call.kwargs.values()]


def is_state(value: Any) -> bool:
    return any(isinstance(leaf, jax.Array | jax.ShapeDtypeStruct) for leaf in jax.tree.leaves(value))


def placeholders_like(target: Any) -> Any:
    def fill(leaf: Any) -> Any:
        if not isinstance(leaf, jax.ShapeDtypeStruct):
            return leaf
        mesh = getattr(leaf.sharding, "mesh", None)
        is_placed = leaf.sharding is not None and not isinstance(mesh, jax.sharding.AbstractMesh)
        return zeros(jax.typeof(leaf), leaf.sharding if is_placed else None, Mark(faked=True))

    return jax.tree.map(fill, target)


def setting(owner: Node, name: str) -> Any:
    """A stand-in gives back what it was given under that name, as in `loader.batch_size` and `tracker.config`."""
    node: Node | None = owner
    while node and not node.is_name:
        if name in node.kwargs:
            return node.kwargs[name]
        node = node.parent
    return LEDGER.given.get((owner.name, name), NO_ANSWER) if owner.op == "package" else NO_ANSWER


def fields_of(config: Any) -> dict[str, Any]:
    return dict(config) if isinstance(config, Mapping) else dict(getattr(config, "__dict__", {}))
