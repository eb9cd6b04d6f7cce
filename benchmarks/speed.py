"""Print tpulint's time and memory over those of something comparable. `docs/speed.md` has the method.

usage: python benchmarks/speed.py [--runs N] [first] [compiler] [cached] [source] [folder] [growth]
"""

import argparse
import contextlib
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
FIXTURES = HERE.parent / "fixtures"
CACHED = [sys.executable, "-m", "tpulint", "--exit-zero"]
# A first run also notes what it reads and fills the cache, which --no-cache would spare it.
FRESH = ["sh", "-c", 'TPULINT_CACHE_DIR=$(mktemp -d -p "$TPULINT_CACHE_DIR") exec "$@"', "sh", *CACHED]
RESNET = """import haiku as hk, jax
net = hk.transform_with_state(lambda x: hk.nets.ResNet50(1000)(x, is_training=True))
"""
BILLION = "Config(vocab_size=32000, width=2048, hidden=5632, heads=16, layers=20)"
# For each file, its target, and a bare script's way to the same function `f` and its `args`.
MODELS = {
    "resnet.py": (
        "net(f32[128, 224, 224, 3])",
        """import jax
from resnet import net
x, key = jax.ShapeDtypeStruct((128, 224, 224, 3), "float32"), jax.ShapeDtypeStruct((2,), "uint32")
f, args = net.apply, (*jax.eval_shape(net.init, key, x), key, x)
""",
    ),
    "llama.py": (
        f"Llama({BILLION}, rngs)(i32[4, 1024])",
        f"""import jax
from flax import nnx
from llama import Config, Llama
graph, state = nnx.split(nnx.eval_shape(lambda: Llama({BILLION}, nnx.Rngs(0))))
f, args = lambda state, x: nnx.merge(graph, state)(x), (state, jax.ShapeDtypeStruct((4, 1024), "int32"))
""",
    ),
}
DEEP = """import jax, jax.numpy as jnp
def deep(x, w, layers):
    for _ in range(layers):
        x = x + jnp.tanh(x @ w) / jnp.linalg.norm(x, axis=-1, keepdims=True)
    return x
"""
PARSE = "import ast, pathlib\nfor path in pathlib.Path('source').glob('*.py'): ast.parse(path.read_bytes())"


def script(text):
    return [sys.executable, "-c", text]


def seconds(*commands):
    """Of all the commands in turn."""
    start = time.perf_counter()
    for command in commands:
        subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def family_of(root):
    parents = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parents[int(path.parent.name)] = int(path.read_bytes().rpartition(b")")[2].split()[1])
    family = {root}
    while children := {pid for pid, parent in parents.items() if parent in family} - family:
        family |= children
    return family


def proportional_mib(pid):
    """It splits each shared page among its sharers, so a fork's memory is not counted twice."""
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1024
    return 0


def peak_mib(command):
    """Of all its processes together. Sampling slows them, so this run is not timed."""
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, sum(map(proportional_mib, family_of(process.pid))))
            time.sleep(0.01)
    return peak


def show(title, mine, other, unit):
    print(f"{title}: {mine:.2f} against {other:.2f} {unit}, {mine / other:.3g}x", flush=True)


def compare(title, these, those, runs, *, memory=False):
    """The two take turns, after one run each that fills the disk's cache and Python's bytecode.

    The pair with the median ratio is shown, since a shared machine's speed drifts.
    """
    seconds(these[0], those[0])
    pairs = [(seconds(*these), seconds(*those)) for _ in range(runs)]
    show(title, *sorted(pairs, key=lambda pair: pair[0] / pair[1])[runs // 2], "s")
    if memory:
        show(f"{title}, memory", peak_mib(*these), peak_mib(*those), "MiB")


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)


def write_models(folder, count):
    encoder = (FIXTURES / "linen_encoder.py").read_text().replace("layers: int = 12", "layers: int = 2")
    for number in range(count):
        write(f"{folder}/model_{number}.py", encoder.replace("300", str(300 + number)))


def write_source(folder, least_lines):
    """From the installed jax."""
    lines = 0
    for number, path in enumerate(sorted(Path(importlib.util.find_spec("jax").origin).parent.rglob("*.py"))):
        if lines < least_lines:
            write(f"{folder}/file_{number}.py", text := path.read_text())
            lines += text.count("\n")


def first(runs):
    for name, (target, setup) in MODELS.items():
        ours, bare = [*FRESH, name, "--target", target], script(f"{setup}jax.make_jaxpr(f)(*args)")
        compare(f"{name}, first run against a bare trace", [ours], [bare], runs, memory=True)


def compiler(runs):
    if not importlib.util.find_spec("libtpu"):
        print("No figures against the compiler, which needs: pip install '.[compile]'")
        return
    # It sets the variables that keep libtpu off the network.
    offline = f"import sys\nsys.path.append({str(HERE / 'compiler')!r})\nfrom offline import compile_for\n"
    for name, (target, setup) in MODELS.items():
        compiling = script(f"{offline}{setup}compile_for('v5e', f, args)")
        compare(f"{name}, a compile against the first run", [compiling], [[*FRESH, name, "--target", target]], runs)


def cached(runs):
    for words in (*([name, "--target", target] for name, (target, _) in MODELS.items()), ["models"]):
        compare(f"{words[0]}, cached against the first run", [[*CACHED, *words]], [[*FRESH, *words]], runs)


def source(runs):
    write_source("source", 100_000)
    compare("--no-trace against ast.parse", [[*FRESH, "source", "--no-trace"]], [script(PARSE)], runs)


def folder(runs):
    together, one_by_one = [*FRESH, "models"], [[*FRESH, path] for path in Path("models").iterdir()]
    compare("50 models, together against one by one", [together], one_by_one, 1)
    one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), *together]
    compare("50 models, on all cores against one", [together], [one_core], runs)


def growth(runs):
    write("deep.py", DEEP)
    command = [*FRESH, "deep.py", "--train", "--target"]
    small, large = ([*command, f"deep(bf16[512, 300], bf16[300, 300], {layers})"] for layers in (300, 3000))
    compare("3,000 layers against 300, with --train", [large], [small], runs, memory=True)
    write_models("many", 500)
    compare("500 models against 50", [[*FRESH, "many"]], [[*FRESH, "models"]], 1, memory=True)


def main():
    cases = {case.__name__: case for case in (first, compiler, cached, source, folder, growth)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(cases))
    parser.add_argument("--runs", type=int, default=9)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(cases):
        parser.error(f"unknown case {min(unknown)}")
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as cache, contextlib.chdir(work):
        os.environ.update(TPULINT_CACHE_DIR=cache, JAX_PLATFORMS="cpu")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        write("resnet.py", RESNET)
        write("llama.py", (FIXTURES / "nnx_llama.py").read_text().split("model = Llama")[0])
        write_models("models", 50)
        for name in options.cases:
            cases[name](options.runs)


if __name__ == "__main__":
    main()
