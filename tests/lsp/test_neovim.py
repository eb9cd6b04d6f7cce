"""The set-up in docs/editor.md, in a real Neovim."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

LAYER = """\
WIDTH = 300
def layer(x, w):
    return ("🙂é", x @ w)[1]
def tpulint_targets():
    x, w = (jax.ShapeDtypeStruct(shape, jnp.bfloat16) for shape in ((8192, WIDTH), (WIDTH, 8192)))
    return {"layer": (lambda x, w: layer(x, w).max(), (x, w))}
"""


def is_recent():
    version = shutil.which("nvim") and subprocess.check_output(["nvim", "--version"], text=True)
    return version and tuple(map(int, re.findall(r"\d+", version)[:2])) >= (0, 10)


@pytest.mark.skipif(not is_recent(), reason="needs Neovim 0.10 or later")
def test_a_session_in_neovim(project, checkout, tmp_path_factory, assert_ended):
    home = tmp_path_factory.mktemp("home")
    (set_up,) = re.findall(r"(?s)```lua\n(.*?)```", (checkout / "docs/editor.md").read_text())
    (home / "init.lua").write_text(set_up)
    project.root = project.root / "my work"
    project.write("pyproject.toml", "")
    layer = project.model(LAYER, "layer.py")
    layer.write_bytes(layer.read_bytes().replace(b"\n", b"\r\n"))
    environment = os.environ | {f"XDG_{kind}_HOME": str(home) for kind in ("CONFIG", "DATA", "STATE")}
    environment["PATH"] = os.pathsep.join((os.path.dirname(sys.executable), environment["PATH"]))
    script = Path(__file__).with_name("session.lua")
    command = ["nvim", "--headless", "-n", "-u", home / "init.lua", "-S", script]
    subprocess.run(command, cwd=project.root, env=environment, stdin=subprocess.DEVNULL, check=True, timeout=600)

    seen = json.loads((project.root / "seen.json").read_text())
    assert "error" not in seen
    assert seen["marked"] == "x @ w"
    assert [(each["message"], each["location"]["range"]["start"]["line"]) for each in seen["related"]] == [
        ("300 is set here", 2)
    ]
    assert [(hint["position"]["line"], hint["label"]) for hint in seen["hints"]] == [(4, "100% of the step")]
    assert "bf16[8192,300] @ bf16[300,8192] runs as [8192,384] @ [384,8192]" in seen["hover"]
    added = "@jax.jit\ndef positive(x):\n    return x[x > 0]  # tpulint: ignore[TPU201]\n"
    assert layer.read_bytes().decode().endswith((LAYER.replace("300", "256") + added).replace("\n", "\r\n"))
    assert_ended(seen["workers"])
    assert_ended([seen["server"]])
