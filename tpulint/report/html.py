"""The terminal report as a piece of HTML, for notebooks."""

import io

from rich.console import Console

from tpulint.diagnostics.report import Report
from tpulint.report.full import render

# The page's own colours show through, so that the report suits light and dark themes.
_FRAGMENT = '<pre style="font-family:Menlo,Consolas,monospace;white-space:pre-wrap;line-height:1.3">{code}</pre>'


def as_html(report: Report) -> str:
    console = Console(file=io.StringIO(), record=True, soft_wrap=True, force_jupyter=False)
    console.print(render(report))
    return console.export_html(inline_styles=True, code_format=_FRAGMENT)
