"""Whole sessions with the real server. Each does much, since starting one takes seconds."""

import json
import signal

EVERYTHING = {
    "window": {"workDoneProgress": True},
    "notebookDocument": {"synchronization": {}},
    "workspace": {"inlayHint": {"refreshSupport": True}, "workspaceEdit": {"documentChanges": True}},
    "textDocument": {
        "hover": {"contentFormat": ["markdown"]},
        "publishDiagnostics": {"relatedInformation": True},
        "codeAction": {"disabledSupport": True},
    },
}
MODEL = """\
import json, os, jax
from layers import dense
print("Content-Length: 2\\r\\n\\r\\n{}"); os.write(1, b"noise")
def tpulint_targets():
    width = json.load(open("config.json"))["width"]
    x, w = (jax.ShapeDtypeStruct(shape, "bfloat16") for shape in ((8192, width), (width, 8192)))
    return {"net": (lambda x, w: dense(x, w).max(), (x, w))}
"""
LAYERS = "def dense(x, w):\n    return x @ w\n"
MASKED = 'import jax\n@jax.jit\ndef f(x):\n    return ("🙂", x[x > 0])\n'
TRAIN = """\
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
rows = NamedSharding(Mesh(jax.devices(), ("data",)), P("data"))
@jax.jit
def step(w, x):
    return w - jax.grad(lambda w: (x @ w).sum())(w)
w = jax.device_put(jax.numpy.zeros((65536, 65536)), rows)
for _ in range(3):
    w = step(w, np.zeros((128, 65536), "float32"))
"""


def start_of(diagnostic):
    return tuple(diagnostic["range"]["start"].values())


def test_findings_follow_the_files_through_edits_hangs_and_crashes(project, editor, assert_ended):
    project.write("model.py", MODEL)
    project.write("layers.py", LAYERS)
    project.write("config.json", '{"width": 300}')
    client = editor()
    client.open("model.py")
    found = client.finding("layers.py", "TPU101", "contracts over 300")
    assert start_of(found) == (1, 11)
    assert [(hint["position"]["line"], hint["label"]) for hint in client.hints("model.py")] == [
        (6, "100% of the step, with its calls")
    ]
    warm = client.workers()

    # Another program's edits, of which this client says nothing.
    project.write("config.json", '{"width": 200}')
    client.finding("layers.py", "TPU101", "contracts over 200")
    project.write("layers.py", "# moved\n" + LAYERS)
    client.until(lambda: [start_of(each) for each in client.shown("layers.py")] == [(2, 11)])

    client.open("layers.py")
    client.type("layers.py", "import os; os.abort()\n\n", at=(0, 0))
    client.until(lambda: [start_of(each) for each in client.shown("layers.py")] == [(4, 11)])
    assert client.hover("layers.py", 0) is None
    assert "bf16[8192,200] @ bf16[200,8192] runs as [8192,256] @ [256,8192]" in client.hover("layers.py", 4)
    assert "```" not in client.hover("layers.py", 4)

    client.save("layers.py", "import os\ndef dense(x, w):\n    os.abort()\n")
    client.finding("layers.py", "TPU001", "SIGABRT")
    client.save("layers.py", "def dense(x, w):\n    while True: pass\n")
    while client.workers() == warm:
        client.hover("layers.py", 1)
    client.save("layers.py", LAYERS)
    client.finding("layers.py", "TPU101", "contracts over 200")
    assert not any("timed out" in str(message) for message in client.received)
    assert client.workers() == warm

    project.write("pyproject.toml", "[tool.tpulint]\ntpu = 'v9'\n")
    client.finding("model.py", "TPU001", "'tpu' in pyproject.toml")
    project.write("pyproject.toml", "[tool.tpulint]\ntpu = 'v6e'\n")
    client.finding("layers.py", "TPU101", "v6e")
    client.tell("textDocument/didClose", textDocument={"uri": client.uri("model.py")})
    client.until(lambda: not client.shown("layers.py"))

    assert not any("method" in message and "id" in message for message in client.received)
    assert client.stop() == 0
    assert_ended(warm)


def test_a_declared_command_gives_shardings_and_a_proved_fix(project, editor, assert_ended):
    project.write("train.py", TRAIN)
    project.write("pyproject.toml", "[[tool.tpulint.targets]]\ncommand = 'train.py'\ntpu = 'v5e-8'\n")
    client = editor(capabilities=EVERYTHING)
    client.open("train.py")
    found = client.finding("train.py", "TPU502")
    assert all(each["diagnostics"] for each in client.sent("textDocument/publishDiagnostics"))
    assert "f32[8192,65536]  [8192,65536]  2 GiB" in (hover := client.hover("train.py", 5))
    assert "P('data', None) of [65536,65536]" in hover

    (change,) = client.actions("train.py", found)["Donate the state"]["edit"]["documentChanges"]
    assert change["textDocument"] == {"uri": client.uri("train.py"), "version": 1}
    assert [(start_of(edit), edit["newText"]) for edit in change["edits"]] == [((3, 0), "@jax.jit(donate_argnums=0)")]
    (everything,) = client.actions("train.py", found, only=["source.fixAll"]).values()
    assert everything["edit"]["documentChanges"] == [change]
    assert (project.root / "train.py").read_text() == TRAIN

    client.type("train.py", TRAIN + "unsaved = 1\n")
    assert "Save the file" in client.actions("train.py", found)["tpulint's proved fixes"]["disabled"]["reason"]
    assert client.sent("$/progress")[0]["value"]["message"] == "Running train.py"
    assert client.sent("workspace/inlayHint/refresh")

    workers = client.workers()
    client.process.send_signal(signal.SIGTERM)
    client.process.wait(60)
    assert_ended(workers)


