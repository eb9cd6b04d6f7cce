"""Sets the mesh and logical axis rules that Flax's partitioning metadata needs, which scripts set only in `main`."""

import ast
import contextlib
import functools
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
from jax.sharding import AxisType, Mesh

from tpulint.source.syntax import words_in
from tpulint.worker.compat.patches import wrapped, wrapped_set_mesh
from tpulint.worker.loading.scope import Scope
from tpulint.worker.runtime.frames import is_user_file, module_files
from tpulint.worker.tracing.frameworks import library

_METADATA = re.compile(r"with_(logical_)?partitioning|with_logical_constraint|Partitioned|sharding(_names)?=\(")
_MAKES_MESH = {"Mesh", "make_mesh"}
_RULES_NAME = re.compile(r"(?i)rules")


def _has_metadata(module: ModuleType) -> bool:
    own = map(Path, filter(is_user_file, (str(module.__file__), *module_files())))
    return any(path.is_file() and _METADATA.search(path.read_text(errors="replace")) for path in own)


def _first(scope: Scope, names: Iterator[str], fits: Callable[[Any], bool]) -> tuple[str, Any] | None:
    for name in names:
        with contextlib.suppress(Exception):
            if fits(value := scope.lookup(name)):
                return name, value
    return None


def _are_rules(value: Any) -> bool:
    return isinstance(value, tuple | list) and bool(value) and all(len(r) == 2 and type(r[0]) is str for r in value)


def put_mesh_in_force(module: ModuleType, scope: Scope) -> tuple[str, ...]:
    """Sets the file's mesh and rules for the rest of the process, and returns what that assumes."""
    if jax.device_count() == 1:
        return ()
    steps = [
        (step, words_in(step.node)) for step in scope.statements if isinstance(step.node, ast.Assign | ast.AnnAssign)
    ]
    candidates = (name for step, words in steps for name in step.binds if words & _MAKES_MESH or "mesh" in name.lower())
    mesh = _first(scope, candidates, lambda value: isinstance(value, Mesh))
    for name in ("nn", "nnx", "linen", "flax"):
        _first(scope, iter([name]), bool)
    linen, assumed = library("linen"), []
    if not (linen or library("nnx")) or not _has_metadata(module):
        return ()
    if jax.sharding.get_abstract_mesh().empty:
        if not mesh:
            return ()
        # Linen states its shardings as constraints, which only automatic axes take.
        kinds = mesh[1].axis_types if library("nnx") else (AxisType.Auto,) * len(mesh[1].axis_names)
        jax.set_mesh(Mesh(mesh[1].devices, mesh[1].axis_names, kinds))
        assumed.append(f"`{mesh[0]}` is the mesh in force")
    names = (name for step, _ in steps for name in step.binds if _RULES_NAME.search(name))
    spmd = sys.modules["flax.core.spmd"]
    if not spmd.get_logical_axis_rules() and (rules := _first(scope, names, _are_rules)):
        spmd.set_logical_axis_rules(rules[1])
        assumed.append(f"`{rules[0]}` are the logical axis rules")
    return tuple(assumed)


@contextlib.contextmanager
def keeping_contexts() -> Iterator[None]:
    """The logical axis rules and the mesh that `tpulint_targets()` builds under stay in force for its calls."""
    spmd = sys.modules.get("flax.core.spmd")
    rules: list[Any] = []
    meshes: list[Any] = []

    def noting(seen: list[Any], function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def noted(value: Any) -> Any:
            seen.append(value)
            return function(value)

        return noted

    places = [(library(framework), "logical_axis_rules") for framework in ("linen", "nnx")]
    places += [(sys.modules.get("flax.linen.partitioning"), "axis_rules")]
    patches = ((owner, name, functools.partial(noting, rules)) for owner, name in places if hasattr(owner, name))
    with wrapped(*patches), wrapped_set_mesh(functools.partial(noting, meshes)):
        yield
    if spmd and rules and all(each == rules[0] for each in rules):
        spmd.set_logical_axis_rules(rules[0])
        if len(set(meshes)) == 1:
            jax.set_mesh(meshes[0])
