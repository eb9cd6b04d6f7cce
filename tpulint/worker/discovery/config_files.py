"""Finds the config files near a model that set its sizes. They are read as text, so no parser has to be installed."""

import fnmatch
import itertools
import os
import re
import stat
from collections.abc import Collection, Iterator, Sequence, Set
from pathlib import Path

CONFIG_FOLDER = re.compile(r"(\w+_)?(conf(ig(uration)?)?|cfg|hparam|experiment|preset|recipe|gin|yaml)s?(_\w+)?")
_CONFIG_STEM = re.compile(r"conf(?!test|us)|cfg|param|settings", re.IGNORECASE)
_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".gin", ".py")
_SIZE = re.compile(
    r"(^|_)(width|depth|hidden|features|channels|filters|units|heads|layers?|blocks|experts|classes|dims?|d_[a-z]+"
    r"|emb[a-z]*|vocab|batch|bs|seq|seqlen|len|length|resolution|(image|img|patch|block|head|model|mlp|state)_size)(_|$)"
)
_KEY = re.compile(r"""(\w+)["']?(?:\]|: *int)? *[:=]""")
_WHOLE_NUMBER = re.compile(_KEY.pattern + r"\s*(?:[\[(]|- )?\s*\d+(?![\w.])")
_MOST_FILES, _MOST_BYTES = 300, 2**18


def is_size(name: str) -> bool:
    return bool(_SIZE.search(name.lower()))


def text_of(path: Path) -> str:
    """Empty for what cannot be read, or is large enough to be data. A `stat` would tie the cache to its times."""
    try:
        # A pipe would wait for its writer.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            facts = os.fstat(file.fileno())
            is_small = stat.S_ISREG(facts.st_mode) and facts.st_size <= _MOST_BYTES
            return file.read().decode(errors="replace") if is_small else ""
    except OSError:
        return ""


def entries_of(folder: Path, pattern: str = "[!._]*") -> list[Path]:
    """Not by `glob`, which would tie the cache to every file in the folder."""
    try:
        return [folder / name for name in sorted(fnmatch.filter(os.listdir(folder), pattern))]
    except OSError:
        return []


def has_config_among(paths: Set[Path], folders: Sequence[Path]) -> bool:
    """Python configs do not count, since discovery loads those unasked."""
    return any(is_config and path in paths and path.suffix != ".py" for path, is_config in _candidates(folders))


def sizing_configs(folders: Sequence[Path], code: str, fields: Collection[str]) -> dict[Path, list[str]]:
    """Each with the sizes that it sets. A key counts only if `code` has that word, which rules out other tools' files.

    `fields` are the models' own, which are sizes whatever their names.
    """
    words, found = set(re.findall(r"\w+", code)), {}
    for path, is_config in itertools.islice(_candidates(folders), _MOST_FILES):
        text = re.sub(r"(?m)(^|\s)#.*", "", text_of(path))
        sizes = [key for key in _WHOLE_NUMBER.findall(text) if key in fields or (key in words and is_size(key))]
        keys = set(_KEY.findall(text))
        # Results and annotations share a key or two with the code, and a config most of its own.
        if sizes and (is_config or path.suffix == ".gin" or 2 * len(keys & words) > len(keys)):
            found[path] = list(dict.fromkeys(sizes))
    return found


def _candidates(folders: Sequence[Path]) -> Iterator[tuple[Path, bool]]:
    """Each with whether its name or its folder's says that it is a config."""
    for path in (path for folder in folders for path in entries_of(folder)):
        is_named = bool(_CONFIG_STEM.search(path.stem))
        if CONFIG_FOLDER.fullmatch(path.name.lower()):
            # Scripts live in `experiments/` too.
            keeps_code = path.name.lower().startswith(("experiment", "recipe"))
            yield from ((file, True) for file in _files_below(path) if file.suffix != ".py" or not keeps_code)
        elif path.suffix in _SUFFIXES and path.name != "pyproject.toml" and (is_named or path.suffix != ".py"):
            yield path, is_named


def _files_below(folder: Path, depth: int = 3) -> Iterator[Path]:
    for path in entries_of(folder):
        if path.suffix in _SUFFIXES:
            yield path
        elif depth and not path.suffix:
            yield from _files_below(path, depth - 1)