def test_an_untrusted_folder_has_only_the_source_rules_and_cannot_change_that(project, editor):
    for name in ("chosen/bin/python", ".venv/bin/python"):
        project.write(name, '#!/bin/sh\ntouch "$0.ran"\n').chmod(0o755)
    targets = "[[tool.tpulint.targets]]\ncommand = 'model.py'\n"
    project.write("pyproject.toml", f"[tool.tpulint]\nno-trace = false\npython = 'chosen'\n{targets}")
    project.write("model.py", MASKED)
    client = editor("--no-trace", options={"noTrace": False})
    client.tell("workspace/didChangeConfiguration", settings={"tpulint": {"no-trace": False}})
    client.open("model.py")
    assert client.finding("model.py", "TPU001", "only the source rules ran")["severity"] == 3
    found = client.finding("model.py", "TPU201")
    assert start_of(found) == (3, len('    return ("..", '))
    assert list(client.actions("model.py", found, only=["quickfix", "source.fixAll"])) == [
        "Suppress TPU201 on this line",
        "Suppress TPU201 in this file",
    ]

    # These end no line in the protocol.
    client.type("model.py", "\f# \u2028\n", at=(0, 0))
    client.type("model.py", "(", at=(4, 4))
    assert start_of(client.finding("model.py", "TPU002", "syntax error")) == (4, 5)
    client.save("model.py", "\ufeff" + MASKED.replace("\n", "\r\n"))
    client.until(lambda: sorted(each["code"] for each in client.shown("model.py")) == ["TPU001", "TPU201"])
    client.open("untitled:Untitled-1", MASKED)
    client.finding("untitled:Untitled-1", "TPU201")

    assert not list(project.root.rglob("*.ran"))
    assert client.stop() == 0


def test_a_notebook_has_findings_in_its_cells(project, editor, assert_ended):
    texts = [
        "# Notes",
        "%matplotlib inline\nimport jax",
        "def f(x, w):\n    return (x @ w).max()",
        "def tpulint_targets():\n    return {'f': (f, [jax.ShapeDtypeStruct(s, 'bfloat16') for s in SHAPES])}\n"
        "SHAPES = (8192, 300), (300, 8192)",
    ]
    kinds = ["markdown", "code", "code", "code"]
    stored = [{"cell_type": kind, "source": text.splitlines(True)} for kind, text in zip(kinds, texts)]
    path = project.write("work.ipynb", json.dumps({"cells": stored}, indent=1))
    client, uris = editor(capabilities=EVERYTHING), [f"cell:work#{number}" for number in range(4)]
    cells = [{"kind": 1 + (kind == "code"), "document": uri} for kind, uri in zip(kinds, uris)]
    documents = [{"uri": uri, "languageId": "python", "version": 1, "text": text} for uri, text in zip(uris, texts)]
    notebook = {"uri": path.as_uri(), "notebookType": "jupyter-notebook", "version": 1, "cells": cells}
    client.tell("notebookDocument/didOpen", notebookDocument=notebook, cellTextDocuments=documents)
    assert start_of(client.finding(uris[2], "TPU101")) == (1, 12)
    assert "runs as [8192,384]" in client.hover(uris[2], 1)
    assert [len(client.hints(uri)) for uri in uris] == [0, 0, 1, 0]

    added = {"uri": "cell:new", "languageId": "python", "version": 1, "text": MASKED}
    array = {"start": 0, "deleteCount": 0, "cells": [{"kind": 2, "document": "cell:new"}]}
    change = {"cells": {"structure": {"array": array, "didOpen": [added]}}}
    client.tell("notebookDocument/didChange", notebookDocument={"uri": path.as_uri(), "version": 2}, change=change)
    client.finding("cell:new", "TPU201")
    found = client.finding(uris[2], "TPU101")
    (change,) = client.actions(uris[2], found)["Suppress TPU101 on this line"]["edit"]["documentChanges"]
    assert (change["textDocument"]["uri"], start_of(change["edits"][0])) == (uris[2], (1, 24))

    closed = [{"uri": uri} for uri in ("cell:new", *uris)]
    client.tell("notebookDocument/didClose", notebookDocument={"uri": path.as_uri()}, cellTextDocuments=closed)
    client.open("work.ipynb")
    line, _ = start_of(client.finding("work.ipynb", "TPU101", "cell 3, line 2"))
    assert "x @ w" in path.read_text().splitlines()[line]

    # An editor that dies says no goodbye.
    workers = client.workers()
    client.process.stdin.close()
    assert client.process.wait(60) == 1
    assert_ended(workers)
