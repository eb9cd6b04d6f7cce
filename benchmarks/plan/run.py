"""Set `tpulint plan` against a sweep, and against the settings that Llama's published runs use.

usage: python benchmarks/plan/run.py [surfaces] [sweeps] [published] [--only TEXT]

With no part named, it runs all three, which takes about 20 minutes of CPU time.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from surfaces import surface

CHECKOUT = Path(__file__).resolve().parents[2]
SEEDS, SIZES = range(1000, 1300), (24, 60, 500)
"""Lower seeds shaped the search."""
DECODER, MLP = "fixtures/planned_decoder.py", "benchmarks/plan/mlp.py"
SWEEPS = {
    "Decoder: batch and policy": (
        f"{DECODER} --tpu v5e-8 --vary batch=8,16,32,64,128,256,512,1024 --vary remat=none,dots,full"
    ),
    "Decoder: also mesh and slice": (
        f"{DECODER} --vary batch=64:640:64 --vary remat=none,dots --vary tensor=1,2,4 --vary tpu=v5e-16,v6e-16"
    ),
    "MLP script: batches that the mesh rejects": (
        f"--command '{MLP} --batch {{batch}}' --tpu v5e-8 --vary batch=100:4000:100"
    ),
    "MLP: padded batches": f"{MLP} --tpu v5e --vary batch=4:2000:4",
    "MLP: batch, width, remat and slice, within 20 ms": (
        f"{MLP} --max-step-time 20ms --vary batch=4096:102400:4096 --vary width=1000,1024 --vary remat=true,false "
        "--vary tpu=v5e-4,v5e-8,v5e-16,v6e-4,v6e-8"
    ),
}
POLICIES = "full,save_qkv_context,offload_qkv,offload_qkv_out,offload_context_down"
PUBLISHED = {
    "llama3_8b_v6e_8": ("v6e-8", 3, "offload_qkv_out"),
    "llama3_8b_v6e_32": ("v6e-32", 3, "offload_qkv_out"),
    "llama3_8b_v6e_256": ("v6e-256", 4, "offload_qkv_out"),
    "llama3_70b_v6e_32": ("v6e-32", 2, "offload_qkv"),
    "llama3_70b_v6e_64": ("v6e-64", 2, "offload_qkv"),
    "llama3_70b_v7x_128": ("tpu7x-128", 2, "save_qkv_context"),
    "llama3_405b_v5p_1024": ("v5p-1024", 2, "offload_context_down"),
}
"""The slice, the batch of each device and the policy."""


def cpu_seconds():
    """Of all the processes that have ended. Unlike the clock, they hardly depend on the cores or on other work."""
    return os.times().children_user + os.times().children_system


def plan(arguments, cache=None):
    """The JSON, and the CPU seconds that it took. Without a `cache` folder, it starts with an empty one."""
    command = [sys.executable, "-m", "tpulint", "plan", "--output-format", "json", "--timeout", "600"]
    with tempfile.TemporaryDirectory() as empty:
        environment, start = os.environ | {"TPULINT_CACHE_DIR": cache or empty}, cpu_seconds()
        run = subprocess.run([*command, *shlex.split(arguments)], cwd=CHECKOUT, env=environment, stdout=subprocess.PIPE)
        return json.loads(run.stdout), cpu_seconds() - start


def score(result):
    best = result["best"]
    return best["examples_per_second"] / (best["dollars_per_hour"] if result["goal"] == "cost" else 1)


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def surfaces(_):
    row("Candidates", "Surfaces", "Within 1% of the sweep", "Worst", "Traces: median", "Most")
    for size in SIZES:
        results = []
        for each in (surface(seed, size) for seed in SEEDS):
            found, asked = each.search()
            results.append((each.shortfall(found), len(asked)))
        shortfalls, traces = zip(*results)
        within = sum(shortfall <= 0.01 for shortfall in shortfalls)
        row(
            f"About {size}", len(SEEDS), within, f"{max(shortfalls):.1%}", f"{statistics.median(traces):g}", max(traces)
        )


def sweeps(only):
    row("Grid", "Candidates", "Traces: plan", "Sweep", "CPU seconds: plan", "Sweep", "The plan's best is behind by")
    for name, arguments in SWEEPS.items():
        if only in name:
            (searched, seconds), (swept, sweep_seconds) = plan(arguments), plan(f"{arguments} --sweep")
            traces, times = (searched["traces"], swept["traces"]), (f"{seconds:.0f}", f"{sweep_seconds:.0f}")
            row(name, len(swept["candidates"]), *traces, *times, f"{1 - score(searched) / score(swept):.2%}")


def published(only):
    row("Run", "Published", "Its HBM", "The plan's best", "Published is behind by")
    for case, (tpu, batch, policy) in PUBLISHED.items():
        if only in case:
            fixed = f"benchmarks/plan/llama.py --goal speed --tpu {tpu} --vary case={case}"
            with tempfile.TemporaryDirectory() as cache:
                searched, _ = plan(f"{fixed} --vary per_device_batch=1:8 --vary policy={POLICIES}", cache)
                own, _ = plan(f"{fixed} --vary per_device_batch={batch} --vary policy={policy}", cache)
            (theirs,), best = own["candidates"], searched["best"]
            used = f"{theirs['peak_bytes'] / theirs['hbm_bytes']:.0%}" + ", does not fit" * (not theirs["fits"])
            chosen = f"{best['values']['per_device_batch']}, {best['values']['policy']}"
            behind = 1 - theirs["examples_per_second"] / best["examples_per_second"]
            row(case, f"{batch}, {policy}", used, chosen, f"{behind:.1%}")


def main():
    parts = {part.__name__: part for part in (surfaces, sweeps, published)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--only", default="", help="the rows whose name has this text")
    options = parser.parse_args()
    for name in options.parts or parts:
        parts[name](options.only)
        print()


if __name__ == "__main__":
    main()
