"""Lints the files that the cache has no result for."""

import contextlib
from collections.abc import Callable, Collection

from tpulint.base.paths import display_path
from tpulint.session.file_task import FileTask
from tpulint.session.requests import request_for
from tpulint.session.results import FileResult
from tpulint.session.workers import TraceRequest, WorkerPool
from tpulint.source import disk
from tpulint.source.text import Unreadable, read_source


def check_afresh(
    tasks: list[FileTask],
    linted: Collection[str],
    progress: Callable[[str, int], None],
    on_compile: Callable[[str], None],
) -> list[FileResult]:
    for task in tasks:
        _add_orders(task)
    orders = [order for task in tasks for order, _ in task.orders]
    with contextlib.closing(WorkerPool(orders)) as pool:
        deliveries = pool.trace(orders, lambda path: progress(display_path(path), len(orders)), on_compile)
        # Only now, so that the rules load while the workers import jax.
        from tpulint.base.parallel import map_on_cores
        from tpulint.session.file_check import check_file

        if not orders:
            return map_on_cores(check_file, tasks)
        return [check_file(task, deliveries, linted) for task in tasks]


def _add_orders(task: FileTask) -> None:
    # The rules report a file that cannot be read.
    with contextlib.suppress(Unreadable), disk.noting(task.read):
        for own, calls in task.by_chip:
            order = request_for(task.path, read_source(task.path).parse(), own, calls, task.named)
            if isinstance(order, TraceRequest):
                task.orders.append((order, own))
            else:
                task.remarks += order
