"""Makes a Problem of a fault that was found in the source alone."""

import ast
from typing import Any

from tpulint.diagnostics.impact import Impact
from tpulint.diagnostics.problem import Problem
from tpulint.ir.program import Frame
from tpulint.source.syntax import frame_of
from tpulint.static.flow.faults import Fault, Place


def frame_at(place: Place) -> Frame:
    """Of a compound statement, only its first line."""
    node = place.node
    if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.For | ast.While):
        return Frame(place.path, node.lineno)
    return frame_of(place.path, node)


def problem_of(
    fault: Fault, message: str, remedy: str, impact: Impact, origin: str = "", others: str = "", detail: str = ""
) -> Problem:
    """`origin` and `others` are the words for the fault's other places."""
    own, places = frame_at(fault.place), [(fault.origin, origin), *((place, others) for place in fault.others)]
    related = dict.fromkeys((frame_at(place), text) for place, text in places if place)
    cost: dict[str, Any] = {"construct": fault.form} | ({"passes": fault.passes} if fault.passes else {})
    return Problem(
        own,
        message,
        remedy,
        impact,
        detail=detail,
        cost=cost,
        related=[each for each in related if each[0] != own],
        caveat="the source leaves it in doubt" if fault.doubt == "strong" else "",
    )
