"""Keeps one comment on a GitHub pull request or a GitLab merge request, from the file of `tpulint diff --comment`.

It holds a token, so it runs apart from the project's code and imports only the standard library.
"""

import argparse
import itertools
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.parse import quote, urlencode
from urllib.request import Request, urlopen

NOTHING_MOVED = "## tpulint diff\n\nNothing moves any more.\n"
_LONGEST, _PAGE, _TIMEOUT = 60_000, 100, 30
"""GitHub takes 65,536 characters."""
# Where a zero-width space disarms a mention, a link, a tag, or one of GitLab's quick actions.
_LIVE = re.compile(
    r"(?im)(?:@|&#0*64;|&#x0*40;|&commat;)(?=[\w&])|\](?=[(:])|:(?=//)|\bwww(?=\.)|<(?!/?code>)|^(?=[ \t]*/)"
)


class Thread(NamedTuple):
    api: str
    comments: str
    """The path that lists them, and takes a new one."""
    update: tuple[str, str]
    """The method, and the path before a comment's id."""


def call(method: str, url: str, body: object = None) -> Any:
    request = Request(url, None if body is None else json.dumps(body).encode(), method=method)
    request.add_header("Content-Type", "application/json")
    request.add_unredirected_header("Authorization", f"Bearer {os.environ['TPULINT_TOKEN']}")
    with urlopen(request, timeout=_TIMEOUT) as response:
        return json.load(response)


def on_github() -> Thread | None:
    api, repository = os.environ["GITHUB_API_URL"], f"repos/{os.environ['GITHUB_REPOSITORY']}"
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
    if run := event.get("workflow_run"):
        # From GitHub, since a fork writes its own artifact. A run for an earlier push finds none.
        head = f"{run['head_repository']['owner']['login']}:{run['head_branch']}"
        pulls = call("GET", f"{api}/{repository}/pulls?{urlencode({'head': head, 'state': 'open'})}")
        number = next((pull["number"] for pull in pulls if pull["head"]["sha"] == run["head_sha"]), None)
    else:
        number = event.get("pull_request", {}).get("number") or event.get("number")
    if not number:
        return None
    return Thread(api, f"{repository}/issues/{number}/comments", ("PATCH", f"{repository}/issues/comments"))


def on_gitlab() -> Thread | None:
    if not (number := os.environ.get("CI_MERGE_REQUEST_IID")):
        return None
    notes = f"projects/{os.environ['CI_MERGE_REQUEST_PROJECT_ID']}/merge_requests/{number}/notes"
    return Thread(os.environ["CI_API_V4_URL"], notes, ("PUT", notes))


def comments_in(thread: Thread) -> Iterator[dict[str, Any]]:
    for page in itertools.count(1):
        yield from (comments := call("GET", f"{thread.api}/{thread.comments}?per_page={_PAGE}&page={page}"))
        if len(comments) < _PAGE:
            return


def is_ours(comment: dict[str, Any], thread: Thread) -> bool:
    """Anyone can write the marker."""
    author = comment.get("user") or comment.get("author") or {}
    if author.get("type") == "Bot" or author.get("login", "").endswith("[bot]"):
        return True
    try:
        return bool(call("GET", f"{thread.api}/user")["id"] == author.get("id"))
    except HTTPError:
        # A workflow's own token is no user's.
        return False


def publish(thread: Thread, name: str, markdown: str) -> str:
    """A fork may have written the text, so it is disarmed here whatever made it."""
    marker = f"<!-- tpulint diff: {quote(name, safe='')} -->\n"
    body = marker + _LIVE.sub("\\g<0>\u200b", markdown or NOTHING_MOVED)[:_LONGEST]
    marked = (each for each in comments_in(thread) if (each.get("body") or "").startswith(marker.strip()))
    if earlier := next((each for each in marked if is_ours(each, thread)), None):
        if earlier["body"].strip() == body.strip():
            return "The comment is up to date."
        call(thread.update[0], f"{thread.api}/{thread.update[1]}/{earlier['id']}", {"body": body})
        return "Updated the comment."
    if not markdown:
        return "Nothing moved, so there is no comment."
    call("POST", f"{thread.api}/{thread.comments}", {"body": body})
    return "Wrote the comment."


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tpulint.cli.comment", description=__doc__)
    parser.add_argument("file", type=Path, help="as `tpulint diff --comment` wrote it")
    parser.add_argument("--name", default="tpulint", help="tells this comment from those of other jobs")
    options = parser.parse_args()
    if not options.file.is_file():
        print("There is no report to comment with.")
        return
    with options.file.open(encoding="utf-8", errors="replace") as file:
        markdown = file.read(_LONGEST)
    is_gitlab = "CI_API_V4_URL" in os.environ
    try:
        thread = on_gitlab() if is_gitlab else on_github()
        print(publish(thread, options.name, markdown) if thread else "There is no open request for this commit.")
    except KeyError as error:
        sys.exit(f"tpulint: error: cannot comment without {error}. See docs/ci.md.")
    except (OSError, ValueError) as error:
        # The verdict on the change must not depend on the comment.
        needs = "a token with the api scope" if is_gitlab else "`pull-requests: write`"
        print(f"{'' if is_gitlab else '::warning::'}tpulint could not comment ({error}). It needs {needs}.")


if __name__ == "__main__":
    main()
