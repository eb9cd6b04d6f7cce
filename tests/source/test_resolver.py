"""The resolver on its own, with no worker."""

import ast
import os

import pytest

from tpulint.base.dependencies import state_of
from tpulint.session.chip_dependence import asks_for_chip
from tpulint.source import disk
from tpulint.source.bindings import assigned_value
from tpulint.source.files import Sources
from tpulint.source.resolver import Library, Resolver, Symbol


@pytest.fixture
def resolve(tmp_path):
    """Writes the files, and gives each candidate for a name in the first as `path:line`, `path` or a library's name."""

    def shown(found):
        if isinstance(found, Symbol):
            return f"{shown(found.file)}:{found.statement.lineno}"
        return found.name if isinstance(found, Library) else os.path.relpath(found.path, tmp_path)

    def resolve(name, files, substitutes=None, root=""):
        for path, text in files.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(text)
        sources = Sources({os.path.realpath(tmp_path / path): text for path, text in (substitutes or {}).items()})
        resolver = Resolver(str(tmp_path / next(iter(files))), tmp_path / root, sources.text)
        return [shown(each) for each in resolver.resolve(resolver.main, name)]

    return resolve


@pytest.mark.parametrize(
    ("name", "files", "expected"),
    [
        ("jnp.sort", {"m.py": "import jax.numpy as jnp"}, "jax.numpy.sort"),
        ("jax.numpy.sort", {"m.py": "import jax.numpy"}, "jax.numpy.sort"),
        ("a.xp.sort", {"m.py": "import a", "a.py": "from jax import numpy as xp"}, "jax.numpy.sort"),
        ("pjit", {"m.py": "from jax.experimental.pjit import pjit"}, "jax.jit"),
        ("jax.jit", {"m.py": "import jax", "jax/__init__.py": "jit = 0"}, "jax.jit"),
        ("wandb.log", {"wandb.py": "import wandb"}, "wandb.log"),
        ("wandb.log", {"m.py": "import wandb", "wandb/run/train.py": ""}, "wandb.log"),
        ("f", {"m.py": "try: from jax import f\nexcept ImportError: from a import f", "a.py": "f = 0"}, "jax.f"),
    ],
)
def test_a_library_symbol_has_its_qualified_name(name, files, expected, resolve):
    assert resolve(name, files)[0] == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"m.py": "x = 0\nx = 1\nx: int"}, ["m.py:2"]),
        ({"m.py": "x = 0\nif c: x = 1\nelse: from a import x", "a.py": "x = 2"}, ["a.py:1", "m.py:2", "m.py:1"]),
        ({"m.py": "try: x = f()\nexcept KeyError: x = 1"}, ["m.py:1", "m.py:2"]),
        ({"m.py": "x = 0\nfor x in y: pass"}, ["m.py:2", "m.py:1"]),
        ({"m.py": "from a import x", "a.py": "from m import x"}, []),
        ({"m.py": "from a import *", "a.py": "x = 0\nfrom m import *"}, ["a.py:1"]),
        ({"m.py": "from a import *", "a.py": "__all__ = []\n__all__ += ['x']\nx = 0"}, ["a.py:3"]),
        ({"m.py": "from a import *", "a.py": "__all__ = []\n__all__.append('x')\nx = 0"}, ["a.py:3"]),
        ({"m.py": "from a import x", "a.py": "x = ("}, []),
        ({"m.py": "from .absent import x"}, []),
        ({"m.py": "from . import x", "x.py": ""}, ["x.py"]),
        ({"m.py": "from ns import x", "ns/other.py": "", "src/ns/x.py": ""}, ["src/ns/x.py"]),
    ],
)
def test_the_candidates_for_a_global_come_likeliest_first(files, expected, resolve):
    assert resolve("x", files) == expected


def test_imports_are_found_above_the_root_only_within_a_checkout(resolve):
    files = {"examples/mnist/m.py": "from a import x", "a.py": "x = 0"}
    assert resolve("x", files, root="examples/mnist") == ["a.x"]
    assert resolve("x", files | {".git/HEAD": ""}, root="examples/mnist") == ["a.py:1"]


def test_a_substitute_is_read_in_place_of_its_file(resolve):
    files = {"m.py": "from a import x", "a.py": "x = 0", "b.py": "x = 1"}
    assert resolve("x", files, {"a.py": b"from b import x"}) == ["b.py:1"]


@pytest.mark.parametrize("changed", ["bin/pkg/a.py", "pkg/a/__init__.py", "pkg/a.py"])
def test_whatever_would_change_the_answer_is_noted_for_the_cache(changed, resolve, tmp_path):
    read = {}
    with disk.noting(read):
        assert resolve("x", {"bin/m.py": "from pkg.a import x", "pkg/a.py": "x = 0"}) == ["pkg/a.py:1"]
    assert all(state_of(*key) == state for key, state in read.items())
    (tmp_path / changed).parent.mkdir(exist_ok=True)
    (tmp_path / changed).write_text("x = 1")
    assert any(state_of(*key) != state for key, state in read.items())


@pytest.mark.parametrize("line", ["import pkg.a", "from pkg import a", "def f():\n    from .pkg.a import b"])
@pytest.mark.parametrize("asker", ["pkg/__init__.py", "pkg/a.py", "pkg/unused.py"])
def test_an_import_depends_on_the_chip_if_its_module_or_its_package_does(line, asker, resolve, tmp_path):
    resolve("a", {"m.py": line, "pkg/__init__.py": "", "pkg/a.py": ""} | {asker: "device.device_kind"})
    assert asks_for_chip(tmp_path / "m.py", tmp_path, Sources()) == (asker != "pkg/unused.py")


@pytest.mark.parametrize(
    ("statement", "expected"),
    [("x = f()", "f()"), ("a, x = 1, 2", "2"), ("a, (x, b) = f()", "f()[1][0]"), ("*a, x = f()", "f()[-1]")],
)
def test_a_name_gets_its_part_of_an_assignment(statement, expected):
    assert ast.unparse(assigned_value(ast.parse(statement).body[0], "x")) == expected
