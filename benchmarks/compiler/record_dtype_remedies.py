"""Print what the compiler makes of each fault in dtype_remedies.py and of its remedy, one JSON line for each pair.

usage: record_dtype_remedies.py [NAME ...]
"""

import json
import sys

from dtype_remedies import PAIRS
from offline import compile_for, estimated_cycles, jax


def figures(chip, function, arguments):
    compiled = compile_for(chip, function, arguments)
    return {"cycles": estimated_cycles(compiled), "bytes": int(compiled.cost_analysis()["bytes accessed"])}


for name in sys.argv[1:] or PAIRS:
    pair = PAIRS[name]
    with jax.enable_x64(pair.x64):
        sides = {"before": figures(pair.chip, *pair.before), "after": figures(pair.chip, *pair.after)}
    print(json.dumps({"name": name, "code": pair.code, "chip": pair.chip, **sides}), flush=True)
