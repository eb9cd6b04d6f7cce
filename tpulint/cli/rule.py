"""Lists the rules, or shows one's page."""

import argparse
import sys

from rich.console import Console
from rich.markdown import Markdown

from tpulint.cli import CLEAN
from tpulint.rules import all_rules, find_rule, page_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("code", nargs="?", metavar="CODE", help="a rule's code or name, such as TPU101")


def run(options: argparse.Namespace) -> int:
    if not options.code:
        width = max(len(rule.name) for rule in all_rules())
        for rule in all_rules():
            traits = [*rule.needs, *[f"{rule.fix} fix"] * bool(rule.fix)]
            print(f"{rule.code}  {rule.name:{width}}  {rule.summary} ({', '.join(traits)})")
    elif sys.stdout.isatty():
        Console().print(Markdown(page_of(find_rule(options.code))))
    else:
        sys.stdout.write(page_of(find_rule(options.code)))
    return CLEAN
