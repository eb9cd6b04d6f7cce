"""Count the copy and padding warnings that the TPU compiler confirms, and the costly copies that the estimate misses.

usage: python benchmarks/tiers.py [-v] [--record [--python PYTHON]] [GROUP ...]

The estimates are made afresh. The compiler's findings come from `compiler/recorded/tiers.jsonl`, which `--record`
writes again; that needs libtpu.
"""

import argparse
import contextlib
import hashlib
import itertools
import json
import re
import shlex
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tpulint.session.config import Config
from tpulint.session.session import Selection, Session

ROOT = Path(__file__).parents[1]
RECORDED = ROOT / "benchmarks" / "compiler" / "recorded" / "tiers.jsonl"
SUBJECTS = {"TPU103": "padding", "TPU302": "copy", "TPU303": "copy"}
THRESHOLDS = {"step-share": 0.1, "memory-padding-mib": 256}
"""Those by which the compiler's findings were graded when they were recorded."""


class Case(NamedTuple):
    name: str
    source: Path | str
    """A file, or an example's text."""
    chip: str = "v5e"
    calls: tuple[str, ...] = ()

    @property
    def digest(self):
        text = self.source.read_text() if isinstance(self.source, Path) else self.source
        return hashlib.sha256(re.sub(r"  # warning: .*", "", text).encode()).hexdigest()[:12]


def file_case(path, chip="v5e"):
    return Case(path, ROOT / path, chip)


def page_cases(code):
    page = (ROOT / "rules" / f"{code}.md").read_text()
    for section in ("Bad", "Good"):
        text = re.search(rf"(?s)## {section}\n.*?```python\n(.*?)```", page)[1]
        words = shlex.split(text.partition("\n")[0].removeprefix("#"))
        yield Case(f"{code} {section}", text, calls=tuple(b for a, b in itertools.pairwise(words) if a == "--target"))


def groups():
    # tensor_train.py is for `tpulint run`: its shapes follow its data.
    models = ("equinox_convnet", "haiku_resnet", "jax_rnn", "linen_encoder")
    return {
        "fixtures": [
            *(file_case(f"fixtures/{name}.py") for name in models),
            # It does not fit in a v5e.
            file_case("fixtures/nnx_llama.py", "v5p"),
            file_case("fixtures/sharded_transformer.py", "v5e-8"),
        ],
        "pages": [case for code in ("TPU103", "TPU301", "TPU302", "TPU303") for case in page_cases(code)],
        "idioms": [file_case("benchmarks/compiler/idioms.py", chip) for chip in ("v5e", "v4")],
        "held-out": [file_case("benchmarks/compiler/idioms_held_out.py", chip) for chip in ("v5e", "v6e")],
    }


def lint(case, **settings):
    """The case's targets, and its findings about copies and padding."""
    with contextlib.ExitStack() as stack:
        path = case.source
        if isinstance(path, str):
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.py")
            path.write_text(case.source)
        config = Config({"tpu": case.chip, "select": list(SUBJECTS), "thresholds": THRESHOLDS, **settings}, None, True)
        session = stack.enter_context(Session(config))
        report = session.lint(session.targets(Selection([str(path)], {path: case.calls})), config.settings_for(path))
    if trouble := [finding.message for finding in report.findings if finding.code not in SUBJECTS]:
        sys.exit(f"{case.name}: {trouble[0]}")
    findings = [
        {
            "target": finding.target,
            "code": finding.code,
            "severity": finding.severity,
            "lines": list(dict.fromkeys(span.line for span in finding.spans)),
            "message": finding.message,
        }
        for finding in report.findings
    ]
    return report.targets, findings


def recorded():
    rows = map(json.loads, RECORDED.read_text().splitlines()) if RECORDED.exists() else ()
    return {(row["case"], row["chip"]): row for row in rows}


def record(case, python):
    targets, findings = lint(case, compile=True, timeout=3600, **({"python": python} if python else {}))
    row = {"case": case.name, "chip": case.chip, "digest": case.digest, "libtpu": targets[0].compiler.libtpu}
    row["compiled"] = [target.name for target in targets if target.compiler.status == "compiled"]
    rows = recorded() | {(case.name, case.chip): row | {"findings": findings}}
    RECORDED.write_text("".join(json.dumps(rows[key]) + "\n" for key in sorted(rows)))


def severity_in(findings, finding):
    """The gravest of those that tell of the same thing at the same line."""
    same = {
        other["severity"]
        for other in findings
        if (other["target"], SUBJECTS[other["code"]]) == (finding["target"], SUBJECTS[finding["code"]])
        and {*other["lines"]} & {*finding["lines"]}
    }
    return "warning" if "warning" in same else "note" if same else None


def verdicts(case, python=None):
    """Each warning of either tier, after what the other tier made of it."""
    row = recorded().get((case.name, case.chip))
    if not row or row["digest"] != case.digest:
        sys.exit(f"{case.name} has changed since it was recorded for {case.chip}. Run this with --record.")
    _, estimated = lint(case, **({"python": python} if python else {}))
    for finding in estimated:
        if finding["severity"] == "warning" and finding["target"] in row["compiled"]:
            yield (
                {"warning": "confirmed", "note": "cheaper", None: "refuted"}[severity_in(row["findings"], finding)],
                finding,
            )
    for finding in row["findings"]:
        if finding["severity"] == "warning" and SUBJECTS[finding["code"]] == "copy":
            yield {"warning": "found", "note": "noted", None: "missed"}[severity_in(estimated, finding)], finding


def summary(counts):
    warned, costly = (
        sum(counts[key] for key in keys) for keys in (("confirmed", "cheaper", "refuted"), ("found", "noted", "missed"))
    )
    share = f" ({counts['confirmed'] / warned:.0%})" if warned else ""
    return (
        f"{counts['confirmed']} of {warned} warnings confirmed{share}, "
        f"{counts['cheaper']} cheaper, {counts['refuted']} refuted; "
        f"{counts['missed']} of {costly} costly copies missed, {counts['noted']} only noted"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(groups()))
    parser.add_argument("--record", action="store_true", help="compile first")
    parser.add_argument("--python", help="the interpreter that traces and compiles")
    parser.add_argument("-v", "--verbose", action="store_true", help="list where the tiers disagree")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(groups()):
        parser.error(f"unknown group {min(unknown)!r}")
    total = Counter()
    for name in options.groups or groups():
        counts = Counter()
        for case in groups()[name]:
            if options.record:
                record(case, options.python)
            for verdict, finding in verdicts(case, options.python):
                counts[verdict] += 1
                if options.verbose and verdict not in ("confirmed", "found"):
                    print(
                        f"  {verdict:8}{case.chip:6}{finding['target'][:24]}:{finding['lines'][0]} {finding['message']}"
                    )
        print(f"{name:10}{summary(counts)}", flush=True)
        total += counts
    print(f"{'all':10}{summary(total)}")


if __name__ == "__main__":
    main()
