"""Shares pure Python work out among the cores."""

import ctypes
import multiprocessing
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import TypeVar

from tpulint.base.processes import usable_cores

T = TypeVar("T")
R = TypeVar("R")
_ITEMS_WORTH_A_PROCESS = 16
_PR_SET_PDEATHSIG = 1


def map_on_cores(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Only where forking is safe, since a process that had to import the rules anew would seldom pay."""
    count = min(usable_cores(), len(items) // _ITEMS_WORTH_A_PROCESS)
    if count > 1 and sys.platform == "linux":
        try:
            return _in_forks(function, items, count)
        except (OSError, NotImplementedError, BrokenExecutor):
            # Some sandboxes have no semaphores.
            pass
    return list(map(function, items))


def _in_forks(function: Callable[[T], R], items: Sequence[T], count: int) -> list[R]:
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _follow_parent)
    try:
        # Of the progress display's thread, which the forks do not need.
        with warnings.catch_warnings(action="ignore"):
            results = pool.map(function, items, chunksize=2)
        return list(results)
    finally:
        pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
