"""Programs around a jitted step. Each is really run with the donation, to show that the proof's verdict is right."""

import contextlib
import io
import json
import runpy
import sys
import textwrap

import pytest

from tpulint.commands.fix.donation import donation
from tpulint.commands.fix.edits import edited
from tpulint.commands.fix.uses import WholeProject
from tpulint.ir.program import Frame
from tpulint.source.files import Sources

MODEL = """\
import contextlib, copy, functools, typing
import jax, jax.numpy as jnp, numpy as np
@jax.jit
def step(state, x):
    return jax.tree.map(lambda p: p * 0.5 + jnp.sum(jax.tree.leaves(x)[0]), state)
def init():
    return {"w": jnp.ones(4), "b": jnp.zeros(4)}
def show(tree):
    print([float(leaf.sum()) for leaf in jax.tree.leaves(tree)])
xs = [1.0, 2.0, 3.0]
"""
LOOP = "for x in xs:\n    state = step(state, x)\n"
TRAIN = f"state = init()\n{LOOP}"
PAIR = "class Pair(typing.NamedTuple):\n    a: dict\n    b: dict\n"
FLAX = """\
import flax.linen as nn, optax
from flax.training.train_state import TrainState
TABLE = jnp.ones(4)
class Net(nn.Module):
    @nn.compact
    def __call__(self, x):
        return x * self.param("w", {}, (4,))
def main():
    model = Net()
    params = model.init(jax.random.key(0), jnp.ones(4))
    state = TrainState.create(apply_fn=model.apply, params=params, tx=optax.adam(0.1))
    state = step(state, 1.0)
    show(state)
main()
main()
"""


def function(head, body):
    return f"def {head}:\n{textwrap.indent(body, '    ')}\n"


