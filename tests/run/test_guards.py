"""A script that is answered with zeros must not be able to save or send them."""

import json
import socket
import sqlite3
import subprocess
import sys

import numpy as np
import pytest

from tpulint.protocol.messages import GUARDS

every_guard = pytest.mark.parametrize("guard", GUARDS, indirect=True)
kernel_guards = pytest.mark.parametrize("guard", ["namespace", "landlock"], indirect=True)


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def remarks(result, kind):
    return [remark["text"] for remark in result.report["remarks"] if remark["kind"].startswith(kind)]


@every_guard
def test_writes_and_removals_are_seen_by_the_script_alone(project, guard):
    np.save(project.root / "weights.npy", np.full(3, 7.0))
    project.write("logs/old.txt", "old")
    project.write("notes.txt", "first")
    project.write("data/a", "")
    project.script("""
        import os, pathlib, pickle, shutil, tempfile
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
        os.replace(tempfile.mkstemp()[1], "moved")
        os.rename("data", "old data")
        assert os.listdir("old data") == ["a"]
    """)
    before = files_in(project.root)
    result = project.observe("train.py")
    assert (result.status, result.findings(), result.report["guard"]) == (0, [], guard)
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
@pytest.mark.parametrize("guard", ["python"], indirect=True)
def test_without_a_scratch_copy_orbax_s_save_is_skipped(project, save, guard):
    project.write("checkpoints/1/w", "real weights")
    project.script(f"""
        import pathlib, orbax.checkpoint as ocp
        folder, y = pathlib.Path("checkpoints").absolute(), step(x)
        {save}
        step(y)
    """)
    before = files_in(project.root)
    result = project.observe("train.py")
    assert files_in(project.root) == before
    (skipped,) = remarks(result, "stood in for")
    assert skipped.startswith("orbax.checkpoint") and "could change real files" in skipped
    assert (result.status, len(result.findings("TPU001")), remarks(result, "stopped")) == (0, 0, [])


@every_guard
def test_the_network_is_closed_unless_allowed(project, guard):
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


@pytest.mark.parametrize("guard", ["python"], indirect=True)
def test_without_the_kernel_other_programs_are_refused_unless_allowed(project, guard):
    project.script("""
        import subprocess, sys
        step(x)
        subprocess.run([sys.executable, "-c", "open('made', 'w')"])
    """)
    assert "--allow-processes" in project.observe("train.py").findings("TPU001")[0]["help"]
    assert not (project.root / "made").exists()
    assert project.observe("--allow-processes", "train.py").status == 0
    assert (project.root / "made").exists()


NATIVE_WRITES = """
    import contextlib, ctypes, os, sqlite3, subprocess
    libc = ctypes.CDLL(None)
    def in_database():
        database = sqlite3.connect("file:kept.db", uri=True)
        database.execute("create table t(a)")
        database.commit()
    def through_a_link():
        os.link("kept.txt", "twin.txt")
        open("twin.txt", "w").write("zeros")
    for write in (
        in_database,
        through_a_link,
        lambda: os.truncate("kept.txt", 0),
        lambda: libc.truncate(b"kept.txt", ctypes.c_long(0)),
        lambda: libc.rename(b"kept.txt", b"other.txt"),
        lambda: libc.unlink(b"../outside.txt"),
        lambda: libc.mkdir(b"made", 0o777),
        lambda: subprocess.run("echo > kept.db; rm -rf kept.txt .git", shell=True),
    ):
        with contextlib.suppress(OSError, sqlite3.Error):
            write()
    step(x)
"""


@kernel_guards
@pytest.mark.parametrize("command", [("run", "train.py"), ("check", "train.py")], ids=["run", "check"])
def test_native_code_and_programs_change_no_file(project, guard, command, monkeypatch):
    for name in ("outside.txt", "inside/kept.txt", "inside/kept.db"):
        project.write(name, "weights" * name.endswith("txt"))
    hook = "def tpulint_targets():\n        write()\n        return {'step': (step, (x,))}\n"
    project.script(f"{NATIVE_WRITES}    {hook}", "inside/train.py")
    monkeypatch.chdir("inside")
    before = files_in(project.root)
    result = project.run(command[0], "--output-format", "json", command[1])
    assert files_in(project.root) == before
    assert [target["status"] for target in result.targets.values()] == ["traced"]


