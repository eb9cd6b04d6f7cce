"""Tells which files the user's code has read."""

import os
import sys
from types import FrameType
from typing import Any

from tpulint.worker.runtime.frames import is_tool_file


def watch_opened() -> set[str]:
    """Their absolute paths. The set grows for the rest of the process."""
    opened: set[str] = set()

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(args[0], str | os.PathLike):
            caller: FrameType | None = sys._getframe().f_back
            while caller and "pathlib" in caller.f_code.co_filename:
                caller = caller.f_back
            if caller and not is_tool_file(caller.f_code.co_filename):
                opened.add(os.path.abspath(args[0]))

    sys.addaudithook(audit)
    return opened
