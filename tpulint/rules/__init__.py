"""The rules. Each holds a threshold and a message, and asks the cost model for every figure."""

import functools
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages

from tpulint.base.errors import UsageError, suggest
from tpulint.rules.base import Rule

# The wheel carries the pages inside the package; a checkout has them beside it.
_SHIPPED = Path(__file__).parents[1] / "rule_pages"
_PAGES = _SHIPPED if _SHIPPED.is_dir() else Path(__file__).parents[2] / "rules"


@functools.cache
def all_rules() -> tuple[Rule, ...]:
    """Of every file here that defines `RULE`. They load on first use, which a cached run never makes."""
    modules = (import_module(module.name) for module in walk_packages(__path__, f"{__name__}."))
    return tuple(sorted((module.RULE for module in modules if hasattr(module, "RULE")), key=lambda rule: rule.code))


@functools.cache
def rule_codes() -> tuple[str, ...]:
    """By the pages' names, so that no rule has to load."""
    return tuple(sorted(page.stem for page in _PAGES.glob("TPU*.md")))


def find_rule(code: str) -> Rule:
    names = {name: rule for rule in all_rules() for name in (rule.code, rule.name)}
    for spelling in (code, code.upper(), f"TPU{code}"):
        if spelling in names:
            return names[spelling]
    nearest = suggest(code.upper(), names) or suggest(code, names)
    raise UsageError(f"unknown rule {code!r}.{nearest} `tpulint rule` lists them.")


def page_of(rule: Rule) -> str:
    return (_PAGES / f"{rule.code}.md").read_text(encoding="utf-8")
