"""A line that ends in `# <target>: <size> ...` is where that target's findings must say the size is set."""

import re

import pytest

from tpulint.source.files import Sources
from tpulint.static.origins.evaluation import Evaluator
from tpulint.static.origins.project import ProjectFiles
from tpulint.static.origins.values import Context

MODELS = """
import argparse
import dataclasses
import equinox as eqx
import flax.linen as nn
from flax import nnx
import sizes

parser = argparse.ArgumentParser()
parser.add_argument("--wide-size", type=int, default=330)  # flag: 330
args = parser.parse_args()
UNRELATED_STEPS = 300
FIRST = 300  # twins: 300
SECOND = 300  # twins: 300
SHAPED = 350  # shaped: 350

@dataclasses.dataclass
class Config:
    dim: int = 1024
    width: int = 600  # derived: 600
    hidden: int = 310  # default: 310

class Mlp(nn.Module):
    hidden: int = 320

    @nn.compact
    def __call__(self, x):
        return nn.Dense(x.shape[-1])(nn.Dense(self.hidden)(x))

class Twins(nn.Module):
    @nn.compact
    def __call__(self, x):
        return Mlp(SECOND)(Mlp(hidden=FIRST)(x))

class Gated(nn.Module):
    config: Config

    def setup(self):
        self.mlp = Mlp(int(8 / 3 * self.config.dim))  # expression: 2730

    def __call__(self, x):
        return self.mlp(x)

class Derived(nn.Module):
    config: Config

    @nn.compact
    def __call__(self, x):
        return nn.Dense(1024)(Mlp(4 * self.config.width)(nn.Dense(self.config.width)(x)))

class Heads(nn.Module):
    @nn.compact
    def __call__(self, x):
        size = x.shape[-1] and 768 // 8  # heads: 96
        q = nn.Dense(768)(x).reshape(8, 128, -1, size)
        return jnp.einsum("bqhd,bkhd->bhqk", q, q)

class Patches(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = jnp.concatenate([jnp.zeros((8, 1, 1024)), x], 1)  # patches: 197
        return (x @ x.swapaxes(1, 2)) @ x

def linear(inputs, outputs):
    return nnx.Linear(inputs, outputs, rngs=nnx.Rngs(0))

class Stateful(nnx.Module):
    def __init__(self, config):
        self.up, self.down = linear(config.dim, config.hidden), linear(config.hidden, config.dim)

    def __call__(self, x):
        return self.down(self.up(x))

class Tied(eqx.Module):
    layers: list

    def __init__(self, key):
        self.layers = [
            eqx.nn.Linear(1024, 340, key=key),  # tied: 340
            eqx.nn.Linear(340, 1024, key=key),  # tied: 340
        ]

    def __call__(self, x):
        return self.layers[1](self.layers[0](x))

def tpulint_targets():
    x, shaped = jnp.zeros((1024, 1024)), jax.ShapeDtypeStruct
    unseen = int("360")
    def mlp(x, w1, w2):
        return x @ w1 @ w2
    return {
        "twins": (Twins(), (x,)),
        "expression": (Gated(Config()), (x,)),
        "derived": (Derived(Config()), (x,)),
        "heads": (Heads(), (x,)),
        "patches": (Patches(), (jnp.zeros((8, 196, 1024)),)),
        "default": (Stateful(Config()), (x,)),
        "argument": (Stateful(Config(hidden=370)), (x,)),  # argument: 370
        "flag": (Stateful(Config(hidden=args.wide_size)), (x,)),
        "imported": (Stateful(Config(hidden=sizes.HIDDEN)), (x,)),
        "tied": (lambda model, x: jax.vmap(model)(x), (Tied(jax.random.key(0)), x)),
        "shaped": (mlp, (x, shaped((1024, SHAPED), "float32"), shaped((SHAPED, 1024), "float32"))),
        "unsure": (Stateful(Config(hidden=unseen)), (x,)),
    }
"""


