"""Runs the steps of `action.yml` and of the GitLab recipe, against a stand-in for the two APIs on this machine."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlparse

import pytest
import yaml

CHECKOUT = Path(__file__).parents[2]
ACTION = yaml.safe_load((CHECKOUT / "action.yml").read_text())
RECIPES = re.findall(r"(?s)```yaml\n(.*?)```", (CHECKOUT / "docs/ci.md").read_text())
TOKEN, BOT, PERSON = "secret-token", {"id": 1, "type": "Bot"}, {"id": 2, "type": "User"}
MARKER = "<!-- tpulint diff: tpulint -->\n"


class Api(BaseHTTPRequestHandler):
    def answer(self):
        url, state = urlparse(self.path), self.server
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        query = {key: value for key, (value,) in parse_qs(url.query).items()}
        route, status, data = f"{self.command} {url.path}", 200, {}
        if self.headers["Authorization"] != f"Bearer {TOKEN}" or (body and state.is_read_only):
            status = 403
        elif route in ("GET /repos/us/net/issues/7/comments", "GET /projects/3/merge_requests/7/notes"):
            size = int(query["per_page"])
            data = state.comments[(int(query["page"]) - 1) * size :][:size]
        elif route in ("POST /repos/us/net/issues/7/comments", "POST /projects/3/merge_requests/7/notes"):
            author = {"user": BOT} if "repos" in route else {"author": {"id": 1}}
            state.comments.append({"id": len(state.comments), **author, **body})
        elif match := re.fullmatch(r"(?:PATCH /repos/us/net/issues/comments|PUT /projects/3/.*/7/notes)/(\d+)", route):
            state.comments[int(match[1])].update(body)
        elif route == "GET /repos/us/net/pulls":
            data = [{"number": 7, "head": {"sha": state.head}}] * (query["head"] == "them:feature")
        else:
            status, data = (200, {"id": 1}) if route == "GET /user" and state.has_user else (404, {})
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(data).encode())

    do_GET = do_POST = do_PATCH = do_PUT = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def api():
    with HTTPServer(("127.0.0.1", 0), Api) as server:
        server.comments, server.is_read_only, server.has_user, server.head = [], False, False, ""
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def evaluate(expression, context):
    """The part of GitHub's expressions that the action uses."""

    def look_up(match):
        value = context
        for key in match[0].split("."):
            value = value.get(key, "") if isinstance(value, dict) else ""
        return repr(value)

    python = re.sub(r"\b(?:github|inputs|steps|runner)\.[\w.-]+", look_up, expression)
    return eval(python.replace("&&", " and ").replace("||", " or "), {})


