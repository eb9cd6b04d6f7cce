"""Sets one device's matmul FLOPs and collectives against those of XLA's own partitioner, on 8 CPU devices.

python benchmarks/partitioner/score.py               the programs of written.py
python benchmarks/partitioner/score.py 1000 1100     those that generated.py makes of these seeds
python benchmarks/partitioner/score.py 0 12 --record also writes XLA's figures for the tests
"""

import argparse
import json
import statistics
from pathlib import Path

import jax
import numpy as np
import xla
from generated import generate

from tpulint.cost.timeline import Timeline
from tpulint.hardware.chip_file import find_chip
from tpulint.worker.tracing.calls import trace_call
from tpulint.worker.tracing.frameworks import Call

DEVICES = 8
FLOPS_TOLERANCE = 0.02


def estimate(function, arguments):
    """Matmul FLOPs, and the bytes of collectives."""
    traced = trace_call(Call(lambda: function, arguments), train=False, build=lambda make: make(), devices=DEVICES)
    timeline = Timeline(traced.program, find_chip(f"v5e-{DEVICES}"))
    collectives = ((kernel.root, times) for kernel, times in timeline.kernels() if kernel.kind == "collective")
    sent = sum(
        times * op.params.get("sent_share", 1) * max(tensor.data_bytes for tensor in op.inputs + op.outputs)
        for op, times in collectives
    )
    return timeline.matmul_flops, sent


def programs(seeds):
    if seeds:
        for seed in range(*seeds):
            yield seed, *generate(seed, lambda shape, names: jax.sharding.Mesh(np.reshape(jax.devices(), shape), names))
    else:
        from written import PROGRAMS

        yield from ((name, "", *build()) for name, build in PROGRAMS.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("seeds", nargs="*", type=int)
    parser.add_argument("--record", action="store_true")
    options = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", DEVICES)
    rows, agreed, ratios = [], 0, []
    for name, description, function, arguments in programs(options.seeds):
        theirs, (flops, sent) = xla.figures(function, arguments), estimate(function, arguments)
        rows.append({"program": name, **theirs})
        ratio = (1 + sent) / (1 + sum(theirs["collective_bytes"].values()))
        ratios.append(max(ratio, 1 / ratio))
        if abs(flops - theirs["matmul_flops"]) <= FLOPS_TOLERANCE * theirs["matmul_flops"]:
            agreed += 1
        else:
            print(f"{name}: {flops / theirs['matmul_flops']:.2f} of XLA's FLOPs. {description}", flush=True)
    print(f"FLOPs are within {FLOPS_TOLERANCE:.0%} on {agreed} of {len(rows)} programs, with jax {jax.__version__}.")
    median, most = statistics.median(ratios), statistics.quantiles(ratios, n=10)[-1]
    print(f"The bytes of collectives are off by a median factor of {median:.2f}; 90% are within {most:.2f}.")
    if options.record:
        Path(__file__).with_name("recorded.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
