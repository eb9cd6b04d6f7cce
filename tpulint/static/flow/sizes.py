"""Polynomials over named unknowns: enough algebra to see that `x[i * n:(i + 1) * n]` always has `n` rows."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from tpulint.base.arithmetic import is_bucket

CHANGING = "~"
"""Starts the name of an unknown that changes from pass to pass."""
MOST_BUCKETS = 8
_MOST_TERMS = 8
Term = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Size:
    terms: frozenset[tuple[Term, int]]

    @staticmethod
    def of(value: int | str) -> "Size":
        return _total([((value,), 1) if isinstance(value, str) else ((), value)])

    def __add__(self, other: "Size") -> "Size":
        return _total([*self.terms, *other.terms])

    def __sub__(self, other: "Size") -> "Size":
        return _total([*self.terms, *((term, -factor) for term, factor in other.terms)])

    def __mul__(self, other: "Size") -> "Size":
        return _total((tuple(sorted(a + b)), m * n) for a, m in self.terms for b, n in other.terms)

    @property
    def is_small(self) -> bool:
        return len(self.terms) <= _MOST_TERMS and all(len(t) <= _MOST_TERMS and abs(n) < 2**63 for t, n in self.terms)

    @property
    def constant(self) -> int | None:
        return None if any(term for term, _ in self.terms) else sum(factor for _, factor in self.terms)

    @property
    def changes(self) -> bool:
        return any(name.startswith(CHANGING) for term, _ in self.terms for name in term)

    @property
    def grows(self) -> bool:
        return any(factor > 0 and name.startswith(CHANGING) for term, factor in self.terms for name in term)

    @property
    def is_length(self) -> bool:
        """Whether this is the whole length of something, not trimmed to a multiple."""
        match list(self.terms):
            case [((name,), 1)]:
                return name.startswith("len(")
        return False

    @property
    def has_length(self) -> bool:
        return any(name.lstrip(CHANGING).startswith("len(") for term, _ in self.terms for name in term)

    def is_multiple_of(self, unit: int) -> bool:
        return all(factor % unit == 0 for _, factor in self.terms)

    def at(self, name: str, value: int) -> "Size":
        return _total(
            (tuple(other for other in term if other != name), factor * value ** term.count(name))
            for term, factor in self.terms
        )


def _total(terms: Iterable[tuple[Term, int]]) -> Size:
    sums: dict[Term, int] = {}
    for term, factor in terms:
        sums[term] = sums.get(term, 0) + factor
    return Size(frozenset(item for item in sums.items() if item[1]))


def are_buckets(sizes: Collection[object]) -> bool:
    """A few round sizes were chosen on purpose."""
    return len(sizes) <= MOST_BUCKETS and all(type(n) is int and is_bucket(n) for n in sizes)
