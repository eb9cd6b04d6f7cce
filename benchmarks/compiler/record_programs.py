"""Print the compiler's memory, traffic and cycles for whole programs, one JSON line each.

usage: record_programs.py [--hlo FOLDER] [NAME ...]
"""

import argparse
import json
from pathlib import Path

from offline import compile_for, estimated_cycles
from programs import HELD_OUT, TUNED

parser = argparse.ArgumentParser()
parser.add_argument("--hlo", type=Path, help="keep each program's optimized HLO in this folder")
parser.add_argument("names", nargs="*")
options = parser.parse_args()

programs = TUNED | HELD_OUT
for name in options.names or programs:
    chip, step = programs[name]
    compiled = compile_for(chip, step.function, step.arguments, keep_unused=True, donate_argnums=step.donated)
    memory, text = compiled.memory_analysis(), compiled.as_text()
    if options.hlo:
        (options.hlo / f"{name}.txt").write_text(text)
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    # The compiler counts a loop's body once, and every branch.
    straight = " while(" not in text and " conditional(" not in text
    row = {
        "name": name,
        "chip": chip,
        "argument_bytes": memory.argument_size_in_bytes,
        "temp_bytes": memory.temp_size_in_bytes,
        "peak_bytes": held + memory.temp_size_in_bytes,
        "traffic_bytes": int(compiled.cost_analysis()["bytes accessed"]) if straight else None,
        "cycles": estimated_cycles(compiled) if straight else None,
    }
    print(json.dumps(row), flush=True)
