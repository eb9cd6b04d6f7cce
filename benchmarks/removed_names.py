"""Rewrites the table of names that jax has removed, from the release tags of a clone of jax.

python benchmarks/removed_names.py path/to/jax [WHEEL ...]

Wheels of jax stand for releases that the clone lacks.
"""

import ast
import json
import re
import subprocess
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

TABLE = Path(__file__).parents[1] / "tpulint/worker/compat/removed_names.json"
OLDEST = (0, 4, 10)
MODULES = [
    "jax",
    "jax.core",
    "jax.errors",
    "jax.experimental",
    "jax.experimental.compilation_cache.compilation_cache",
    "jax.experimental.pallas",
    "jax.experimental.pallas.tpu",
    "jax.experimental.pjit",
    "jax.interpreters.xla",
    "jax.lax",
    "jax.lib",
    "jax.lib.xla_bridge",
    "jax.nn",
    "jax.numpy",
    "jax.random",
    "jax.sharding",
    "jax.tree_util",
]
STUBS = {"jax.experimental.host_callback": "0.4.34"}
"""Later releases keep the name, but by the changelog it only raises."""


def git(*arguments: str) -> str:
    return subprocess.check_output(["git", "-C", sys.argv[1], *arguments], text=True)


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def exported(source: str) -> Iterator[str]:
    """jax marks an export with `as`, and lists in `_deprecations` a name that still works with its value."""
    for node in ast.parse(source).body:
        if isinstance(node, ast.ImportFrom | ast.Import):
            yield from (alias.asname for alias in node.names if alias.asname)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            name = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
            if name == "_deprecations" and isinstance(node.value, ast.Dict):
                pairs = zip(node.value.keys, node.value.values)
                yield from (key.value for key, entry in pairs if key and not ast.unparse(entry).endswith("None)"))
            yield name


def names_at(tag: str) -> set[str]:
    return names_in(git("ls-tree", "-r", "--name-only", tag, "jax/").split(), lambda path: git("show", f"{tag}:{path}"))


def names_in(paths: Iterable[str], read: Callable[[str], str]) -> set[str]:
    files = [path for path in paths if path.endswith(".py")]
    modules = {re.sub(r"(/__init__)?\.py$", "", path).replace("/", "."): path for path in files}
    names = {module for module in modules if module.rpartition(".")[0] in MODULES}
    for module in set(MODULES) & set(modules):
        source = read(modules[module])
        sources = [source, *(read(modules[other]) for other in re.findall(r"from (jax\S+) import \*", source))]
        names |= {f"{module}.{name}" for each in sources for name in exported(each)}
    return {name for name in names if "._" not in name and name.replace(".", "").isidentifier()}


def main() -> None:
    tagged = re.findall(r"(?m)^jax-v([\d.]+)$", git("tag"))
    releases = {version: names_at(f"jax-v{version}") for version in tagged if numbers(version) >= OLDEST}
    for path in sys.argv[2:]:
        with zipfile.ZipFile(path) as wheel:
            releases[Path(path).name.split("-")[1]] = names_in(
                wheel.namelist(), lambda file, wheel=wheel: wheel.read(file).decode()
            )
    versions = sorted(releases, key=numbers)
    last = {name: version for version in versions for name in releases[version]} | STUBS
    table = {version: " ".join(sorted(name for name in last if last[name] == version)) for version in versions[:-1]}
    TABLE.write_text(json.dumps({version: names for version, names in table.items() if names}, indent=0) + "\n")


if __name__ == "__main__":
    main()