@kernel_guards
def test_a_script_may_ask_git_and_start_a_pool_but_not_reach_outside(project, guard):
    from tpulint.worker.guard import landlock

    if landlock.version() < landlock.FOR_SIGNALS:
        pytest.skip("this kernel cannot hold back signals")
    subprocess.run(["git", "init", "-q", "-b", "trunk"], check=True)
    with socket.create_server(("127.0.0.1", 0)) as listener, subprocess.Popen(["sleep", "60"]) as neighbour:
        connect = f"import socket; socket.create_connection({listener.getsockname()})"
        project.script(f"""
            import multiprocessing, subprocess, sys
            assert subprocess.check_output(["git", "branch", "--show-current"]) == b"trunk\\n"
            with multiprocessing.get_context("fork").Pool(1) as pool:
                assert pool.map(abs, [-1]) == [1]
            assert subprocess.run([sys.executable, "-c", {connect!r}]).returncode
            assert subprocess.run("kill {neighbour.pid}", shell=True).returncode
            step(x)
        """)
        result = project.observe("train.py")
        is_alive = neighbour.poll() is None
        neighbour.kill()
    assert (result.status, result.findings(), is_alive) == (0, [], True)


@pytest.mark.parametrize("guard", ["namespace"], indirect=True)
def test_a_script_saves_and_restores_a_checkpoint_and_skips_one_too_large(project, guard):
    project.write("checkpoints/1/w", "real weights")
    project.script("""
        import pathlib, orbax.checkpoint as ocp
        folder, y, saver = pathlib.Path("checkpoints").absolute(), step(x), ocp.StandardCheckpointer()
        saver.save(folder / "1", {"w": y}, force=True)
        saver.wait_until_finished()
        large = jax.jit(lambda w: jnp.tile(w, (512, 128)))(saver.restore(folder / "1", {"w": y})["w"])
        saver.save(folder / "2", {"w": large})
    """)
    before = files_in(project.root)
    result = project.observe("train.py")
    assert files_in(project.root) == before
    (skipped,) = remarks(result, "stood in for")
    assert ("would move up to 4" in skipped, result.status) == (True, 0)


@every_guard
def test_large_data_is_read_where_it_lies(project, guard):
    with sqlite3.connect("rows.db") as database:
        database.execute("pragma journal_mode = wal")
        database.execute("create table rows as select 7 as label, zeroblob(40000000) as pixels")
    database.close()
    np.full(40_000_000, 3, "uint8").tofile("tokens.bin")
    project.script("""
        import sqlite3
        assert sqlite3.connect("rows.db").execute("select label from rows").fetchall() == [(7,)]
        assert np.memmap("tokens.bin")[-1] == 3
        step(x)
    """)
    result = project.observe("train.py")
    assert (result.status, result.findings(), remarks(result, "left unchanged")) == (0, [], [])
    project.script("""
        import sqlite3
        with sqlite3.connect("rows.db") as database:
            database.row_factory = sqlite3.Row
            database.cursor().execute("insert into rows values (?, 0)", (8,))
        assert database.execute("select max(label) as top from rows").fetchone()["top"] == 8
        step(x)
    """)
    before = files_in(project.root)
    assert project.observe("train.py").status == (0 if guard == "namespace" else 2)
    assert files_in(project.root) == before


@pytest.mark.parametrize("guard", ["namespace"], indirect=True)
def test_a_user_without_rights_gets_a_scratch_copy_even_with_a_mount_in_the_project(project, guard):
    """There an overlay cannot cover the project's folder, and the folder above it is too crowded to rebuild."""
    for number in range(600):
        (project.root.parent / f"neighbour{number}").touch()
    for name in ("kept.txt", "logs/old.txt", "data, mounted/hidden"):
        project.write(name, "kept")
    project.script("""
        import os
        assert os.getuid() == 1000 and open("data, mounted/rows").read() == "7\\n"
        for name in ("new.txt", "logs/old.txt", "data, mounted/rows"):
            open(name, "w").close()
        assert os.system("echo > kept.txt")
        step(x)
    """)
    shell = (
        "mount -t tmpfs tmpfs data*; echo 7 > 'data, mounted/rows'; "
        'unshare --map-user=1000 --map-group=1000 "$0" -m tpulint run --output-format json train.py && cat data*/rows'
    )
    before = files_in(project.root)
    done = subprocess.run(["unshare", "-Urm", "sh", "-c", shell, sys.executable], capture_output=True, text=True)
    assert done.stdout.endswith("}\n7\n"), done.stdout + done.stderr
    assert (json.loads(done.stdout[:-2])["guard"], files_in(project.root)) == ("namespace", before)


@every_guard
def test_a_librarys_bytecode_is_kept_and_the_projects_is_not(project, guard):
    project.write("site-packages/library.py", "WIDTH = 128\n")
    project.write("own.py", "")
    project.model("""
        import os, sys
        def f(x):
            sys.path.append(os.path.abspath("site-packages"))
            sys.dont_write_bytecode = False
            import library, own
            return x @ x
    """)
    assert project.targets("f(f32[128, 128])").status == 0
    assert [path.name.partition(".")[0] for path in project.root.rglob("*.pyc")] == ["library"]


def test_an_unknown_guard_is_an_error(project, monkeypatch):
    monkeypatch.setenv("TPULINT_GUARD", "none")
    project.script("step(x)")
    result = project.run("run", "train.py")
    assert (result.status, "one of namespace, landlock, python" in result.err) == (2, True)
