"""Private names of jax, monkeypatches of it and tests of its version stay in `worker/compat/`."""

import ast
import re
from pathlib import Path

import pytest

WORKER = Path(__file__).parents[2] / "tpulint" / "worker"
PRIVATE_MODULE = re.compile(r"\bjaxlib\b|\bjax[./](_[a-z]|(interpreters|api_util|lib)\b)")
UNDOCUMENTED = {"raw_frames", "in_tracers", "is_high", "safe_arg_names", "index_map_jaxpr", "__version_info__"}
NOT_JAX = {
    *("_replace", "_asdict", "_fields"),  # named tuples
    *("_getframe", "_exit", "_current_frames", "_actions", "_mutually_exclusive_groups"),  # sys, os and argparse
    *("_signature", "_original_fn"),  # Equinox and Haiku
    *("_backend", "_uri_scheme"),  # etils
}
PATCHERS = {"setattr", "delattr", "wrap"}


def imported_names(node):
    if isinstance(node, ast.Import):
        return {alias.asname or alias.name.partition(".")[0]: alias.name for alias in node.names}
    if isinstance(node, ast.ImportFrom):
        return {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
    return {}


def of_jax(names):
    return {name for name, dotted in names.items() if dotted.partition(".")[0] == "jax"}


def text_of(node):
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def own_private_names(trees):
    """The attributes that the worker's own classes define."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    stored = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    members = (member for node in nodes if isinstance(node, ast.ClassDef) for member in node.body)
    fields = {node.attr for node in stored if ast.unparse(node.value) == "self"}
    named = (
        member.name if isinstance(member, ast.FunctionDef) else getattr(member, "target", None) for member in members
    )
    return fields | {getattr(name, "id", name) for name in named}


def hooks_in(source, own=frozenset(), has_own_parents=False):
    """Each as its line and its kind. The types are unknown, so any private attribute but ours counts as jax's."""
    tree = ast.parse(source)
    jax_names = {name for node in ast.walk(tree) for name in of_jax(imported_names(node))}

    def is_jax(node):
        while isinstance(node, ast.Attribute | ast.Subscript):
            node = node.value
        return isinstance(node, ast.Name) and node.id in jax_names

    def is_hook(name):
        is_private = re.fullmatch(r"_[a-z]\w*", name) and name not in NOT_JAX
        return is_private or name in UNDOCUMENTED or (name == "parent" and not has_own_parents)

    def kinds(node, parent):
        imports = (
            [alias.name for alias in node.names] if isinstance(node, ast.Import) else imported_names(node).values()
        )
        for dotted in imports:
            if PRIVATE_MODULE.search(dotted) or re.match(r"jax\b.*\._", dotted):
                yield "private module"
        if not isinstance(parent, ast.Expr) and PRIVATE_MODULE.search(text_of(node)):
            yield "private module"
        if isinstance(node, ast.Attribute):
            is_ours = ast.unparse(node.value) == "self" or (node.attr in own and not is_jax(node))
            if is_hook(node.attr) and not is_ours:
                yield "private attribute"
            elif is_jax(node) and PRIVATE_MODULE.fullmatch(ast.unparse(node)):
                yield "private module"
            if is_jax(node) and not isinstance(node.ctx, ast.Load):
                yield "monkeypatch"
            # It may be shown, or be part of a cache key.
            if is_jax(node) and node.attr == "__version__" and not isinstance(parent, ast.FormattedValue | ast.List):
                yield "version test"
        if isinstance(node, ast.Tuple) and node.elts[1:] and is_jax(node.elts[0]) and text_of(node.elts[1]):
            yield "monkeypatch"
        if isinstance(node, ast.Call) and node.args:
            function, first = ast.unparse(node.func), node.args[0]
            if function in PATCHERS and is_jax(first):
                yield "monkeypatch"
            if function in ("getattr", "hasattr", "setattr") and is_hook(text_of(node.args[1])):
                yield "private attribute"
            if is_jax(first) and (function == "hasattr" or (function == "getattr" and node.args[2:])):
                yield "version test"
            if function == "jax.config.values.get" or (function.endswith("version") and text_of(first) == "jax"):
                yield "version test"
        if isinstance(node, ast.Try) and node.handlers and any(of_jax(imported_names(each)) for each in node.body):
            yield "version test"

    pairs = ((node, parent) for parent in ast.walk(tree) for node in ast.iter_child_nodes(parent))
    return sorted({(node.lineno, kind) for node, parent in pairs for kind in kinds(node, parent)})


def test_no_hook_is_outside_compat():
    sources = {path.relative_to(WORKER): path.read_text() for path in WORKER.rglob("*.py")}
    outside = {path: text for path, text in sources.items() if path.parts[0] != "compat"}
    assert outside and len(outside) < len(sources)
    found = []
    for folder in {path.parent for path in outside}:
        texts = {path: text for path, text in outside.items() if path.parent == folder}
        own = own_private_names(map(ast.parse, texts.values()))
        # There, `parent` is that of a scope, a path or a stand-in.
        has_own_parents = folder.name in ("loading", "discovery", "standins")
        found += [(str(path), *hook) for path, text in texts.items() for hook in hooks_in(text, own, has_own_parents)]
    assert not found, found


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("from jax._src import core", "private module"),
        ("from jax import _src", "private module"),
        ("import jaxlib.xla_client", "private module"),
        ("from jax.interpreters import partial_eval", "private module"),
        ("jax.api_util.flatten_axes", "private module"),
        ("importlib.import_module('jax._src.pjit')", "private module"),
        ("sys.modules['jax._src.core']", "private module"),
        ("sharding._is_concrete", "private attribute"),
        ("getattr(key, '_base_array', key)", "private attribute"),
        ("tracer.parent", "private attribute"),
        ("getattr(tracer, 'parent', None)", "private attribute"),
        ("traceback.raw_frames()", "private attribute"),
        ("jax.Device.num_cores = 2", "monkeypatch"),
        ("from jax.sharding import Mesh as M; setattr(M, name, None)", "monkeypatch"),
        ("wrap(jax, 'device_put', f)", "monkeypatch"),
        ("wrapped((jax.random, 'key', f))", "monkeypatch"),
        ("jax.__version__ < '0.11'", "version test"),
        ("jax.__version__.startswith('0.10')", "version test"),
        ("importlib.metadata.version('jax')", "version test"),
        ("hasattr(jax, 'shard_map')", "version test"),
        ("getattr(jax.lax, 'pcast', None)", "version test"),
        ("jax.config.values.get('jax_new_option')", "version test"),
        ("try:\n    from jax import shard_map\nexcept ImportError:\n    pass", "version test"),
    ],
)
def test_a_hook_is_found(code, kind):
    assert hooks_in(f"import jax\n{code}") == [(2, kind)]


def test_public_uses_are_not_hooks():
    assert hooks_in("import jax\nprint(f'{jax.__version__}', getattr(jax.numpy, name), row._replace(a=self._a))") == []
