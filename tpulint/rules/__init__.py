"""The rules. Each holds a threshold and a message, and asks the cost model for every figure."""

from importlib.resources import files
from pathlib import Path

from tpulint.errors import UsageError, suggest
from tpulint.rules import (
    changing_static,
    data_dependent_shape,
    eager_work,
    embedded_constant,
    fresh_function,
    host_callback,
    host_read,
    misaligned_convolution,
    misaligned_matmul,
    padded_array,
    starved_mxu,
    unreadable_file,
    unrolled_loop,
    unstable_argument,
    untraced_model,
    varying_shape,
)
from tpulint.rules.base import Rule

RULES = (
    untraced_model.RULE,
    unreadable_file.RULE,
    misaligned_matmul.RULE,
    misaligned_convolution.RULE,
    padded_array.RULE,
    data_dependent_shape.RULE,
    varying_shape.RULE,
    fresh_function.RULE,
    changing_static.RULE,
    unstable_argument.RULE,
    unrolled_loop.RULE,
    embedded_constant.RULE,
    starved_mxu.RULE,
    host_read.RULE,
    eager_work.RULE,
    host_callback.RULE,
)


def find_rule(code: str) -> Rule:
    names = {name: rule for rule in RULES for name in (rule.code, rule.name)}
    for spelling in (code, code.upper(), f"TPU{code}"):
        if spelling in names:
            return names[spelling]
    nearest = suggest(code.upper(), names) or suggest(code, names)
    raise UsageError(f"unknown rule {code!r}.{nearest} `tpulint rule` lists them.")


def page_of(rule: Rule) -> str:
    # The wheel carries the pages inside the package; a checkout has them beside it.
    shipped = files("tpulint") / "rule_pages"
    folder = shipped if shipped.is_dir() else Path(__file__).parents[2] / "rules"
    return (folder / f"{rule.code}.md").read_text(encoding="utf-8")
