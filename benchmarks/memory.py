"""Peak memory: per row in memory, and in all for 1e8 rows on Dask. Each fit has a process of its own.

python -m benchmarks.memory
"""

import multiprocessing
import resource
import time

import dask.array as da
import numpy as np

import robustcvx as rc
from benchmarks.problems import wavy


def peak():
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def in_memory(count, degree, loss):
    """The data are made in pieces, so that making them sets no peak."""
    rng, x, y = np.random.default_rng(0), np.empty(count), np.empty(count)
    for at in range(0, count, 10_000):
        x[at : at + 10_000] = piece = rng.uniform(-1, 1, 10_000)
        y[at : at + 10_000] = wavy(piece) + 0.4 * rng.standard_t(2, 10_000)
    rc.solve(rc.ProblemSpec(x, y, model=rc.Legendre(degree), loss=loss))
    return peak()


made = []


def _chunk(block_id):
    made.append(block_id)
    rng = np.random.default_rng(block_id[1])
    x = rng.uniform(-1, 1, 10**6)
    noise = rng.normal(0, 0.4, len(x)) * (1 + 19 * (rng.random(len(x)) < 0.05))
    return np.array([x, 2 * np.tanh(5 * x) + noise])


def on_dask(count, loss):
    """Every pass makes the rows again, from their seeds."""
    both = da.map_blocks(_chunk, chunks=((2,), (10**6,) * (count // 10**6)), meta=np.empty((0, 0)))
    started = time.perf_counter()
    both.sum().compute()
    reading, started = time.perf_counter() - started, time.perf_counter()
    rc.solve(rc.ProblemSpec(both[0], both[1], model="legendre:20", loss=loss, constraints="increasing"))
    return time.perf_counter() - started, reading, len(made) // both.npartitions - 1, peak()


def alone(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


if __name__ == "__main__":
    for loss in ("l1", "huber", "mm"):
        for degree in (5, 20, 100):
            small, large = (alone(in_memory, count, degree, loss) for count in (10**6, 5 * 10**6))
            print(
                f"{loss}, degree {degree}: {(large - small) / 4e6:.0f} bytes a row, the caller's 16 included"
            )
    for loss in ("l1", "huber"):
        seconds, reading, passes, most = alone(on_dask, 10**8, loss)
        print(f"{loss}, increasing, 1e8 rows on Dask: {seconds:.0f} s, {most / 1e9:.2f} GB, {passes} passes")
        print(f"  making the rows takes {reading:.1f} s a pass")
