"""Tells whether a file could trace differently on another chip."""

from pathlib import Path

from tpulint.source.bindings import imports_in
from tpulint.source.files import Sources
from tpulint.source.resolver import Resolver

# The worker's answers differ from chip to chip only for these. The kernels that ship with JAX ask too.
_QUESTIONS = ("device_kind", "get_tpu_info", "pallas.ops", "memory_stats")


def asks_for_chip(path: Path, root: Path, sources: Sources) -> bool:
    """Looks in the file, and in all that it imports from its project."""
    resolver = Resolver(str(path), root, sources.text)
    files = [resolver.main]
    for file in files:
        if any(question in file.source.text for question in _QUESTIONS):
            return True
        for each in imports_in(file.source.nodes):
            # An import also runs the packages on the way to its module.
            parts = each.dotted.split(".")
            for module in (".".join(parts[:count]) for count in range(not each.level, len(parts) + 1)):
                if (found := resolver.find(file.path, module, each.level)) and found not in files:
                    files.append(found)
    return False
