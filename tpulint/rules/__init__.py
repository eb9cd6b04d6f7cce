"""The rules. Each holds a threshold and a message, and asks the cost model for every figure."""

from importlib import import_module
from importlib.resources import files
from pathlib import Path
from pkgutil import iter_modules

from tpulint.errors import UsageError, suggest
from tpulint.rules.base import Rule

_MODULES = (import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__))
RULES: tuple[Rule, ...] = tuple(
    sorted((module.RULE for module in _MODULES if hasattr(module, "RULE")), key=lambda rule: rule.code)
)
"""Every file here that defines `RULE`."""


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
