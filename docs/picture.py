"""Draws the README's picture from a real run.

usage: python docs/picture.py
"""

import io
import os
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

DOCS = Path(__file__).resolve().parent
EXAMPLE = "fixtures/linen_encoder.py"
# rich's own template fetches a font from the web.
TEMPLATE = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font: {char_height}px "DejaVu Sans Mono", Menlo, Consolas, monospace; }}
{styles}
</style>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})" class="{unique_id}-matrix">{matrix}</g>
<defs>{lines}</defs>
</svg>
"""


def main():
    command = [sys.executable, "-m", "tpulint", "--exit-zero", EXAMPLE]
    environment = os.environ | {"FORCE_COLOR": "1", "NO_COLOR": "", "TERM": "xterm-256color"}
    printed = subprocess.run(command, cwd=DOCS.parent, env=environment, capture_output=True, text=True, check=True)
    console = Console(file=io.StringIO(), record=True, width=156)
    console.print(Text(f"$ tpulint {EXAMPLE}"), Text.from_ansi(printed.stdout.rstrip()), sep="\n")
    picture = console.export_svg(title="", theme=MONOKAI, code_format=TEMPLATE, unique_id="report")
    (DOCS / "report.svg").write_text(picture, encoding="utf-8")


if __name__ == "__main__":
    main()
