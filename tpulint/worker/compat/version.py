"""The oldest jax that has the hooks in this package."""

import re

_OLDEST = (0, 10, 2)


def why_jax_is_unusable() -> str | None:
    """Imports jax."""
    try:
        import jax
    except Exception as error:
        return "it has no jax" if getattr(error, "name", "") == "jax" else f"its jax fails to import: {error}"
    if tuple(map(int, re.findall(r"\d+", jax.__version__)[:3])) < _OLDEST:
        return f"it has jax {jax.__version__}, and tpulint needs {'.'.join(map(str, _OLDEST))} or later"
    return None
