"""Print what the compiler makes of each call in sweep_cases.py, one JSON line for each call and dtype.

usage: record_refusals.py CHIP [CASE ...]

Some calls abort the compiler, so a child process does the work and is started again after each abort.
"""

import json
import signal
import subprocess
import sys
import warnings

from offline import compile_for, jax
from sweep_cases import CASES, SHAPE

PATIENCE_SECONDS = 60


def verdict(chip, name, dtype):
    """None for a call that jax will not even trace."""
    call, argument = CASES[name][0], jax.ShapeDtypeStruct(SHAPE, dtype)
    try:
        jax.make_jaxpr(call)(argument)
    except Exception:
        return None
    try:
        compile_for(chip, call, [argument])
    except Exception as error:
        return f"refused: {str(error).strip().splitlines()[0][:160]}"
    return "compiles"


def work(chip, pending):
    warnings.simplefilter("ignore")
    jax.config.update("jax_enable_x64", True)
    for name, dtype in pending:
        signal.alarm(PATIENCE_SECONDS)
        print(json.dumps(verdict(chip, name, dtype)), flush=True)


def supervise(chip, pending):
    def settle(result):
        name, dtype = pending.pop(0)
        if result:
            print(json.dumps({"chip": chip, "case": name, "dtype": dtype, "result": result}), flush=True)

    while pending:
        command = [sys.executable, __file__, "--child", chip, json.dumps(pending)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
            for line in child.stdout:
                settle(json.loads(line))
        if child.returncode:
            settle("too slow" if child.returncode == -signal.SIGALRM else "refused: the compiler aborted")


if __name__ == "__main__":
    if sys.argv[1] == "--child":
        work(sys.argv[2], json.loads(sys.argv[3]))
    else:
        supervise(sys.argv[1], [(name, dtype) for name in sys.argv[2:] or CASES for dtype in CASES[name][1]])