class Runner:
    def __init__(self, folder, api):
        self.folder, self.artifacts, self.jobs = folder, folder / "artifacts", 0
        (folder / "bin").mkdir()
        # The real program, with a note of whether it could see the token.
        launcher = f'#!/bin/sh\nenv >>"{folder}/seen"\nexec "{sys.executable}" -m tpulint "$@"\n'
        (folder / "bin/tpulint").write_text(launcher)
        (folder / "bin/tpulint").chmod(0o755)
        path = os.pathsep.join([str(folder / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
        self.environment = {key: value for key, value in os.environ.items() if not key.startswith(("CI_", "GITHUB_"))}
        self.environment |= {"PATH": path, "PYTHONPATH": str(CHECKOUT), "no_proxy": "127.0.0.1"}
        self.github = {"GITHUB_API_URL": api.url, "GITHUB_REPOSITORY": "us/net", "GITHUB_ACTION_PATH": str(CHECKOUT)}

    def shell(self, script, variables):
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
        return subprocess.run(command, env=self.environment | variables, capture_output=True, text=True)

    def job(self, event_name, event, **inputs):
        """Gives the exit status and the log."""
        self.jobs += 1
        (temp := self.folder / f"job{self.jobs}").mkdir()
        (temp / "event").write_text(json.dumps(event))
        github = {"event_name": event_name, "event": event, "repository": "us/net", "token": TOKEN}
        context = {"github": github, "runner": {"temp": str(temp)}, "steps": {}}

        def filled(text):
            return re.sub(r"\$\{\{(.*?)\}\}", lambda match: str(evaluate(match[1].strip(), context)), str(text))

        context["inputs"] = {name: filled(each["default"]) for name, each in ACTION["inputs"].items()} | inputs
        variables = self.github | {"GITHUB_EVENT_NAME": event_name, "GITHUB_EVENT_PATH": str(temp / "event")}
        variables |= {"GITHUB_OUTPUT": str(temp / "output"), "GITHUB_STEP_SUMMARY": str(self.folder / "summary")}
        log = ""
        for step in (step for step in ACTION["runs"]["steps"] if evaluate(step.get("if", "True"), context)):
            if "uses" in step:
                self.move_artifact(step["uses"], {key: filled(value) for key, value in step["with"].items()})
                continue
            (temp / "output").write_text("")
            done = self.shell(step["run"], variables | {key: filled(each) for key, each in step.get("env", {}).items()})
            log += done.stdout + done.stderr
            if done.returncode:
                return done.returncode, log
            outputs = dict(line.split("=") for line in (temp / "output").read_text().splitlines())
            context["steps"][step.get("id")] = {"outputs": outputs}
        return 0, log

    def move_artifact(self, action, options):
        if "upload" in action:
            (self.artifacts / options["name"]).mkdir(parents=True)
            shutil.copy(options["path"], self.artifacts / options["name"])
        elif (self.artifacts / options["pattern"]).exists():
            shutil.copytree(self.artifacts / options["pattern"], options["path"])


@pytest.fixture
def runner(tmp_path, api, repo):
    return Runner(tmp_path, api)


def pull_request(repo, owner="us", depth=4):
    """Checks out GitHub's trial merge of a branch into a main that has moved on, and gives the event."""
    repo.git("checkout", "main")
    stale = repo.git("rev-parse", "HEAD")
    repo.git("checkout", "--detach")
    repo.edit("sizes.json", '"depth": 2', f'"depth": {depth}')
    head = repo.commit()
    repo.git("checkout", "main")
    repo.commit()
    repo.git("commit", "--amend", "--allow-empty", "--message", "others' work")
    repo.git("checkout", "--detach")
    repo.git("merge", "--no-ff", head)
    sides = {"base": {"sha": stale}, "head": {"sha": head, "repo": {"full_name": f"{owner}/net"}}}
    return {"pull_request": {"number": 7, **sides}}


def test_one_comment_is_kept_up_to_date_and_there_is_none_until_something_moves(repo, runner, api):
    api.comments += [{"id": number, "user": PERSON, "body": MARKER} for number in range(120)]
    assert runner.job("pull_request", pull_request(repo, depth=2))[0] == 0
    assert len(api.comments) == 120
    status, log = runner.job("pull_request", event := pull_request(repo), args="'model.py' --tpu=v5e")
    assert (status, "::warning title=tpulint (TPU007),file=sizes.json,line=4" in log) == (1, True)
    assert repo.git("rev-parse", "--short=7", "main") in api.comments[120]["body"]
    assert "`sizes.json:4`" in api.comments[120]["body"]
    assert api.comments[120]["body"].removeprefix(MARKER) in (runner.folder / "summary").read_text()
    api.is_read_only = True
    status, log = runner.job("pull_request", event, check="false", name="other")
    assert (status, "::warning::tpulint could not comment" in log) == (1, True)
    api.is_read_only = False
    assert runner.job("pull_request", pull_request(repo, depth=2), check="false")[0] == 0
    assert [each["body"] for each in api.comments[119:]] == [
        MARKER,
        f"{MARKER}## tpulint diff\n\nNothing moves any more.\n",
    ]
    assert TOKEN not in (runner.folder / "seen").read_text()


def test_a_fork_is_commented_on_by_a_second_run_that_trusts_nothing_of_it(repo, runner, api):
    event = pull_request(repo, owner="them")
    assert (runner.job("pull_request", event, check="false")[0], api.comments) == (1, [])
    (runner.folder / "seen").unlink()
    with (runner.artifacts / "tpulint-comment/comment.md").open("a") as file:
        file.write("@team &#64;team [a](https://example.com) <img src=x>\n/merge\n")
    run = {"id": 1, "head_sha": event["pull_request"]["head"]["sha"], "head_branch": "feature"}
    follow_up = {"workflow_run": run | {"head_repository": {"owner": {"login": "them"}}}}
    api.head = "a later push"
    assert (runner.job("workflow_run", follow_up)[0], api.comments) == (0, [])
    api.head = run["head_sha"]
    assert runner.job("workflow_run", follow_up)[0] == 0
    (comment,) = api.comments
    assert "`sizes.json:4`" in comment["body"]
    assert not re.search(r"(@|&#64;)team|\]\(|://|<img|\n/merge", comment["body"])
    assert not (runner.folder / "seen").exists()


@pytest.mark.parametrize("event", ["pull_request_target", "issue_comment"])
def test_an_event_with_secrets_for_a_fork_is_refused_before_anything_runs(runner, event):
    status, log = runner.job(event, {})
    assert (status, "::error::" in log, (runner.folder / "seen").exists()) == (1, True, False)


def test_a_push_fetches_its_base_and_a_new_branch_has_none(repo, runner, tmp_path):
    first = repo.git("rev-parse", "HEAD")
    repo.edit("sizes.json", '"depth": 2', '"depth": 4')
    repo.commit()
    repo.git("clone", "--bare", repo.root, tmp_path / "origin")
    shutil.rmtree(repo.root / ".git")
    repo.git("clone", "--depth=1", (tmp_path / "origin").as_uri(), tmp_path / "shallow")
    shutil.move(tmp_path / "shallow/.git", repo.root)
    assert runner.job("push", {"before": first}, check="false")[0] == 1
    status, log = runner.job("push", {"before": "0" * 40}, check="false")
    assert (status, "no base to compare with" in log) == (0, True)


def test_the_gitlab_recipe_fails_and_keeps_one_note(repo, runner, api):
    jobs = yaml.safe_load(next(recipe for recipe in RECIPES if "codequality" in recipe))
    variables = {"CI_MERGE_REQUEST_DIFF_BASE_SHA": repo.git("rev-parse", "HEAD"), "CI_API_V4_URL": api.url}
    variables |= {"CI_MERGE_REQUEST_IID": "7", "CI_MERGE_REQUEST_PROJECT_ID": "3"}
    repo.edit("sizes.json", '"depth": 2', '"depth": 4')
    assert runner.shell(jobs["tpulint"]["script"][-1], variables).returncode == 1
    assert isinstance(json.loads((repo.root / "tpulint.json").read_text()), list)
    api.has_user = True
    # Without -I, since the tpulint under test need not be installed.
    commenting = jobs["tpulint-comment"]["script"][-1].replace(" -I", "")
    for expected in ("`sizes.json:4`", "Nothing moves any more"):
        runner.shell(commenting, variables | {"TPULINT_TOKEN": TOKEN})
        assert [expected in each["body"] for each in api.comments] == [True]
        (repo.root / "tpulint.md").write_text("")


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_actionlint_passes_the_workflows_the_action_and_its_steps(tmp_path):
    """It checks a local action's metadata and inputs, but only a workflow's steps. So the steps become one."""
    (workflows := tmp_path / ".github/workflows").mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    shutil.copy(CHECKOUT / "action.yml", tmp_path)
    for number, recipe in enumerate(recipe for recipe in RECIPES if "runs-on" in recipe):
        (workflows / f"{number}.yml").write_text(re.sub(r"your-org/tpulint@\S+", "./", recipe))
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    (workflows / "steps.yml").write_text(yaml.dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"all": job}}))
    done = subprocess.run(["actionlint", "-verbose"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, "Found 0 errors in 4 files" in done.stderr) == (0, "", True)
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])
