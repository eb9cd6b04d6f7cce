"""The questions that scripts ask git for a run's record. They change nothing, so a cache can ask them again."""

import json
import os
import re
import subprocess
from collections.abc import Sequence

_WORD = r"(\w[\w/.~^@{}-]*|--|\.)"
_OPTIONS = {
    "rev-parse": r"--(short(=\d+)?|abbrev-ref|verify|quiet|show-toplevel|git-dir|is-inside-work-tree)|-q",
    "describe": r"--(always|tags|long|all|abbrev=\d+)",
    "log": r"-\d+|-n\d*|--oneline|--(pretty|format|date)=[^G]*",
    "status": r"--(porcelain|short|untracked-files=\w+)|-s|-uno",
    "diff": r"--(stat|name-only|cached|staged|quiet|no-color)",
}
_EXACT = (["branch", "--show-current"], ["config", "--get", "remote.origin.url"], ["remote", "get-url", "origin"])
_LONGEST_ANSWER = 10


def query_of(words: Sequence[str], folder: str) -> str | None:
    """As a dependency's name. None for any other program, and for whatever git might do more than read."""
    if len(words) == 3 and os.path.basename(words[0]) == "sh" and re.fullmatch(r"git[\w =./-]*", words[2]):
        words = words[2].split()
    if len(words) < 2 or words[0] != "git":
        return None
    if words[1] == "-C" and len(words) > 3:
        folder, words = os.path.join(folder, words[2]), words[2:]
    action, *rest = words[1:]
    is_plain = action in _OPTIONS and all(re.fullmatch(f"{_WORD}|{_OPTIONS[action]}", word) for word in rest)
    return json.dumps([os.path.abspath(folder), action, *rest]) if is_plain or [action, *rest] in _EXACT else None


def answer_to(query: str) -> str:
    """Raises OSError."""
    folder, *words = json.loads(query)
    # `status` and `diff` would otherwise refresh the index.
    command = ["git", "--no-optional-locks", "-c", "diff.autoRefreshIndex=false", *words]
    try:
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=_LONGEST_ANSWER
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
    return ascii((done.returncode, done.stdout))
