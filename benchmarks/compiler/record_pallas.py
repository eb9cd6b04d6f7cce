"""Print whether the compiler takes each Pallas kernel, and the memory that it needs, one JSON line each.

usage: record_pallas.py [GROUP ...] > pallas.jsonl
"""

import json
import re
import sys

from offline import compile_for, jax

# isort: split
from pallas_cases import GROUPS, MIB

KINDS = {"v5e": "TPU v5 lite", "v5p": "TPU v5", "v6e": "TPU v6 lite", "v7x": "TPU7x"}


def on(chip):
    """Pallas asks the mesh which chip it lowers for."""
    device = jax.sharding.AbstractDevice(KINDS.get(chip, f"TPU {chip}"), 1 + (chip in ("v4", "v5p")), "tpu")
    mesh = jax.sharding.AbstractMesh((1,), ("device",), (jax.sharding.AxisType.Auto,), abstract_device=device)
    return jax.sharding.use_abstract_mesh(mesh)


def refusal(words):
    space = re.search(r"(?:space[= ]|scoped )(vmem|smem)", words)
    if not space:
        return {"outcome": "refused", "error": words.splitlines()[0].partition("Block spec for")[0].strip()[:240]}
    sizes = re.search(r"(?:Used|with size) ([\d.]+)M (?:of|and limit) ([\d.]+)M", words)
    figures = (
        {"needed_bytes": round(float(sizes[1]) * MIB), "limit_bytes": round(float(sizes[2]) * MIB)} if sizes else {}
    )
    return {"outcome": space[1], **figures}


def outcome(chip, function, arguments):
    donated = [index for index, info in enumerate(_traced(function, arguments)) if info.donated]
    try:
        with on(chip):
            compiled = compile_for(chip, function, arguments, donate_argnums=donated)
    except Exception as error:
        return refusal(str(error))
    kernel = compiled.as_text().partition('custom_call_target="tpu_custom_call"')[2]
    used = re.search(r'"used_scoped_memory_configs":\[(?:[^]]*?"memory_space":"1"[^]]*?"size":"(\d+)")?', kernel)
    return {
        "outcome": "compiled",
        "needed_bytes": int(used[1] or 0),
        "temporary_bytes": compiled.memory_analysis().temp_size_in_bytes,
    }


def _traced(function, arguments):
    return function.trace(*arguments).args_info[0] if hasattr(function, "trace") else ()


for group in sys.argv[1:] or GROUPS:
    for name, chip, function, arguments in GROUPS[group]():
        print(
            json.dumps({"group": group, "case": name, "chip": chip, **outcome(chip, function, arguments)}), flush=True
        )
