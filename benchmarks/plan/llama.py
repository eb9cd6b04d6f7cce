"""The Llama training runs of `../hardware/timings.jsonl`, with their batch and policy as keywords."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "hardware"))
import published_programs

QKV = published_programs.QKV
POLICIES = {
    "full": {},
    "dots": {"keep": "dots"},
    "save_qkv": {"keep": QKV},
    "save_qkv_context": {"keep": (*QKV, "context")},
    "offload_qkv": {"offload": ("input", *QKV)},
    "offload_qkv_out": {"offload": ("input", *QKV, "out")},
    "offload_context_down": {"offload": ("context", "down")},
}


def tpulint_targets(case, per_device_batch, policy):
    published = published_programs.CASES[case]
    model, devices, _, *rest = published.args
    options = {**published.keywords, "keep": (), "offload": (), **POLICIES[policy]}
    return {case: published.func(model, devices, per_device_batch, *rest, **options)}
