"""What one call of `solve` keeps while it runs: its clock, its counts, and its hold on BLAS."""

from __future__ import annotations

import functools
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded before the controller looks for it)
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from robustcvx.errors import SolverError

#: cvxpy keeps counters and scopes in globals, so only one thread at a time may build or compile.
CVXPY_LOCK = threading.RLock()


class Run:
    def __init__(self, time_limit: float | None, outer: Run | None) -> None:
        self.started = time.perf_counter()
        self.deadline: float = np.inf if outer is None else outer.deadline
        if time_limit is not None:
            self.deadline = min(self.deadline, self.started + time_limit)
        self.counts: dict[str, Any] = dict.fromkeys(
            ("solver_time", "pilot_iterations", "iterations", "rounds", "passes", "solver_rows"), 0
        )

    def stats(self) -> dict[str, Any]:
        return {"time": time.perf_counter() - self.started, **self.counts}


_current: ContextVar[Run | None] = ContextVar("robustcvx_run", default=None)


def tick(count: str | None = None, amount: float = 1) -> None:
    """Add to one of the run's counts, and stop if its time is up."""
    run = _current.get()
    if run is None:
        return
    if count is not None:
        run.counts[count] += amount
    if time.perf_counter() > run.deadline:
        raise SolverError("The time_limit ran out before the fit was finished. Raise it, or leave it out.")


def record(name: str, value: Any) -> None:
    if (run := _current.get()) is not None:
        run.counts[name] = value


def time_left() -> float:
    run = _current.get()
    return np.inf if run is None else max(run.deadline - time.perf_counter(), 1e-3)


class _SerialBlas:
    """Holds BLAS at one thread while any fit runs; the last fit to end restores the user's setting."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.saved: list[int] = []

    @functools.cached_property
    def libraries(self) -> list[Any]:
        return ThreadpoolController().select(user_api="blas").lib_controllers

    def __enter__(self) -> None:
        with self.lock:
            if self.users == 0:
                self.saved = [library.get_num_threads() for library in self.libraries]
                for library in self.libraries:
                    library.set_num_threads(1)
            self.users += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.users -= 1
            if self.users == 0:
                for library, threads in zip(self.libraries, self.saved, strict=True):
                    library.set_num_threads(threads)


_serial_blas = _SerialBlas()


@contextmanager
def running(time_limit: float | None = None) -> Iterator[Run]:
    """Start a run. Floating-point warnings are off inside it, since every answer is checked."""
    run = Run(time_limit, _current.get())
    token = _current.set(run)
    try:
        with _serial_blas, np.errstate(all="ignore"):
            yield run
    except SolverError as error:
        error.stats = error.stats or run.stats()
        raise
    finally:
        _current.reset(token)


def progress(total: int, label: str) -> Any:
    """A progress bar that appears only after a second of work, on a terminal or in a notebook."""
    in_notebook = "ipykernel" in sys.modules
    return tqdm(total=total, desc=label, delay=1, leave=False, disable=False if in_notebook else None)
