"""Print the compiler's cycles and temporary memory for random convolutions, one JSON line each.

usage: record_convolutions.py wide|narrow SEED COUNT

`wide` has enough channels for the MXU to set the time. `narrow` has few channels and large
images, which is where the layout that a convolution pins wastes memory.
"""

import json
import math
import random
import re
import sys

from offline import compile_for, jax, mxu_cycles, mxu_kernels

rng = random.Random(int(sys.argv[2]))


def wide():
    kind = rng.choice(["plain", "plain", "plain", "strided", "grouped", "transposed"])
    channels = [96, 128, 130, 160, 192, 200, 256, 260, 300, 320, 384, 400, 512, 520, 576, 640]
    inputs, outputs = rng.choices(channels, k=2)
    groups = rng.choice([2, 4, 8, 16, 32]) if kind == "grouped" else 1
    if groups > 1:
        inputs = outputs = groups * rng.choice([n for n in (8, 24, 32, 64, 96, 128, 160, 256) if n * groups <= 2048])
    batch = rng.choice([1, 4, 8, 12, 16, 32, 32, 64, 64, 100, 128, 128, 256])
    side = round(math.sqrt(40000 / batch) / 2) * 2
    return {
        "chip": rng.choice(["v5e", "v5e", "v6e"]),
        "dtype": "bfloat16",
        "batch": batch,
        "image": [2 * side if kind == "strided" else side] * 2,
        "window": [rng.choice([4, 6] if kind == "transposed" else [3, 3, 3, 5])] * 2,
        "inputs": inputs,
        "outputs": outputs,
        "groups": groups,
        "stride": 2 if kind == "strided" else 1,
        "upsample": 2 if kind == "transposed" else 1,
    }


def narrow():
    batch, rank = rng.choice([1, 1, 2, 4, 8, 16, 32, 64, 128, 256]), rng.choice([1, 2, 2, 2, 3])
    side = round((2**22 / batch) ** (1 / rank) / 8) * 8
    inputs, outputs = rng.choices([1, 2, 3, 4, 8, 16, 24, 32, 64], k=2)
    return {
        "chip": "v5e",
        "dtype": rng.choice(["bfloat16", "float32"]),
        "batch": batch,
        "image": [side] * rank,
        "window": [3] * rank,
        "inputs": inputs,
        "outputs": outputs,
        "groups": 1,
        "stride": 1,
        "upsample": 1,
    }


def compile_case(case):
    rank = len(case["image"])
    axes = "DHW"[-rank:]
    numbers = (f"N{axes}C", f"{axes}IO", f"N{axes}C")

    def convolve(x, w):
        if case["upsample"] > 1:
            return jax.lax.conv_transpose(x, w, [case["upsample"]] * rank, "SAME", dimension_numbers=numbers)
        return jax.lax.conv_general_dilated(
            x, w, [case["stride"]] * rank, "SAME", dimension_numbers=numbers, feature_group_count=case["groups"]
        )

    x = (case["batch"], *case["image"], case["inputs"])
    w = (*case["window"], case["inputs"] // case["groups"], case["outputs"])
    return compile_for(case["chip"], convolve, [jax.ShapeDtypeStruct(s, case["dtype"]) for s in (x, w)])


for _ in range(int(sys.argv[3])):
    case = {"wide": wide, "narrow": narrow}[sys.argv[1]]()
    compiled = compile_case(case)
    kernels = mxu_kernels(compiled)
    case["cycles"] = mxu_cycles(compiled)
    case["emitter"] = ",".join(re.search(r'"emitter":"(\w+)"', line)[1] for line in kernels)
    case["layout"] = ",".join(line.split(" = ")[1].split()[0] for line in kernels)
    case["temp_bytes"] = compiled.memory_analysis().temp_size_in_bytes
    print(json.dumps(case), flush=True)
