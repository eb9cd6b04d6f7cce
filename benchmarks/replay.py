"""Replay a repository's last commits through `tpulint diff`, each against its first parent.

usage: python benchmarks/replay.py REPOSITORY COUNT [what follows `tpulint diff` ...]

It works in a clone of its own. Whether an alarm is true is for the reader to judge, from the edit that is shown.
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter


def main(repository, count, *arguments):
    tally = Counter()
    with tempfile.TemporaryDirectory() as clone:

        def git(*words):
            return subprocess.run(["git", *words], cwd=clone, check=True, capture_output=True, text=True).stdout

        subprocess.run(["git", "clone", "--quiet", repository, clone], check=True)
        for line in git("log", "--no-merges", "--topo-order", "--reverse", f"-{count}", "--format=%h %s").splitlines():
            git("checkout", "--quiet", line.split()[0])
            command = [sys.executable, "-m", "tpulint", "diff", "--base=HEAD^", "--output-format=json", *arguments]
            done = subprocess.run(command, cwd=clone, capture_output=True, text=True)
            report = json.loads(done.stdout or '{"targets": [], "findings": []}')
            compared = [t for t in report["targets"] if t["status"] in ("same", "changed")]
            is_traced = any(t["after"]["role"] == "training" for t in compared)
            tally.update(commits=1, compared=is_traced, alarms=bool(done.returncode))
            print(f"{line}: exit {done.returncode}{'' if is_traced else ', no training step compared'}", done.stderr)
            for target in (t for t in report["targets"] if t["status"] != "same"):
                change = "" if target["slowdown"] is None else f"{target['slowdown']:+.1%}"
                print(f"    {target['name']}: {target['status']} {change}", target["edit"] or "")
            for each in report["findings"]:
                print(f"    {each['path']}:{each['line']}: {each['severity']}[{each['code']}] {each['message']}")
            sys.stdout.flush()
    print(dict(tally))


if __name__ == "__main__":
    main(*sys.argv[1:])
