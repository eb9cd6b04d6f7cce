"""The cached report is the uncached one, whatever was edited, and the hook follows the same inputs."""

import os
import random
import sqlite3

import pytest

from tpulint.base import dependencies

MODEL = """
    import ctypes, glob, json, os, pathlib, sqlite3
    import layers
    def native(name):
        libc = ctypes.CDLL(None)
        return libc.read(libc.open(f"native/{name}.bin".encode(), 0), ctypes.create_string_buffer(99), 99)
    def sizes():
        yield json.load(open("config.json"))["width"]
        yield len(pathlib.Path("preset").resolve().name)
        yield len(open("current/../note").read())
        yield sum(entry.stat().st_size for entry in os.scandir("vocab"))
        yield len(max(glob.glob("runs/*"), key=os.path.getmtime))
        yield sqlite3.connect("sizes" + ".db").execute("select n from sizes").fetchone()[0]
        yield native("words")
        yield layers.EXTRA + len(os.environ.get("MORE", ""))
    def f(x):
        return x @ jnp.zeros((128, sum(sizes())))
"""


def point(link, target):
    if os.path.lexists(link):
        os.remove(link)
    os.symlink(target, link)


def store(n):
    with sqlite3.connect("sizes.db") as database:
        database.executescript(f"drop table if exists sizes; create table sizes as select {n} as n")
    database.close()


@pytest.mark.parametrize("guard", ["namespace"], indirect=True)
def test_random_edits_and_reverts_never_leave_the_cache_stale(project, guard, monkeypatch):
    def report(*options):
        return project.targets("f(bf16[4096, 128])", options=options).report

    project.model(MODEL)
    for n in (1, 2):
        project.write(f"config{n}.json", f'{{"width": {100 * n}}}')
        for name in ("p" * n, f"sets{n}/current/file", f"runs/{'r' * n}"):
            project.write(name, "")
        project.write(f"sets{n}/note", "a" * n)
    edits = [
        lambda n: point("config.json", f"config{n}.json"),
        lambda n: point("preset", "p" * n),
        lambda n: point("current", f"sets{n}/current"),
        lambda n: project.write("vocab/letters", "a" * n),
        lambda n: [os.utime(f"runs/{'r' * each}", (0, 1 + (each == n))) for each in (1, 2)],
        store,
        lambda n: project.write("native/words.bin", "a" * n),
        lambda n: project.write("layers.py", f"EXTRA = {n}\n"),
        lambda n: monkeypatch.setenv("MORE", "a" * n),
    ]
    states = [1] * len(edits)
    for edit in edits:
        edit(1)
    last, order = report(), [*range(len(edits))] * 2
    random.Random(0).shuffle(order)
    for index in order:
        states[index] = 3 - states[index]
        edits[index](states[index])
        cached = report()
        assert cached == report("--no-cache") != last, index
        last = cached
    monkeypatch.setattr("tpulint.session.workers._trace_file", None)
    assert report() == last


@pytest.mark.parametrize("guard", ["namespace"], indirect=True)
def test_what_a_program_told_the_model_is_not_kept(project, guard):
    project.model("""
        import subprocess
        def f(x):
            return x @ jnp.zeros((128, len(subprocess.check_output("ls .hidden", shell=True))))
    """)
    for name, width in ("a", 2), ("b", 4):
        project.write(f".hidden/{name}", "")
        (target,) = project.targets("f(f32[128, 128])").targets.values()
        assert target["matmul_flops"] == 2 * 128 * 128 * width


@pytest.mark.parametrize("kind", ["content", "status"])
def test_a_large_data_file_is_not_read_to_prove_it_unchanged(kind, tmp_path, monkeypatch):
    (data := tmp_path / "shard.bin").write_bytes(bytes(2**20))
    monkeypatch.setattr(dependencies.hashlib, "file_digest", None)
    before = dependencies.state_of(kind, str(data))
    data.write_bytes(bytes(2**20 + 1))
    assert before.startswith(f"{2**20} ") and dependencies.state_of(kind, str(data)) != before


READER = """
    import json, pathlib
    WIDTH = json.loads(pathlib.Path("configs", {name}).read_text())
    if __name__ == "__main__":
        jax.jit(jnp.dot)(jnp.ones((4096, WIDTH), "bfloat16"), jnp.ones((WIDTH, 4096), "bfloat16"))
"""


def test_the_hook_lints_the_models_that_read_a_changed_file(project):
    def linted(*changed):
        return [target["path"] for target in project.check("--pre-commit", *changed).report["targets"]]

    project.model(READER.format(name='"base.json"'), "names_it.py")
    project.model(READER.format(name='"base" + ".json"'), "computes_it.py")
    for name in ("configs/base.json", "configs/other.json", "README.md", "Makefile"):
        project.write(name, "256")
    assert (linted("Makefile"), linted("configs/base.json")) == ([], ["computes_it.py", "names_it.py"])
    assert project.run(".").status == 0
    project.write("configs/base.json", "300")
    assert linted("configs/base.json") == ["computes_it.py", "names_it.py"]
    assert linted("configs/other.json", "README.md", "Makefile") == []
    assert [project.run("--pre-commit", name).status for name in ("configs/base.json", "README.md")] == [1, 0]
