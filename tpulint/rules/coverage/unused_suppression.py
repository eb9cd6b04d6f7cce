from tpulint.diagnostics.findings import Finding
from tpulint.ir.program import Frame
from tpulint.rules.base import Rule
from tpulint.source.files import Sources

RULE = Rule("TPU003", "unused-suppression", "A suppression comment silences nothing")


def unused(place: Frame, codes: tuple[str, ...], sources: Sources) -> Finding:
    message = f"this comment silences no {' or '.join(filter(None, codes)) or 'finding'} in the calls that were linted"
    advice = "remove it, as `tpulint fix` does, unless it serves another chip or `--train`"
    span = sources.span(place)
    return Finding(RULE.code, RULE.name, "note", message, advice, span, basis="source", cost={"codes": list(codes)})
