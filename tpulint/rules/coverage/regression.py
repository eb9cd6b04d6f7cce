"""`commands/diff/verdicts.py` finds these, since it takes two revisions."""

from tpulint.rules.base import Rule


class _DiffRule(Rule):
    @property
    def needs(self) -> tuple[str, ...]:
        return ("diff",)


RULE = _DiffRule("TPU007", "regression", "A change makes a step slower for each example, or too large to fit")
