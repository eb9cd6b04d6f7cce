"""Finds what a JAX model will waste on a TPU, at the source line, without a TPU."""

from typing import TYPE_CHECKING, Any

from tpulint.base.version import __version__ as __version__

__all__ = ["Finding", "Report", "UsageError", "lint"]

if TYPE_CHECKING:
    from tpulint.api import Finding, Report, UsageError, lint


def __getattr__(name: str) -> Any:
    # Lazy, because the worker imports this package under an interpreter that may lack rich.
    if name in __all__:
        from tpulint import api

        return getattr(api, name)
    raise AttributeError(f"module 'tpulint' has no attribute {name!r}")
