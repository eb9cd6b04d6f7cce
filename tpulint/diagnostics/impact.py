"""What a problem costs, or what its remedy gains. A rule states one of these, and `grade` makes a severity of it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Saves:
    """What one call gains when it is priced again with the remedy applied."""

    seconds: float = 0.0
    peak_bytes: int = 0
    obstacle: str = ""
    """Why the user cannot have the saving, such as "the data sets this size"."""
    by: str = "the remedy"
    """What was priced, if that is only a part of what the remedy would change."""


@dataclass(frozen=True)
class TimeSpent:
    """Time in each call for which no remedy can be priced. Only the problem's measures tell whether it is too much."""

    seconds: float
    usual_share: float = 0.0
    """Of the step. If the remedies of other warnings would leave no more, those are the cause."""


@dataclass(frozen=True)
class Refusal:
    """jax, the compiler or the TPU will raise an error."""

    is_certain: bool = True
    excess_bytes: int = 0
    """By how much the call overflows HBM, if that is the reason."""


@dataclass(frozen=True)
class Compiles:
    """Compiles that could be avoided, or one that takes far longer than it need."""

    extra: int = 0
    may_be_meant: bool = False
    """A second compile is often deliberate, as for a prompt and then single tokens."""


@dataclass(frozen=True)
class Stalls:
    """The TPU waits for the host on every step."""


@dataclass(frozen=True)
class WrongResult:
    """It runs with no error, and rounding spoils what it computes."""


@dataclass(frozen=True)
class Unchecked:
    """tpulint could not look at something."""

    was_asked_for: bool = True


Impact = Saves | TimeSpent | Refusal | Compiles | Stalls | WrongResult | Unchecked
