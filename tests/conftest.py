import functools
import gc
import importlib.metadata
import importlib.util
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

from tpulint.cli import main
from tpulint.hardware.topologies import OFFLINE
from tpulint.session.server import Server

# Tests that import jax themselves must never start a TPU backend, should libtpu be installed.
os.environ.update(OFFLINE)
# A shell has its background jobs ignore Ctrl-C, and the processes that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Otherwise every worker compiles tpulint anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# As the command line does.
gc.set_threshold(100_000)
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")

HEADER = "import jax\nimport jax.numpy as jnp\n"
SNAPSHOT_JAX = "0.10.2"
"""Another jax traces to other ops, which moves every figure a little."""
PRELOADED = {"flax.linen", "flax.nnx", "optax", "tpulint.worker.observe"}
"""As in an editor. Tests marked `jaxes` import these in the job, as a single run does."""


@functools.cache
def nnx_import_error():
    result = subprocess.run([sys.executable, "-c", "import flax.nnx"], capture_output=True, text=True)
    return result.stderr.splitlines()[-1] if result.returncode else None


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("nnx") and nnx_import_error():
        pytest.skip(f"flax.nnx does not import under this jax: {nnx_import_error()}")


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def report(self):
        return json.loads(self.out)

    @property
    def targets(self):
        return {target["name"]: target for target in self.report["targets"]}

    def findings(self, code="TPU", severity=None):
        found = [finding for finding in self.report["findings"] if finding["code"].startswith(code)]
        return [finding for finding in found if severity in (None, finding["severity"])]

    @property
    def alarms(self):
        return [(f["code"], f["line"]) for f in self.findings() if f["severity"] != "note"]


@dataclass
class Project:
    """A folder of the user's, in which the real command line runs real workers."""

    root: Path
    capsys: object

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
        return path

    def model(self, text, name="model.py"):
        """Writes a file whose first two lines import jax and jnp."""
        return self.write(name, HEADER + textwrap.dedent(text).lstrip("\n"))

    def script(self, text, name="train.py"):
        """Writes a file whose first four lines import jax, jnp and np, and define a jitted `step` and its `x`."""
        step = "import numpy as np\nstep, x = jax.jit(lambda x: x @ x), np.ones((128, 128), 'float32')\n"
        return self.model(step + textwrap.dedent(text).lstrip("\n"), name)

    def run(self, *arguments):
        self.capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        out, err = self.capsys.readouterr()
        assert "Traceback" not in out + err
        assert "a fault in tpulint" not in err
        return Result(status, out, err)

    def check(self, *arguments):
        return self.run("--output-format", "json", *arguments)

    def observe(self, *arguments):
        return self.run("run", "--output-format", "json", *arguments)

    def example(self, code, *options):
        """Lints this text as model.py, with the command in its first line if it has one."""
        self.write("model.py", code)
        command = re.match(r"# tpulint (.*)", code)
        words = shlex.split(command[1] if command else "model.py")
        return self.run(*words[:1], *options, *words[1:])

    def targets(self, *calls, file="model.py", options=()):
        return self.check(file, *options, *(word for call in calls for word in ("--target", call)))


def environment_now():
    # The first changes with each test, and only the session reads the second.
    return frozenset(each for each in os.environ.items() if each[0] not in ("PYTEST_CURRENT_TEST", "TPULINT_CACHE_DIR"))


@pytest.fixture(scope="session")
def warm_server():
    """Real servers that outlive a test, since importing jax is most of one. Each job still gets a new process."""
    idle = {}

    class Warm(Server):
        def close(self):
            if self._process and self._process.poll() is None and not self.is_busy:
                idle.setdefault(self.key, []).append(self)
            else:
                super().close()

        def run(self, *arguments):
            self.is_busy = True
            attempt = super().run(*arguments)
            self.is_busy = False
            return attempt

    def lend(candidates, preload):
        key = tuple(candidates), frozenset(preload), environment_now()
        idle[key] = idle.pop(key, [])
        server = idle[key].pop() if idle[key] else Warm(candidates, preload)
        server.key, server.is_busy = key, False
        for stale in list(idle)[:-4]:
            for each in idle.pop(stale):
                Server.close(each)
        return server

    yield lend
    for server in (server for servers in idle.values() for server in servers):
        Server.close(server)


@pytest.fixture
def project(request, tmp_path, tmp_path_factory, monkeypatch, capsys, warm_server):
    def lend(candidates, preload, expects_one_job=False):
        is_usual = environment_now() == usual and not request.node.get_closest_marker("jaxes")
        return warm_server(candidates, {*preload, *PRELOADED} if is_usual else preload)

    monkeypatch.setattr("tpulint.session.workers.Server", lend)
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "FORCE_COLOR", "TPULINT_DEBUG"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TPULINT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.chdir(tmp_path)
    usual = environment_now()
    return Project(tmp_path, capsys)


class ReportFile(SingleFileSnapshotExtension):
    file_extension = "txt"
    _write_mode = WriteMode.TEXT


@pytest.fixture
def assert_snapshot(snapshot):
    """Compares the terminal report and the JSON of `lint(*options)` with those on file. Gives the JSON run."""

    def compare(lint):
        result = lint("--output-format", "json")
        if importlib.metadata.version("jax") == SNAPSHOT_JAX:
            rounded = json.loads(result.out, parse_float=lambda text: float(f"{float(text):.4g}"))
            # The guard depends on the machine.
            rounded.pop("guard", None)
            text, data = re.sub(r"(?m)^Guard: .*\n", "", lint().out), json.dumps(rounded, indent=1, ensure_ascii=False)
            assert f"{text}\n{data}\n" == snapshot(extension_class=ReportFile)
        return result

    return compare


@functools.cache
def is_offered(guard):
    ask = "from tpulint.worker.guard.choice import strongest_guard; print(strongest_guard())"
    return subprocess.check_output([sys.executable, "-c", ask], text=True).strip() == guard


@pytest.fixture
def guard(request, monkeypatch):
    """The one named by an indirect parameter."""
    monkeypatch.setenv("TPULINT_GUARD", request.param)
    if not is_offered(request.param):
        pytest.skip(f"this system offers no {request.param} guard")
    return request.param


@pytest.fixture
def libtpu():
    if not importlib.util.find_spec("libtpu"):
        pytest.skip("needs libtpu: pip install '.[compile]', on Linux")


@pytest.fixture(scope="session")
def checkout():
    return Path(__file__).parents[1]


@pytest.fixture(scope="session")
def bf16():
    import jax

    return lambda *shape: jax.ShapeDtypeStruct(shape, "bfloat16")
