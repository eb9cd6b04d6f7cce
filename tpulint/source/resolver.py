"""The name resolver: which file an import means, and where a name is defined. It runs none of the code."""

import ast
import functools
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tpulint.source import disk
from tpulint.source.bindings import Import, imports_in
from tpulint.source.module import File
from tpulint.source.text import SourceText

FRAMEWORKS = frozenset({"jax", "flax", "equinox", "haiku", "optax", "numpy"})
# Known by their interface, even in a checkout of their own source.
_INSTALLED = FRAMEWORKS | {"jaxlib", "torch", "tensorflow", "tqdm", "absl"} | sys.stdlib_module_names
_SYNONYMS = {
    "jax.experimental.pjit.pjit": "jax.jit",
    "jax.experimental.shard_map.shard_map": "jax.shard_map",
    "jax.tree_util.tree_map": "jax.tree.map",
    "jax.tree_map": "jax.tree.map",
    "jax.tree_util.tree_leaves": "jax.tree.leaves",
    "flax.experimental.nnx": "flax.nnx",
    "tqdm.auto": "tqdm",
    "tqdm.notebook": "tqdm",
    "tqdm.autonotebook": "tqdm",
    "absl.logging": "logging",
}
_MOST_PARENTS = 6


@dataclass(frozen=True, slots=True)
class Library:
    """A qualified name that is no file of the project, such as `jax.numpy.sort`. A namespace package is one too."""

    name: str


class Symbol(NamedTuple):
    """A global of the project, with the `def`, `class` or assignment that sets it."""

    file: File
    name: str
    statement: ast.stmt


Referent = File | Symbol | Library


