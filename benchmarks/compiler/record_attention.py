"""Print the compiler's cycles for a causal attention layer at several head sizes, one JSON line each.

usage: record_attention.py

The number of heads is fixed, so that all cases of one length hold the same scores and only the head size differs.
"""

import itertools
import json

from offline import compile_for, estimated_cycles, jax

jnp = jax.numpy
HEADS, TOKENS = 8, 8192
FORMS = {"time-first": "bthd", "heads-first": "bhtd"}


def attention(axes):
    queries, keys = axes.replace("t", "q"), axes.replace("t", "k")

    def attend(q, k, v):
        scores = jnp.einsum(f"{queries},{keys}->bhqk", q, k) * q.shape[-1] ** -0.5
        scores = jnp.where(jnp.tri(scores.shape[-1], dtype=bool), scores, -1e9)
        return jnp.einsum(f"bhqk,{keys}->{queries}", jax.nn.softmax(scores), v)

    return attend


for chip, length, (form, axes), size in itertools.product(
    ["v5e", "v6e"], [256, 1024], FORMS.items(), [32, 64, 80, 96, 128, 256]
):
    sizes = {"b": TOKENS // length, "t": length, "h": HEADS, "d": size}
    operand = jax.ShapeDtypeStruct([sizes[axis] for axis in axes], "bfloat16")
    compiled = compile_for(chip, attention(axes), [operand] * 3)
    entry = compiled.as_text().split("ENTRY")[1]
    case = {"chip": chip, "form": form, "length": length, "heads": HEADS, "size": size}
    case["cycles"] = estimated_cycles(compiled)
    case["copies"] = entry.count(" copy(")
    # The compiler may swap the layer for a kernel of its own, which has no cycle estimate.
    case["own_kernel"] = "tpu_custom_call" in entry
    case["temp_bytes"] = compiled.memory_analysis().temp_size_in_bytes
    print(json.dumps(case), flush=True)
