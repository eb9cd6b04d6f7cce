"""The sizes of public datasets and tokenizers that scripts ask for by name alone."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tpulint.worker.observe.standins.graph import Node


class Public(NamedTuple):
    name: str
    image: tuple[int, int, int] | None = None
    classes: int | None = None
    vocabulary: int | None = None


_PUBLIC = {
    r"emnist": Public("EMNIST", (28, 28, 1)),
    r"mnist": Public("MNIST", (28, 28, 1), 10),
    r"cifar[_-]?100": Public("CIFAR-100", (32, 32, 3), 100),
    r"cifar[_-]?10": Public("CIFAR-10", (32, 32, 3), 10),
    r"svhn": Public("SVHN", (32, 32, 3), 10),
    r"imagenet(2012|-1k|$)": Public("ImageNet", classes=1000),
    r"(^|/)gpt2(-\w+)?$|r50k_base": Public("GPT-2's tokenizer", vocabulary=50257),
    r"cl100k_base": Public("cl100k_base", vocabulary=100277),
    r"bert-(base|large)-uncased": Public("BERT's tokenizer", vocabulary=30522),
    r"(^|/)(flan-)?t5-": Public("T5's tokenizer", vocabulary=32100),
    r"llama-2-": Public("Llama 2's tokenizer", vocabulary=32000),
    r"llama-3": Public("Llama 3's tokenizer", vocabulary=128256),
}
_RESIZED = re.compile(r"(celeb|ffhq|imagenet|lsun)\D*(32|64|128|256|512|1024)(x\d+)?")


def named_in(nodes: Iterable[Node]) -> list[Public]:
    words = [word for node in nodes for word in (node.name, *node.args, *node.kwargs.values()) if type(word) is str]
    known = [public for pattern, public in _PUBLIC.items() if any(re.search(pattern, w.lower()) for w in words)]
    resized = filter(None, (_RESIZED.fullmatch(word.lower()) for word in words))
    return [*known, *(Public(match[0], (int(match[2]), int(match[2]), 3)) for match in resized)]
