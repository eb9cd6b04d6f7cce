"""Print what the compiler makes of the Bad and Good examples on rule pages, one JSON line each.

usage: record_remedies.py CODE ...
"""

import ast
import json
import re
import shlex
import sys
from pathlib import Path

from offline import compile_for, estimated_cycles, jax

PAGES = Path(__file__).parents[2] / "rules"


class Arrays:
    def __init__(self, dtype):
        self.dtype = jax.numpy.dtype(dtype)

    def __getitem__(self, shape):
        return jax.ShapeDtypeStruct(shape if isinstance(shape, tuple) else (shape,), self.dtype)


NOTATION = {"bf16": Arrays("bfloat16"), "f32": Arrays("float32"), "i32": Arrays("int32"), "u32": Arrays("uint32")}


def figures(source):
    words = shlex.split(source.splitlines()[0])[1:]
    options = dict(zip(words[2::2], words[3::2]))
    call, names = ast.parse(options["--target"].replace("[]", "[()]"), mode="eval").body, {}
    exec(source, names)
    function, *arguments = (eval(ast.unparse(node), names | NOTATION) for node in (call.func, *call.args))
    donated = (0,) if "donate_argnums=0" in source else ()
    try:
        compiled = compile_for(options.get("--tpu", "v5e"), function, arguments, donate_argnums=donated)
    except jax.errors.JaxRuntimeError as error:
        return {"refused": str(error).splitlines()[0][:200]}
    memory, cost, text = compiled.memory_analysis(), compiled.cost_analysis(), compiled.as_text()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return {
        "cycles": estimated_cycles(compiled),
        "optimal_seconds": cost.get("optimal_seconds"),
        "traffic_bytes": int(cost["bytes accessed"]),
        "peak_bytes": held + memory.temp_size_in_bytes,
        "loops": text.count(" while("),
    }


for code in sys.argv[1:]:
    bad, good = re.findall(r"(?s)```python\n(.*?)```", (PAGES / f"{code}.md").read_text())
    print(json.dumps({"code": code, "bad": figures(bad), "good": figures(good)}), flush=True)
