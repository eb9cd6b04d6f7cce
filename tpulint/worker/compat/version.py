"""The oldest jax that has the hooks in this package."""

import re

OLDEST = "0.7.2"


def jax_version(text: str | None = None) -> tuple[int, ...]:
    """By default, that of the installed jax."""
    import jax

    return tuple(map(int, re.findall(r"\d+", text or jax.__version__)[:3]))


def why_jax_is_unusable() -> str | None:
    """Imports jax."""
    try:
        import jax
    except Exception as error:
        return "it has no jax" if getattr(error, "name", "") == "jax" else f"its jax fails to import: {error}"
    if jax_version() < jax_version(OLDEST):
        return f"it has jax {jax.__version__}, and tpulint needs {OLDEST} or later"
    return None