@pytest.mark.nnx
def test_each_way_to_set_a_size(project):
    path = project.model(MODELS)
    project.write("sizes.py", "OTHER = 380\nHIDDEN = 380\n")
    marks = enumerate((re.search(r"# (\w+): (\d+)$", line) for line in path.read_text().split("\n")), 1)
    expected = {(mark[1], int(mark[2]), "model.py", line) for line, mark in marks if mark}
    findings = project.check("model.py").findings("TPU101")
    found = {
        (finding["target"], finding["cost"]["size"], related["path"], related["line"])
        for finding in findings
        for related in finding["related"]
        if related["message"].endswith(("set here", "joined here"))
    }
    assert found == expected | {("imported", 380, "sizes.py", 2)}
    counts = {name: sum(f["target"] == name for f in findings) for name in ("twins", "derived", "tied", "unsure")}
    assert counts == {"twins": 2, "derived": 1, "tied": 1, "unsure": 1}


def test_a_comment_at_the_origin_silences_every_line_and_an_idle_one_is_noted(project):
    project.model("""
        HIDDEN = 300  # tpulint: ignore[TPU101, TPU302] pretrained
        LAYERS = 2  # tpulint: ignore
        w = jax.random.normal(jax.random.key(0), (1024, HIDDEN))

        def mlp(x):
            h = x @ w
            return jnp.dot(h, w.T)  # tpulint: ignore[TPU601, TPU999]

        def unreached(x):
            return x @ x  # tpulint: ignore[TPU101]
    """)
    findings = project.targets("mlp(f32[1024, 1024])").findings()
    assert [(f["code"], f["line"], f["cost"]["codes"]) for f in findings] == [
        ("TPU003", 3, ["TPU302"]),
        ("TPU003", 4, [""]),
        ("TPU003", 9, ["TPU999"]),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "class Config:\n    width = 300\n" + "class Config(Config):\n    pass\n" * 2 + "Config().width\n",
        "def size(*others,\n         width=300):\n    return width\nsize(500)\n",
    ],
    ids=["a class redefined from itself", "a keyword-only parameter"],
)
def test_a_size_is_followed_through(text, tmp_path):
    path = tmp_path / "model.py"
    path.write_text(text)
    sources = ProjectFiles(str(path), tmp_path, Sources())
    numbers = Evaluator(sources, None).numbers(sources.main.tree.body[-1].value, Context(sources.main))
    assert [(number.value, number.place.line) for number in numbers] == [(300, 2)]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("train.py", "from model import Mlp\nmodel = Mlp(hidden=300)\n"),
        ("config.py", "def get_config():\n    return dict(hidden=300)\n"),
        ("config.py", "def get_config():\n    return dict(hidden=int('300'))\n"),
    ],
)
def test_a_size_is_found_beside_the_model_and_each_line_stands_under_its_file(file, text, project):
    model = "import flax.linen as nn\nclass Mlp(nn.Module):\n    hidden: int\n    @nn.compact\n"
    model += "    def __call__(self, x):\n        x = nn.Dense(self.hidden)(x)\n        return nn.Dense(32768)(x)\n"
    project.write("benchmarks/model.py", model)
    project.write(f"benchmarks/{file}", text)
    places = re.findall(r"(?:-->|:::) benchmarks/(\S+:\d+):", project.run("benchmarks/model.py").out)
    if "int(" in text:
        assert places == ["model.py:7"]
        assert "1 warning has no edit" in project.run("fix", "benchmarks/model.py").out
    else:
        assert places == ["model.py:7", f"{file}:2", "model.py:6"]


@pytest.mark.parametrize("grown", ["(*sizes, 128)", "list(sizes)"])
def test_a_container_that_is_built_from_itself_is_followed_once(grown, project):
    path = project.write("sizes.py", f"sizes = (300,)\nsizes = {grown}\nfor size in sizes:\n    print(size)\n")
    files = ProjectFiles(str(path), project.root, Sources())
    name = files.main.tree.body[-1].body[0].value.args[0]
    assert 300 in {number.value for number in Evaluator(files, None).numbers(name, Context(files.main))}
