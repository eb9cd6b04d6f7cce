"""In each project layout, the source rules, size origins and discovery reach the definition that Python does."""

import os
import subprocess
import sys
from typing import NamedTuple

import pytest

# Each reader shows which `fit` it reached: the source rules report the mask, origins point at the size, and discovery
# gets the size only by seeing that the loop is a job and reading past it.
FIT = """
def fit(x):
    while True:
        x = x[x > 0]
    return {size}
"""
RIGHT, WRONG = FIT.format(size=300), FIT.format(size=200)
MAIN = """{imports}
print({callee}.__code__.co_filename)
WIDTH = {callee}(None)
import jax
def mlp(x):
    return x @ jax.numpy.ones((1024, WIDTH)) @ jax.numpy.ones((WIDTH, 1024))
def train(batch):
    return jax.jit({callee})(batch)
"""


class Layout(NamedTuple):
    imports: str
    callee: str
    files: dict[str, str]
    main: str = "train.py"
    command: str = "train.py"


def package(init, **modules):
    return {"pkg/__init__.py": init, **{f"pkg/{name}.py": text for name, text in modules.items()}}


LAYOUTS = {
    "sibling": Layout("from a import fit", "fit", {"a.py": RIGHT}),
    "re-export": Layout("import pkg", "pkg.fit", package("from .a import fit", a=RIGHT)),
    "renamed re-export": Layout("from pkg import go", "go", package("from .a import fit as go", a=RIGHT)),
    "import a.b": Layout("import pkg.a", "pkg.a.fit", package("", a=RIGHT)),
    "import a.b as c": Layout("import pkg.a as c", "c.fit", package("", a=RIGHT)),
    "submodule that its package imports": Layout("from pkg import a", "a.fit", package("from . import a", a=RIGHT)),
    "function named as its module": Layout("from pkg import fit", "fit", package("from .fit import fit", fit=RIGHT)),
    "star": Layout("from a import *", "fit", {"a.py": RIGHT}),
    "last star wins": Layout("from a import *\nfrom b import *", "fit", {"a.py": WRONG, "b.py": RIGHT}),
    "star keeps to __all__": Layout(
        "import pkg", "pkg.fit", package("from .a import *\nfrom .b import *", a=RIGHT, b=f"__all__ = []{WRONG}")
    ),
    "star hides a definition": Layout("from a import fit", "fit", {"a.py": f"{WRONG}from b import *", "b.py": RIGHT}),
    "definition hides an import": Layout("import a", "a.fit", {"a.py": f"from b import fit{RIGHT}", "b.py": WRONG}),
    "package hides a module": Layout("from pkg import fit", "fit", {"pkg.py": WRONG, **package(RIGHT)}),
    "namespace package": Layout("import ns.deep.a", "ns.deep.a.fit", {"ns/deep/a.py": RIGHT}),
    "fallback import": Layout(
        "try:\n    from absent_kernels import fit\nexcept ImportError:\n    from a import fit", "fit", {"a.py": RIGHT}
    ),
    "unused fallback": Layout(
        "from pkg import fit",
        "fit",
        package("try:\n    from .a import fit\nexcept ImportError:\n    from .b import fit", a=RIGHT, b=WRONG),
    ),
    "import under with": Layout(
        "import pkg", "pkg.fit", package("with memoryview(b''):\n    from .a import fit", a=RIGHT)
    ),
    "main guard": Layout(
        "import a", "a.fit", {"a.py": "from b import fit\nif __name__ == '__main__':\n    fit = 0", "b.py": RIGHT}
    ),
    "relative": Layout("from ..a import fit", "fit", package("", a=RIGHT), "pkg/sub/train.py", "-m pkg.sub.train"),
    "src": Layout(
        "from pkg.a import fit", "fit", {"src/pkg/__init__.py": "", "src/pkg/a.py": RIGHT}, "bin/t.py", "bin/t.py"
    ),
    "script's folder": Layout("import a", "a.fit", {"a.py": WRONG, "bin/a.py": RIGHT}, "bin/t.py", "bin/t.py"),
    "script's folder, for its helper": Layout(
        "from pkg import fit",
        "fit",
        {"src/pkg/__init__.py": "from a import fit", "bin/a.py": RIGHT},
        "bin/t.py",
        "bin/t.py",
    ),
    "module named as its package": Layout(
        "from pkg import fit", "fit", package("from .a import fit", a=RIGHT, pkg=WRONG), "pkg/train.py", "-m pkg.train"
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_reader_reaches_the_definition_that_python_does(layout, project):
    for name, text in {**layout.files, layout.main: MAIN.format(**layout._asdict())}.items():
        project.write(name, text)
    command = [sys.executable, "-BS", *layout.command.split()]
    printed = subprocess.run(command, capture_output=True, text=True, env={"PYTHONPATH": "src"}).stdout
    expected = os.path.relpath(printed.strip())
    assert RIGHT.strip() in layout.files[expected]

    result = project.targets("mlp(f32[1024, 1024])", file=layout.main)
    related = [each for finding in result.findings("TPU101") for each in finding["related"]]
    assert {
        "source rules": [finding["path"] for finding in result.findings("TPU201")],
        "origins": [each["path"] for each in related if each["message"].endswith("set here")],
        "discovery": [target["reason"] or target["matmul_flops"] for target in result.targets.values()],
    } == {"source rules": [expected], "origins": [expected], "discovery": [2 * 2 * 1024 * 1024 * 300]}


@pytest.mark.parametrize(
    "init",
    [
        "from . import a, b\nif a:\n    from .a import fit\nelse:\n    from .b import fit",
        "def __getattr__(name):\n    return getattr(__import__('importlib').import_module('pkg.a'), name)",
    ],
    ids=["conditional import", "lazy package"],
)
def test_discovery_follows_an_import_that_only_running_it_settles(init, project):
    main = MAIN.format(imports="from pkg import fit", callee="fit")
    for name, text in {**package(init, a=RIGHT, b=WRONG), "train.py": main}.items():
        project.write(name, text)
    (target,) = project.targets("mlp(f32[1024, 1024])", file="train.py").targets.values()
    assert (target["reason"] or target["matmul_flops"]) == 2 * 2 * 1024 * 1024 * 300
