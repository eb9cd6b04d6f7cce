"""Print the compiler's cycle estimate for random batched bf16 matmuls, one JSON line each.

usage: record_batched.py SEED COUNT
"""

import json
import random
import sys

from offline import compile_for, jax, mxu_cycles

rng = random.Random(int(sys.argv[1]))

for index in range(int(sys.argv[2])):
    chip = ["v5e", "v6e"][index % 2]
    low = {"v5e": 520, "v6e": 1100}[chip]
    batch, m, k, n = rng.choice([2, 3, 8, 12]), rng.randint(low, 3000), rng.randint(2048, 5000), rng.randint(low, 2000)
    shapes = [jax.ShapeDtypeStruct(s, "bfloat16") for s in [(batch, m, k), (batch, k, n)]]
    compiled = compile_for(chip, lambda a, b: a @ b, shapes)
    case = {"chip": chip, "batch": batch, "m": m, "k": k, "n": n, "cycles": mxu_cycles(compiled)}
    print(json.dumps(case | {"copies": compiled.as_text().split("ENTRY")[1].count(" copy(")}), flush=True)
