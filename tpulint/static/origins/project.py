"""The files in which a size may be set: those that the model imports, and the scripts and configs near it."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from tpulint.source import disk
from tpulint.source.files import Sources
from tpulint.source.module import File
from tpulint.source.resolver import Resolver
from tpulint.static.origins.values import Launch

_MOST_NEARBY = 200
_NOT_SETTINGS = re.compile(r"(^|_)tests?($|_)|^conftest$|benchmark")


class ProjectFiles(Resolver):
    def __init__(self, path: str, root: Path, sources: Sources, launch: Launch | None = None) -> None:
        super().__init__(path, root, sources.text)
        self.launch = launch

    def run_files(self, word: str) -> list[File]:
        """The code with this word that the command ran. Any other script or config has no say."""
        paths = (path for path in (self.launch.files if self.launch else ()) if path.endswith(".py"))
        files = dict.fromkeys([self.main, *map(self.file, paths)])
        return [file for file in files if word in file.source.text or word.replace("_", "-") in file.source.text]

    @cached_property
    def _nearby(self) -> list[str]:
        """Scripts and configs beside the model, or one folder up or down."""
        home = Path(self.main.path).parent
        folders = [home, *([home.parent] if self.root in home.parents else [])]
        found = (path for folder in folders for path in _modules_in_and_below(folder))
        # The model's own folders count, whatever they are called.
        names = ((path, path.stem, "" if path.parent in folders else path.parent.name) for path in found)
        own = (str(path) for path, *parts in names if not any(map(_NOT_SETTINGS.search, parts)))
        return list(dict.fromkeys(own))[:_MOST_NEARBY] if disk.is_file(self.main.path) else []

    def files_mentioning(self, word: str, first: File) -> Iterator[list[File]]:
        """In two batches: `first` with the main file, then the nearby files with this word, read only if asked for."""
        at_hand = list(dict.fromkeys((first, self.main)))
        yield at_hand
        if self.launch:
            yield [file for file in self.run_files(word) if file not in at_hand]
            return
        nearby = map(self.file, dict.fromkeys([*self.files, *self._nearby]))
        yield [file for file in list(nearby) if file not in at_hand and word in file.source.text.replace("-", "_")]


def _modules_in_and_below(folder: Path) -> Iterator[Path]:
    names = disk.listing(folder)
    yield from (folder / name for name in names if name.endswith(".py"))
    # A name with a dot is a file, or a folder such as `.git`, which changes all the time.
    for child in (folder / name for name in names if "." not in name):
        yield from (child / name for name in disk.listing(child) if name.endswith(".py"))
