"""A dtype edit keeps a dtype configurable, and leaves the numbers of the code's other users alone."""

import ast
import textwrap

import pytest

from tpulint.commands.fix.configured_dtype import configured_dtype
from tpulint.commands.fix.draft import Draft
from tpulint.commands.fix.mechanical import repairs
from tpulint.commands.fix.trials import Trials
from tpulint.session.config import Config
from tpulint.session.session import Selection, Session
from tpulint.source.files import Sources
from tpulint.source.module import File
from tpulint.source.text import SourceText

IMPORTS = "import jax, jax.numpy as jnp, numpy as np, flax.linen as nn\n"
MODELS = {
    "configurable": """
        class Net(nn.Module):
            dtype: jnp.dtype = jnp.float32
            @nn.compact
            def __call__(self, x):
                x = nn.Dense(1024, dtype=self.dtype)(x)
                for _ in range(6):
                    x = x + nn.gelu(nn.Dense(1024)(x))
                return x
    """,
    "plain": """
        class Net(nn.Module):
            @nn.compact
            def __call__(self, x):
                for _ in range(6):
                    x = x + nn.gelu(nn.Dense(1024)(x))
                return x
    """,
    "shared": """
        def block(x):
            return x + nn.gelu(nn.Dense(1024)(x))
        class Net(nn.Module):
            @nn.compact
            def __call__(self, x):
                exact = block(jnp.ones((8, 1024)))
                for _ in range(6):
                    x = block(x)
                return x, exact
    """,
    "discovered": """
        class Block(nn.Module):
            @nn.compact
            def __call__(self, x):
                return x + nn.gelu(nn.Dense(1024)(x))
        class Net(nn.Module):
            @nn.compact
            def __call__(self, x):
                for _ in range(6):
                    x = Block()(x)
                return x
        def probe():
            return Block().init_with_output(jax.random.key(0), np.ones((2, 1024)))
        if __name__ == "__main__":
            Net().init(jax.random.key(0), jnp.ones((16384, 1024), jnp.bfloat16))
    """,
    "scaled": """
        def attend(q):
            return jax.nn.softmax(q @ q.mT / np.sqrt(q.shape[-1])) @ q
    """,
    "any_scale": """
        def attend(q, d=128):
            return jax.nn.softmax(q @ q.mT / np.sqrt(d)) @ q
    """,
    "kept_scale": """
        SCALE = np.sqrt(128)
        def attend(q):
            return jax.nn.softmax(q @ q.mT / SCALE) @ q
        print(SCALE.dtype)
    """,
}
CALLS = {
    "configurable": "Net(dtype=bf16)(bf16[16384, 1024])",
    "plain": "Net()(bf16[16384, 1024])",
    "shared": "Net()(bf16[16384, 1024])",
}
APPLY = "Net({}).init_with_output(key, jnp.ones((2, 1024)))"
USERS = [
    ("configurable", APPLY.format(""), ""),
    ("configurable", APPLY.format("dtype=jnp.bfloat16"), "user.py:3"),
    ("configurable", APPLY.format("dtype=config.dtype"), "user.py:3"),
    ("configurable", APPLY.format("**settings"), "user.py:3"),
    ("configurable", APPLY.format("yaml.safe_load(text)"), "user.py:3"),
    ("plain", "", ""),
    ("plain", "model = Net()\nmodel.init(key, x)", ""),
    ("plain", APPLY.format(""), "user.py:3"),
    ("plain", "model = Net()\ndef test():\n    model.apply(w, x)", "user.py:5"),
    ("plain", "class Wider(Net): ...", "user.py:3"),
    ("discovered", "", "discovered.py:14"),
    ("shared", "", "also runs this line on f32"),
    ("scaled", "attend(jnp.ones((2, 2)))", ""),
    ("scaled", "attend(jnp.ones((2, 2), 'float16'))", "user.py:3"),
    ("scaled", "jax.config.update('jax_enable_x64', True)\nattend(x)", "user.py:4"),
    ("any_scale", "", ""),
    ("any_scale", "attend(x, np.ones(2))", "user.py:3"),
    ("kept_scale", "", "`SCALE` is also used"),
]


def test_every_other_user_whose_numbers_may_change_is_a_doubt(project):
    """One trace of each model serves all its users."""
    paths = {name: project.write(f"{name}.py", IMPORTS + textwrap.dedent(text)) for name, text in MODELS.items()}
    calls = {path: [CALLS.get(name, "attend(bf16[64, 1024, 128])")] for name, path in paths.items()}
    calls[paths["discovered"]] = []
    with Session(Config({}, None, True)) as session:
        targets = session.targets(Selection(list(map(str, calls)), calls))
        (traced,) = Trials(session, targets).run([Draft()])
    for name, user, words in USERS:
        project.write("user.py", f"{IMPORTS}from {name} import *\n{user}")
        own = {key: linted for key, linted in traced.targets.items() if key[0].path == paths[name]}
        (repair,) = repairs(traced._replace(targets=own, sources=Sources()))
        assert (words in repair.doubt, bool(repair.doubt)) == (True, bool(words)), (name, user, repair.doubt)


@pytest.mark.parametrize(
    ("code", "dtype"),
    [
        ("class A:\n dtype: Any\n def f(self): Layer()", "self.dtype"),
        ("class A:\n def g(self): Dense(dtype=self.cfg.kind)\n def f(self): Layer()", "self.cfg.kind"),
        ("class A:\n def f(self):\n  cfg = self.cfg\n  Dense(dtype=cfg.dtype)\n  Layer()", "cfg.dtype"),
        ("class A:\n def f(self):\n  Layer()\n  cfg = self.cfg\n  Dense(dtype=cfg.dtype)", ""),
        ("class A:\n def g(self, cfg): Dense(dtype=cfg.dtype)\n def f(self): Layer()", ""),
        ("class B:\n def g(self): Dense(dtype=self.c.d)\nclass A:\n c: C\n def f(self): Layer()", "self.c.d"),
        ("class B:\n def g(self): Dense(dtype=self.c.d)\nclass A:\n def f(self): Layer()", ""),
        ("KIND = pick()\ndef g(): Dense(dtype=KIND)\ndef f(): Layer()", "KIND"),
        ("def f(x, dtype): Layer()", "dtype"),
        ("def f(x): Dense(dtype=jnp.bfloat16, param_dtype=P), Layer()", ""),
    ],
)
def test_a_layer_gets_its_dtype_as_its_neighbours_do(code, dtype):
    file = File("model.py", SourceText(code))
    assert configured_dtype(next(call for call in file.calls if ast.unparse(call) == "Layer()"), file) == dtype
