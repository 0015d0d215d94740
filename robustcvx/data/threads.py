"""Run independent pieces of array work on all cores."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import TypeVar

import numpy as np

from robustcvx.running import tick

T = TypeVar("T")
U = TypeVar("U")

_CORES = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 8)
_inside = threading.local()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    # Once glibc has freed an array this large, it reuses the memory of smaller ones. Otherwise it hands
    # each block's temporaries back to the system, and the page faults double the time of a pass.
    np.empty(3 << 20)
    return ThreadPoolExecutor(max(_CORES - 1, 1), "robustcvx")


def parallel_map(function: Callable[[T], U], items: Sequence[T]) -> list[U]:
    """``[function(item) for item in items]``, on threads unless the caller is already on one of them."""
    workers = min(_CORES, len(items))
    if workers < 2 or getattr(_inside, "busy", False):
        return [function(item) for item in items]
    results: dict[int, U] = {}
    waiting = iter(range(len(items)))
    stop = threading.Event()

    def work() -> None:
        _inside.busy = True
        try:
            for index in waiting:
                if stop.is_set():
                    return
                tick()
                results[index] = function(items[index])
        except BaseException:
            stop.set()
            raise
        finally:
            _inside.busy = False

    others = [_pool(os.getpid()).submit(copy_context().run, work) for _ in range(workers - 1)]
    try:
        work()
    finally:
        started = [other for other in others if not other.cancel()]
        wait(started)
    for other in started:
        other.result()
    return [results[index] for index in range(len(items))]
