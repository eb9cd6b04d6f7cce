"""A bare client, which starts the real server and reads its output strictly."""

import contextlib
import itertools
import json
import queue
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from tpulint.base.processes import Descendants

LONGEST_WAIT = 120


class Client:
    def __init__(self, root, *flags, capabilities=None, options=None):
        self.root, self.diagnostics, self.received = root, {}, []
        self._ids, self._messages = itertools.count(1), queue.Queue()
        command = [sys.executable, "-m", "tpulint", "server", *map(str, flags)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=root.parent)
        threading.Thread(target=self._read, daemon=True).start()
        start = {"rootUri": root.as_uri(), "capabilities": capabilities or {}, "initializationOptions": options}
        self.ask("initialize", processId=None, **start)
        self.tell("initialized")

    def _read(self):
        stream = self.process.stdout
        while header := stream.readline() + stream.readline() + stream.readline():
            if not (match := re.fullmatch(rb"Content-Length: (\d+)\r\nContent-Type: .*\r\n\r\n", header)):
                break
            self._messages.put(json.loads(stream.read(int(match[1]))))
        self._messages.put(header)

    def _send(self, **message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def tell(self, method, **params):
        self._send(method=method, params=params)

    def ask(self, method, **params):
        self._send(id=(number := next(self._ids)), method=method, **({"params": params} if params else {}))
        answer = self.until(lambda: next((m for m in self.received if m.get("id") == number), None))
        assert "error" not in answer
        return answer["result"]

    def until(self, condition):
        while not (result := condition()):
            try:
                message = self._messages.get(timeout=LONGEST_WAIT)
            except queue.Empty:
                pytest.fail(f"the server went quiet, having published {self.diagnostics}")
            assert isinstance(message, dict), f"the stream ended, or holds something else: {message!r}"
            self.received.append(message)
            if "method" in message and "id" in message:
                self._send(id=message["id"], result=None)
            elif message.get("method") == "textDocument/publishDiagnostics":
                self.diagnostics[message["params"]["uri"]] = message["params"]["diagnostics"]
        return result

    def sent(self, method):
        return [message.get("params") for message in self.received if message.get("method") == method]

    def uri(self, name):
        return name if ":" in name else (self.root / name).as_uri()

    def open(self, name, text=None):
        text = (self.root / name).read_bytes().decode() if text is None else text
        document = {"uri": self.uri(name), "languageId": "python", "version": 1, "text": text}
        self.tell("textDocument/didOpen", textDocument=document)

    def type(self, name, text, at=None):
        """The whole text, or else what to insert at a line and a column."""
        place = at and {"line": at[0], "character": at[1]}
        change = {"text": text} | ({"range": {"start": place, "end": place}} if at else {})
        document = {"uri": self.uri(name), "version": next(self._ids)}
        self.tell("textDocument/didChange", textDocument=document, contentChanges=[change])

    def save(self, name, text):
        self.type(name, text)
        (self.root / name).write_bytes(text.encode())
        self.tell("textDocument/didSave", textDocument={"uri": self.uri(name)})

    def shown(self, name):
        return self.diagnostics.get(self.uri(name), [])

    def finding(self, name, code, words=""):
        """Waits for it."""
        return self.until(lambda: next((d for d in self.shown(name) if d["code"] == code and words in d["message"]), 0))

    def hover(self, name, line):
        position = {"line": line, "character": 0}
        answer = self.ask("textDocument/hover", textDocument={"uri": self.uri(name)}, position=position)
        return answer and answer["contents"]["value"]

    def hints(self, name):
        whole = {"start": {"line": 0, "character": 0}, "end": {"line": 9999, "character": 0}}
        return self.ask("textDocument/inlayHint", textDocument={"uri": self.uri(name)}, range=whole)

    def actions(self, name, diagnostic, **context):
        context = {"diagnostics": [diagnostic], **context}
        place = {"textDocument": {"uri": self.uri(name)}, "range": diagnostic["range"]}
        return {action["title"]: action for action in self.ask("textDocument/codeAction", context=context, **place)}

    def workers(self):
        return set(Descendants(self.process.pid)._pages())

    def stop(self):
        self.ask("shutdown")
        self._send(method="exit")
        return self.process.wait(LONGEST_WAIT)


@pytest.fixture
def assert_ended():
    def is_alive(pid):
        with contextlib.suppress(OSError):
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"

    def wait(pids):
        assert pids
        deadline = time.monotonic() + 30
        while left := list(filter(is_alive, pids)):
            assert time.monotonic() < deadline, left
            time.sleep(0.05)

    return wait


@pytest.fixture
def editor(project):
    """Starts a server, in a workspace whose path needs quoting."""
    project.root = project.root / "my wörk #1"
    project.root.mkdir()
    clients = []

    def start(*flags, **options):
        clients.append(Client(project.root, *flags, **options))
        return clients[-1]

    yield start
    for client in clients:
        with contextlib.suppress(BrokenPipeError):
            client.process.stdin.close()
        client.process.wait(LONGEST_WAIT)
