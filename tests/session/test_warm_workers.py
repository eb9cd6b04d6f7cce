"""A worker that outlives its job must give what a new one would."""

import contextlib
import os
import signal
import threading

from tpulint.session.config import Config
from tpulint.session.progress import Progress
from tpulint.session.server import Server, Warm
from tpulint.session.session import Selection, Session
from tpulint.session.workers import WorkerPool

MODEL = """
    import einops
    def tpulint_targets():
        return {f"{einops.VERSION} {einops.SWITCH}": (jnp.sin, (jax.ShapeDtypeStruct((8,), "float32"),))}
"""
LIBRARY = "import os\nVERSION, SWITCH = {}, os.environ.get('FLAX_SWITCH')\n"


def test_a_new_library_a_death_and_a_variable_each_get_a_new_server(project, monkeypatch):
    monkeypatch.setattr("tpulint.session.workers.Server", Server)
    library = project.write("site-packages/einops.py", LIBRARY.format(1))
    monkeypatch.setenv("PYTHONPATH", str(library.parent))
    config, warm = Config({"no-cache": True}), Warm(threading.Event(), os.getcwd())

    def trace():
        session = Session(config, pool=pool, warm=warm)
        (tracing,) = session.trace(session.targets(Selection(["model.py"])))
        (only,), (server,) = tracing.result().traces, pool._kinds
        return only.name, server._process.pid

    with contextlib.closing(WorkerPool(1)) as pool:
        project.model(MODEL)
        first = trace()
        assert first[0] == "1 None"
        assert trace() == first
        library.write_text(LIBRARY.format(22))
        second = trace()
        assert second[0] == "22 None"
        os.kill(second[1], signal.SIGKILL)
        os.waitid(os.P_PID, second[1], os.WEXITED | os.WNOWAIT)
        assert trace()[0] == "22 None"
        project.model("    import os; os.environ['FLAX_SWITCH'] = 'on'" + MODEL)
        assert trace()[0] == "22 on"


def test_a_stage_leads_the_steps_inside_it():
    progress, shown = Progress(), []
    progress.show = shown.append
    with progress.stage("The base"):
        progress.tracing("model.py", 1)
    progress.running("train.py")
    assert shown == ["The base", "The base: Tracing model.py", "Running train.py"]
