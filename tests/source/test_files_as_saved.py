import pytest

from tpulint.source.suppressions import Suppressions, read_directives

CLEAN = """import jax, jax.numpy as jnp
@jax.jit
def f(é, w):
    return é, é @ w
f(jnp.ones((1024, 300)), jnp.ones((300, 1024)))
"""


def test_every_way_of_saving_a_file_gives_the_clean_result(project):
    variants = {
        "clean.py": CLEAN.encode(),
        "bom.py": CLEAN.encode("utf-8-sig"),
        "crlf.py": CLEAN.replace("\n", "\r\n").encode(),
        "cr.py": CLEAN.replace("\n", "\r").encode(),
        "my models/res-net v1.5.py": CLEAN.encode(),
        "random.py": CLEAN.encode(),
        "jax/flax.py": CLEAN.encode(),
        "tabs.py": CLEAN.replace("    ", "\t").encode(),
        "latin.py": ("# coding: latin-1\n" + CLEAN).encode("latin-1"),
    }
    for name, data in variants.items():
        project.write(name, data)
    (project.root / "link.py").symlink_to(project.write(".store/real.py", CLEAN))
    places = {f["path"]: (f["line"], f["column"], f["end_column"]) for f in project.check().findings("TPU101")}
    expected = dict.fromkeys([*variants, "link.py"], (4, 15, 20))
    assert places == expected | {"tabs.py": (4, 12, 17), "latin.py": (5, 15, 20)}


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("a\nb  # tpulint: ignore[TPU101]\nc\n", [2]),
        ("a  # noqa # tpulint: ignore[TPU301, tpu1] pretrained\nb\n", [1]),
        ("a  # tpulint: ignore\nb\n", [1]),
        ("# tpulint: ignore[TPU101] pretrained\na\nb\n", [2]),
        ("f(\n  a,\n)  # tpulint: ignore[TPU101]\nb\n", [1, 2, 3]),
        ("a\nb\n# tpulint: ignore-file[TPU1]\n", [1, 2, 3, 4]),
        ("a  # tpulint: ignore[TPU102]\n", []),
        ("a  # tpulint: ignore[TPU101\n", []),
        ("a  # tpulint: ignored\n", []),
        ("a = '# tpulint: ignore[TPU101]'\n", []),
    ],
)
def test_the_lines_that_a_comment_silences(text, lines):
    assert [line for line in range(1, 5) if Suppressions(read_directives(text)).silences("TPU101", line)] == lines