SOUND = {
    "a loop": TRAIN + "show(state)",
    "a function that makes its state": function("train()", TRAIN + "return state") + "show(train())\nshow(train())",
    "an epoch whose caller lets go": function("epoch(state)", LOOP + "return state")
    + "state = init()\nfor _ in range(2):\n    state = epoch(state)\n    show(state)",
    "logged numbers": "losses = []\n" + TRAIN + "    losses.append(float(state['w'].sum()))\nprint(losses)",
    "a new name": TRAIN.replace("state = step", "new = step") + "    state = new\nshow(state)",
    "a copy of the best": TRAIN + "    if x == 1:\n        best = jax.tree.map(jnp.copy, state)\nshow(best)",
    "a host copy": "kept = []\n" + TRAIN + "    kept.append(jax.device_get(state))\nshow(kept)",
    "a deep copy as the target": PAIR + "p = init()\nstate = Pair(p, copy.deepcopy(p))\n" + LOOP + "show(state)",
    "layers in a list": "state = []\nfor n in (2, 3):\n    state.append((jnp.ones(n), jnp.zeros(n)))\n" + LOOP,
    "a comprehension": "state = {k: v.astype('float32') for k, v in init().items()}\n" + LOOP + "show(state)",
    "a cast": "state = jax.tree.map(lambda p: p.astype('float32'), init())\n" + LOOP + "show(state)",
    "either branch": TRAIN + "    if x > 1:\n        state = step(state, x)\n    else:\n        state = step(state, 0)",
    "a keyword": "state = init()\nstate = step(x=1.0, state=state)\nshow(state)",
    "a class of the project's": PAIR + "state = Pair(a=init(), b=init())\n" + LOOP + "show(state.a)",
    "weights and an optimizer's state": "import optax\ntx = optax.adam(0.1)\n"
    + function("main()", "p = init()\nstate = p, tx.init(p)\n" + LOOP + "show(state)")
    + "main()",
    "a TrainState": FLAX.format("nn.initializers.ones"),
    "an importer that lets go": {
        "main.py": "from model import init, show, step as update\ns = init()\ns = update(s, 1.0)\nshow(s)"
    },
    "another function of that name": {
        "model.py": TRAIN,
        "main.py": "import model\ndef step(a, b):\n    return a\nprint(step(1, 2))\nmodel.show(model.state)",
    },
}
HARMFUL = {
    "a cached source": (
        "@functools.cache\n" + function("load()", "return init()") + "state = load()\n" + LOOP + "show(load())",
        "comes from `load`",
    ),
    "a global source": (
        "START = init()\n" + function("train()", "state = START\n" + LOOP) + "train()\ntrain()",
        "`START`",
    ),
    "a lazy global": (
        "W = None\n"
        + function("load()", "global W\nif W is None:\n    W = init()\nreturn W")
        + function("train()", "state = load()\n" + LOOP)
        + "train()\ntrain()",
        "`W`",
    ),
    "a shallow copy": ("first = init()\nstate = dict(first)\n" + LOOP + "show(first)", "`first`"),
    "a cast that does nothing": (
        "first = init()\nstate = jax.tree.map(lambda p: p.astype('float32'), first)\n" + LOOP + "show(first)",
        "`first`",
    ),
    "an attribute": (
        "class Run:\n    start = init()\n" + "state = Run.start\n" + LOOP + "show(Run.start)",
        "attribute `start`",
    ),
    "a caller that keeps it": (
        function("train(state)", LOOP + "return state") + "first = init()\ntrain(first)\nshow(first)",
        "`first`",
    ),
    "a default argument": (function("train(state=init())", LOOP) + "train()\ntrain()", "belongs to the caller"),
    "the best state": (TRAIN + "    if x == 1:\n        best = state\nshow(best)", "`best`"),
    "a part of it": (TRAIN + "    if x == 1:\n        best = state['w']\nshow(best)", "`best`"),
    "an average that starts as the weights": (
        "state = ema = init()\n" + LOOP + "    ema = jax.tree.map(jnp.add, ema, state)",
        "`ema`",
    ),
    "a target network": (PAIR + "p = init()\nstate = Pair(p, p)\n" + LOOP, "twice"),
    "a target that is synced": (
        PAIR + "state = Pair(init(), init())\n" + LOOP + "    state = state._replace(b=state.a)",
        "twice",
    ),
    "tied in place": (TRAIN + "    state['b'] = state['w']", "twice"),
    "tied in a helper": (function("make()", "z = jnp.zeros(4)\nreturn [z, z]") + "state = make()\n" + LOOP, "twice"),
    "a repeated list": ("state = [jnp.zeros(4)] * 2\n" + LOOP, "twice"),
    "a comprehension of one array": ("z = jnp.zeros(4)\nstate = [z for _ in range(2)]\n" + LOOP, "twice"),
    "a deep copy of tied weights": ("z = jnp.zeros(4)\nstate = copy.deepcopy([z, z])\n" + LOOP, "deepcopy"),
    "two arguments": ("state = init()\nstate = step(state, state['w'])", "share an array"),
    "a history": ("history = []\n" + TRAIN + "    history.append(state)\nshow(history)", "`history`"),
    "a history in a helper": (
        "H = []\n"
        + function("log(s)", "H.append(s)")
        + function("train()", TRAIN + "    log(state)")
        + "train()\nshow(H)",
        "is stored",
    ),
    "a history under another name": (
        "a = []\nb = a\nstate = init()\nb.append(state)\n" + LOOP + "show(a)",
        "`a`",
    ),
    "a closure": (
        function("scorer(p)", "return lambda: show(p)") + "state = init()\nscore = scorer(state)\n" + LOOP + "score()",
        "other code can read",
    ),
    "a partial": ("state = init()\nscore = functools.partial(show, state)\n" + LOOP + "score()", "may keep it"),
    "a generator": (function("run()", TRAIN + "    yield state") + "show(list(run()))", "yielded"),
    "a rollback": (
        "state = init()\nfor x in xs:\n    old = state\n    state = step(state, x)\n    state = old if x else state",
        "`old`",
    ),
    "a rejected step": (
        "state = init()\nfor x in xs:\n    new = step(state, x)\n    if x == 2:\n        continue\n    state = new",
        "`state`",
    ),
    "a retry": (
        "state = init()\ntry:\n    new = step(state, 1.0)\n    raise ValueError\nexcept ValueError:\n    show(state)",
        "`state`",
    ),
    "an old value beside the new": ("state = init()\nshow((state, step(state, 1.0)))", "`state`"),
    "a sweep": ("state = init()\nshow([step(state, x) for x in xs])", "`state`"),
    "a step that is passed on": (TRAIN + "list(map(step, [state, state], xs))", "passed on"),
    "a step under another name": (TRAIN + "again = step\nagain(state, 1.0)\nshow(state)", "passed on"),
    "an initializer that hands out a global": (FLAX.format("lambda *_: TABLE"), "initializer"),
    "a test in a far folder": (
        {
            "model.py": TRAIN,
            "a/b/tests/main.py": "import model as m\ns = m.init()\nm.step(s, 1.0)\nm.show(s)",
        },
        "a/b/tests/main.py:4",
    ),
    "a renamed re-export": (
        {
            "model.py": TRAIN,
            "api.py": "from model import step as update",
            "main.py": "from api import *\nimport model\ns = model.init()\nupdate(s, 1.0)\nmodel.show(s)",
        },
        "main.py:5",
    ),
    "an importer of the first weights": (
        {"model.py": "first = init()\nstate = first\n" + LOOP, "main.py": "import model\nmodel.show(model.first)"},
        "main.py:2",
    ),
    "a look-up by name": (
        {"model.py": TRAIN, "main.py": "import model as m\ngetattr(m, 'step')(m.state, 1.0)\nm.show(m.state)"},
        "by name",
    ),
}


def notebook(code):
    return json.dumps({"cells": [{"cell_type": "code", "source": code}]})


