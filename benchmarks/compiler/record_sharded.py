"""Print each device's matmuls, collectives and memory for the layouts of the sharded fixture, one JSON line each.

usage: record_sharded.py [LAYOUT ...]
"""

import json
import math
import re
import runpy
import sys
from collections import Counter
from pathlib import Path

from offline import crash_quietly, np, topologies

fixture = runpy.run_path(str(Path(__file__).parents[2] / "fixtures" / "sharded_transformer.py"))
devices = topologies.get_topology_desc("v5e:2x4", platform="tpu").devices
crash_quietly()
# By default the compiler cuts a device's matmul into ring steps, to overlap it with a collective.
WHOLE_MATMULS = {"xla_jf_spmd_threshold_for_windowed_einsum_mib": 1_000_000}
WHOLE_MATMULS |= {f"xla_tpu_enable_windowed_einsum_for_{kind}": False for kind in ("all_gather", "reduce_scatter")}


def matmuls(text):
    """The compiler writes each as a convolution. The element counts of its three arrays fix its sizes."""
    shapes = dict(re.findall(r"%([\w.\-]+) = \w+\[([\d,]*)\]", text))
    for names in re.findall(r"%([\w.\-]+) = \S+ convolution\(%([\w.\-]+), %([\w.\-]+)\)", text):
        result, *operands = (math.prod(map(int, shapes[name].split(","))) for name in names)
        yield [*sorted(operands), result]


for name in sys.argv[1:] or fixture["LAYOUTS"]:
    step, arguments = fixture["target"](np.reshape(devices, fixture["LAYOUTS"][name]))
    compiled = step.lower(*arguments).compile(WHOLE_MATMULS)
    text, memory = compiled.as_text(), compiled.memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    collectives = re.findall(r" (all-gather|all-reduce|reduce-scatter|all-to-all|collective-permute)[\w-]*\(", text)
    row = {
        "name": name,
        "argument_bytes": memory.argument_size_in_bytes,
        "peak_bytes": held + memory.temp_size_in_bytes,
        "matmuls": sorted(matmuls(text)),
        "collectives": Counter(collectives),
    }
    print(json.dumps(row), flush=True)
