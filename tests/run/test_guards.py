"""A script that is answered with zeros must not be able to save or send them."""

import socket

import numpy as np
import pytest


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def remarks(result, kind):
    return [remark["text"] for remark in result.report["remarks"] if remark["kind"].startswith(kind)]


def test_writes_and_removals_are_seen_by_the_script_alone(project):
    np.save(project.root / "weights.npy", np.full(3, 7.0))
    project.write("logs/old.txt", "old")
    project.write("notes.txt", "first")
    project.script("""
        import os, pathlib, pickle, shutil
        np.save("weights.npy", step(x))
        assert np.load("weights.npy").shape == (128, 128)
        with open("notes.txt", "a") as notes:
            notes.write(" second")
        assert pathlib.Path("notes.txt").read_text() == "first second"
        shutil.rmtree("logs")
        assert not os.path.exists("logs/old.txt")
        os.makedirs("runs/1")
        pathlib.Path("runs/1/state.tmp").write_bytes(pickle.dumps(1))
        os.replace("runs/1/state.tmp", "runs/1/state")
        assert os.listdir("runs/1") == ["state"]
        os.remove("notes.txt")
    """)
    before = files_in(project.root)
    result = project.observe("train.py")
    assert (result.status, result.findings()) == (0, [])
    assert files_in(project.root) == before
    assert {"weights.npy", "logs", "notes.txt"} <= set(remarks(result, "left unchanged"))


@pytest.mark.parametrize(
    "save",
    [
        "ocp.StandardCheckpointer().save(folder / '1', {'w': y}, force=True)",
        "ocp.CheckpointManager(folder, options=ocp.CheckpointManagerOptions(max_to_keep=1))"
        ".save(2, args=ocp.args.StandardSave({'w': y}))",
    ],
    ids=["checkpointer", "manager"],
)
def test_the_run_stops_before_orbax_saves(project, save):
    project.write("checkpoints/1/w", "real weights")
    project.script(f"""
        import pathlib, orbax.checkpoint as ocp
        folder, y = pathlib.Path("checkpoints").absolute(), step(x)
        {save}
        raise SystemExit("it went on")
    """)
    before = files_in(project.root)
    result = project.observe("train.py")
    assert files_in(project.root) == before
    (stop,) = remarks(result, "stopped")
    assert "orbax.checkpoint" in stop
    assert "train.py:7" in stop
    assert (result.status, len(result.targets)) == (0, 1)


def test_the_network_is_closed_unless_allowed(project):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        project.script(f"""
            import socket
            step(x)
            socket.create_connection({listener.getsockname()}).sendall(b"loss")
        """)
        (finding,) = project.observe("train.py").findings("TPU001")
        assert finding["line"] == 7
        assert "--allow-network" in finding["help"]
        with pytest.raises(BlockingIOError):
            listener.accept()
        assert project.observe("--allow-network", "train.py").status == 0
        with listener.accept()[0] as connection:
            assert connection.recv(4) == b"loss"


def test_other_programs_are_refused_unless_allowed(project):
    project.script("""
        import subprocess, sys
        step(x)
        subprocess.run([sys.executable, "-c", "open('made', 'w')"])
    """)
    assert "--allow-processes" in project.observe("train.py").findings("TPU001")[0]["help"]
    assert not (project.root / "made").exists()
    assert project.observe("--allow-processes", "train.py").status == 0
    assert (project.root / "made").exists()
