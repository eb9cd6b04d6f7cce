"""Shows a session's progress in the editor's status line."""

import asyncio
import contextlib
import uuid
from collections.abc import Callable

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer

from tpulint.base.text import printable
from tpulint.session.progress import Progress


class EditorProgress(Progress):
    def __init__(self, server: LanguageServer, is_busy: Callable[[], bool]) -> None:
        self._server, self._is_busy = server, is_busy
        self._loop, self._changed = asyncio.get_running_loop(), asyncio.Event()
        self._text = ""
        self._task: asyncio.Task[None] | None = None

    def show(self, text: str) -> None:
        self._text = printable(text)
        self._loop.call_soon_threadsafe(self.update)

    def update(self) -> None:
        self._changed.set()
        if self._text and self._is_busy() and (not self._task or self._task.done()):
            self._task = asyncio.create_task(self._while_busy())

    async def _while_busy(self) -> None:
        progress, token = self._server.work_done_progress, str(uuid.uuid4())
        with contextlib.suppress(JsonRpcException):
            await progress.create_async(token)
            progress.begin(token, types.WorkDoneProgressBegin("tpulint", message=(shown := self._text)))
            while self._is_busy():
                if self._text != shown:
                    progress.report(token, types.WorkDoneProgressReport(message=(shown := self._text)))
                self._changed.clear()
                await self._changed.wait()
            self._text = ""
            progress.end(token, types.WorkDoneProgressEnd())