class Resolver:
    """Resolves names as a process that starts at `path` would. Where a branch decides, it gives every candidate."""

    def __init__(self, path: str, root: Path, read: Callable[[str], SourceText]) -> None:
        self.root, self._read = root, read
        self.files: dict[str, File] = {}
        self.main = self.file(path)
        self._search_path = functools.cache(functools.partial(search_path, root=root))
        self._folders_with = functools.cache(self._find_folders_with)

    def file(self, path: str) -> File:
        if path not in self.files:
            self.files[path] = File(path, self._read(path))
        return self.files[path]

    def is_installed(self, module: str) -> bool:
        return module.partition(".")[0] in _INSTALLED

    def find(self, importer: str, module: str, level: int = 0) -> File | None:
        """The project's file for `import module`, or for a relative import with `level` dots."""
        if level:
            stem = os.path.normpath(os.path.join(importer, *[os.pardir] * level, *module.split(".")))
            # A folder with no `__init__.py` passes for one with an empty one.
            path = (module and _module_at(stem)) or (disk.exists(stem) and os.path.join(stem, "__init__.py"))
            return self.file(path) if path else None
        if self.is_installed(module):
            return None
        folders = self._folders_with(importer, module.partition(".")[0])
        paths = (_module_at(os.path.join(folder, *module.split("."))) for folder in folders)
        # A file that has the name of the library that it wraps means the library.
        return next((self.file(path) for path in paths if path and path != importer), None)

    def _find_folders_with(self, importer: str, package: str) -> list[str]:
        """`sys.path` is one for the whole process, so the main file's import root comes first for every importer."""
        main = self._search_path(self.main.path)
        folders = map(str, dict.fromkeys([main[0], *self._search_path(importer), *main]))
        return [each for each in folders if any(disk.exists(os.path.join(each, package + end)) for end in ("", ".py"))]

    def resolve(self, file: File, dotted: str) -> list[Referent]:
        """What a global such as `layers.Mlp` or `jnp.sort` is once the file has been imported, likeliest first."""
        name, *attributes = dotted.split(".")
        return self.members(self._global(file, name, set()), attributes)

    def follow(self, imported: Import) -> list[Referent]:
        """What an import binds its name to, through any re-exports."""
        return self._follow(imported, set())

    def members(self, owners: list[Referent], attributes: Iterable[str]) -> list[Referent]:
        """What `owner.a.b` is, for owners that are modules."""
        for name in attributes:
            owners = [found for owner in owners for found in self._member(owner, name, set())]
        return owners

    def _follow(self, imported: Import, seen: set[tuple[File, str]]) -> list[Referent]:
        module = imported.module if imported.member or imported.alias else imported.name
        file = self.find(imported.importer, module, imported.level)
        found: list[Referent] = [file] if file else [] if imported.level else [_library(module)]
        if found and imported.member:
            found = self._member(found[0], imported.member, seen, imported.importer)
        may_fail = _is_outside(found) and (imported.level or not self.is_installed(module))
        fallbacks = self.file(imported.importer).fallbacks if may_fail else {}
        # A fallback that is itself tried elsewhere could lead back here.
        if imported in fallbacks and fallbacks[imported] not in fallbacks:
            return found if _is_outside(other := self._follow(fallbacks[imported], seen)) else other
        return found

    def _member(self, owner: Referent, name: str, seen: set[tuple[File, str]], importer: str = "") -> list[Referent]:
        if isinstance(owner, Library):
            dotted = f"{owner.name}.{name}"
            return [self.find(importer or self.main.path, dotted) or _library(dotted)]
        if isinstance(owner, Symbol):
            return []
        found = self._global(owner, name, seen)
        submodule = self.find(owner.path, name, 1) if not found and Path(owner.path).name == "__init__.py" else None
        return [submodule] if submodule else found

    def _global(self, file: File, name: str, seen: set[tuple[File, str]]) -> list[Referent]:
        """`seen` ends a cycle of imports."""
        if (file, name) in seen:
            return []
        seen.add((file, name))
        own, stars = file.top_level.get(name, []), file.top_level.get("*", [])
        found: list[Referent] = []
        for statement in reversed(sorted(own + stars, key=lambda each: each.lineno) if stars else own):
            imports = [each for each in imports_in([statement], file.path) if each.name in (name, "*")]
            if statement in stars and imports:
                source = self.find(file.path, imports[0].module, imports[0].level)
                bound = self._member(source, name, seen) if source and source.exports(name) else []
            else:
                bound = self._follow(imports[-1], seen) if imports else [Symbol(file, name, statement)]
            found += bound
            # One that is sure to run hides those before it.
            if bound and statement in file.tree.body and not isinstance(statement, ast.For | ast.While | ast.Match):
                break
        return list(dict.fromkeys(found))


def import_root(path: Path, levels: int = 0) -> Path:
    """The folder above the file's packages. At least `levels` folders are packages, as its relative imports show."""
    folder = path.parent
    while folder != folder.parent and "." not in folder.name and (levels > 0 or disk.is_file(folder / "__init__.py")):
        folder, levels = folder.parent, levels - 1
    return folder


def search_path(path: str, root: Path) -> list[Path]:
    """Where a file's absolute imports may be, nearest first, up to the project's root or the top of its checkout."""
    parents = Path(path).parents
    checkout = next((folder for folder in parents[:_MOST_PARENTS] if disk.exists(folder / ".git")), root)
    inside = [folder for folder in parents if folder.is_relative_to(root) or folder.is_relative_to(checkout)]
    folders = [each for folder in (Path(path).parent, *inside, root) for each in (folder, folder / "src")]
    # The root may itself be the package.
    return list(dict.fromkeys([import_root(Path(path)), *folders, *([root.parent] if inside else [])]))


def _module_at(stem: str) -> str | None:
    """Python prefers a package to a module of the same name."""
    return next(filter(disk.is_file, (os.path.join(stem, "__init__.py"), f"{stem}.py")), None)


def _library(name: str) -> Library:
    return Library(_SYNONYMS.get(name, name))


def _is_outside(found: list[Referent]) -> bool:
    return all(isinstance(each, Library) for each in found)
