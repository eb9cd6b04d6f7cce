"""Print the time of a second `tpulint diff` over that of `tpulint check`. `docs/diff.md` has the method.

usage: python benchmarks/diff_speed.py [RUNS]
"""

import contextlib
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from speed import BILLION, FIXTURES, show

MODEL = (FIXTURES / "nnx_llama.py").read_text().split("model = Llama")[0] + "HIDDEN = {hidden}\n"
TARGET = f"Llama({BILLION.replace('5632', 'HIDDEN')}, rngs)(i32[4, 1024])"


def write_model(hidden):
    Path("llama.py").write_text(MODEL.replace("{hidden}", str(hidden)))


def timed(command):
    """On the clock, and on the processors, which a busy machine disturbs less."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    words = [sys.executable, "-m", "tpulint", command, "--exit-zero", "llama.py", "--target", TARGET]
    subprocess.run(words, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - start, sum(after[:2]) - sum(before[:2])


def compare(title, runs, prepare=lambda: None):
    def once(command):
        prepare()
        return timed(command)

    once("diff"), once("check")
    pairs = [(once("diff"), once("check")) for _ in range(runs)]
    for index, unit in enumerate(("s", "CPU s")):
        times = sorted(((diff[index], check[index]) for diff, check in pairs), key=lambda pair: pair[0] / pair[1])
        show(title, *times[runs // 2], unit)


def main(runs="9"):
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as cache, contextlib.chdir(work):
        os.environ.update(TPULINT_CACHE_DIR=cache)
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        write_model(5632)
        for words in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-mbase"],
        ):
            subprocess.run(["git", *words], check=True, capture_output=True)
        compare("Nothing changed, both from the cache", int(runs))
        write_model(8192)
        compare("A regression, both from the cache", int(runs))
        sizes = iter(range(8320, 10**6, 128))
        compare("After another edit, which both have to trace", int(runs), lambda: write_model(next(sizes)))


if __name__ == "__main__":
    main(*sys.argv[1:])
