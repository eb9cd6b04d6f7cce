from tpulint.diagnostics.problem import Problem
from tpulint.ir.program import Frame
from tpulint.rules.base import Rule

RULE = Rule("TPU003", "unused-suppression", "A suppression comment silences nothing", fix="safe", is_advice=True)


def unused(place: Frame, codes: tuple[str, ...]) -> Problem:
    message = f"this comment silences no {' or '.join(filter(None, codes)) or 'finding'} in the calls that were linted"
    advice = "remove it, as `tpulint fix` does, unless it serves another chip or `--train`"
    return Problem(place, message, advice, None, cost={"codes": list(codes)})