UNPROVEN = {
    "no caller": ("", "no call of `step`"),
    "no caller's caller": (function("train(state)", LOOP), "no call of `train`"),
    "a global for others": (TRAIN + "    best = state", "`best`"),
    "an export": ("__all__ = ['step']\n" + TRAIN, "exported"),
    "a package": ({"model.py": TRAIN, "__init__.py": "from .model import step"}, "exported"),
    "a checkpoint manager": ("import orbax\nm = orbax.Manager()\n" + TRAIN + "    m.save(state)", "`m.save`"),
    "unpacked arguments": ("state = init()\nstate = step(*(state, 1.0))", "does not spell out"),
    "a package's weights": ("from zoo import W\nstate = jax.tree.map(jnp.asarray, W)\n" + LOOP, "`zoo.W`"),
    "a method": ("class T:\n    def go(self):\n        self.s = step(self.s, 1.0)", "is a method"),
    "a notebook": (
        {"model.py": TRAIN, "n.ipynb": notebook("from model import *\ns = init()\nstep(s, 1)\nshow(s)")},
        "n.ipynb:cell 1:4",
    ),
    "a magic": ({"model.py": TRAIN, "n.ipynb": notebook("from model import *\n%timeit step(state, 1)")}, "magic"),
    "a timed cell": ({"model.py": TRAIN, "n.ipynb": notebook("%%timeit\nimport model\nmodel.step(1, 1)")}, "magic"),
    "a skipped cell": ({"model.py": TRAIN, "n.ipynb": notebook("%%remote\nfrom model import step")}, "n.ipynb"),
    "a script with no suffix": (
        {"model.py": TRAIN, "bin/evaluate": "#!/usr/bin/env python\nfrom model import step\nprint(step)"},
        "bin/evaluate",
    ),
    "a broken file": ({"model.py": TRAIN, "b.py": "step(s, 1"}, "cannot be parsed"),
}


@pytest.fixture
def offer(tmp_path, monkeypatch):
    """Writes the files, and gives the donation that `fix` would offer."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(files, names=("state",)):
        files = {"model.py": files} if isinstance(files, str) else files
        for name, text in {**files, "model.py": MODEL + files.get("model.py", "")}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        path = str(tmp_path / "model.py")
        return donation(Frame(path, 4), list(names), WholeProject(path, tmp_path, Sources()))

    return write


def output(folder):
    try:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            runpy.run_path(str(next(folder.rglob("main.py"), folder / "model.py")))
    finally:
        for name in ("model", "api"):
            sys.modules.pop(name, None)
    return printed.getvalue()


def apply(edit, folder):
    (folder / "model.py").write_bytes(edited((folder / "model.py").read_bytes(), [edit]))


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_donation_is_proven_and_gives_the_same_numbers(name, offer, tmp_path):
    edit, doubt = offer(SOUND[name])
    before = output(tmp_path)
    apply(edit, tmp_path)
    assert (doubt, edit.text, output(tmp_path)) == ("", "donate_argnums=0", before)


@pytest.mark.parametrize("name", HARMFUL)
def test_a_donation_that_breaks_the_program_is_doubted(name, offer, tmp_path):
    files, words = HARMFUL[name]
    edit, doubt = offer(files)
    assert words in doubt
    output(tmp_path)
    apply(edit, tmp_path)
    with pytest.raises((RuntimeError, ValueError), match=r"deleted|donat"):
        output(tmp_path)


@pytest.mark.parametrize("name", UNPROVEN)
def test_a_user_that_is_out_of_sight_is_a_doubt(name, offer):
    files, words = UNPROVEN[name]
    assert words in offer(files).doubt


@pytest.mark.parametrize(
    ("jit", "is_proven"),
    [
        ("def main():\n    fast = jax.jit(step)\n    s = init()\n    s = fast(s, 1)", True),
        ("step = jax.jit(step)\n" + TRAIN, True),
        ("fast = jax.jit(step)\ns = init()\nstep(s, 1)\ns = fast(s, 1)", True),
        ("def make():\n    return jax.jit(step)", False),
        ("class T:\n    def __init__(self):\n        self.step = jax.jit(step)", False),
    ],
)
def test_a_jit_that_is_a_call(jit, is_proven, tmp_path):
    (path := tmp_path / "model.py").write_text(MODEL.replace("@jax.jit", "") + jit)
    _, doubt = donation(Frame(str(path), 4), ["state"], WholeProject(str(path), tmp_path, Sources()))
    assert (not doubt) == is_proven, doubt


@pytest.mark.parametrize(("after", "text"), [("", "(0, 1)"), ("show(x)", "0"), ("show(state)", "1")])
def test_only_the_proven_arguments_are_donated(after, text, offer):
    edit, doubt = offer(f"state, x = init(), init()\nstep(state, x)\n{after}", ["state", "x"])
    assert (edit.text, doubt) == (f"donate_argnums={text}", "")
