"""Print tpulint's time over that of something comparable, each pair measured side by side, as the best of RUNS.

usage: python benchmarks/speed.py [RUNS]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax

FIXTURES = Path(__file__).parents[1] / "fixtures"
RUNS = int(sys.argv[1]) if sys.argv[1:] else 3
TPULINT = [sys.executable, "-m", "tpulint", "--exit-zero"]
RESNET = """import haiku as hk, jax
net = hk.transform_with_state(lambda x: hk.nets.ResNet50(1000)(x, is_training=True))
"""
BARE_RESNET = """import jax
from resnet import net
x, key = jax.ShapeDtypeStruct((128, 224, 224, 3), "float32"), jax.random.key(0)
jax.make_jaxpr(net.apply)(*jax.eval_shape(net.init, key, x), key, x)
"""
BILLION = "Config(vocab_size=32000, width=2048, hidden=5632, heads=16, layers=20)"
BARE_LLAMA = f"""import jax
from flax import nnx
from llama import Config, Llama
graph, state = nnx.split(nnx.eval_shape(lambda: Llama({BILLION}, nnx.Rngs(0))))
jax.make_jaxpr(lambda state, x: nnx.merge(graph, state)(x))(state, jax.ShapeDtypeStruct((4, 1024), "int32"))
"""
PARSE = "import ast, pathlib\nfor path in pathlib.Path('source').glob('*.py'): ast.parse(path.read_bytes())"


def seconds(*commands):
    """Of all the commands in turn."""
    start = time.perf_counter()
    for command in commands:
        subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def compare(title, ours, theirs):
    mine, other = map(min, zip(*((seconds(*ours), seconds(*theirs)) for _ in range(RUNS))))
    print(f"{title}: {mine:.2f} s against {other:.2f} s, {mine / other:.2f}x", flush=True)


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)


def main():
    write("resnet.py", RESNET)
    write("llama.py", (FIXTURES / "nnx_llama.py").read_text().split("model = Llama")[0])
    for name, target, bare in (
        ("resnet.py", "net(f32[128, 224, 224, 3])", BARE_RESNET),
        ("llama.py", f"Llama({BILLION}, rngs)(i32[4, 1024])", BARE_LLAMA),
    ):
        command = [*TPULINT, name, "--target", target]
        compare(f"{name}, first run against a bare trace", [[*command, "--no-cache"]], [[sys.executable, "-c", bare]])
        seconds(command)
        compare(f"{name}, cached against the first run", [command], [[*command, "--no-cache"]])

    lines = 0
    for number, path in enumerate(sorted(Path(jax.__file__).parent.rglob("*.py"))):
        if lines < 100_000:
            write(f"source/file_{number}.py", text := path.read_text())
            lines += text.count("\n")
    compare("--no-trace against ast.parse", [[*TPULINT, "source", "--no-trace"]], [[sys.executable, "-c", PARSE]])

    encoder = (FIXTURES / "linen_encoder.py").read_text().replace("layers: int = 12", "layers: int = 2")
    for number in range(50):
        write(f"models/model_{number}.py", encoder.replace("300", str(300 + number)))
    one_by_one = [[*TPULINT, "--no-cache", path] for path in Path("models").iterdir()]
    compare("50 models, together against one by one", [[*TPULINT, "--no-cache", "models"]], one_by_one)


with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
    os.chdir(folder)
    os.environ["TPULINT_CACHE_DIR"] = cache
    main()
