"""Time a call of ours, or of a peer in Python or R. Each gives (median seconds, answer)."""

import multiprocessing
import statistics
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

LIMIT = 100  #: seconds, after which a peer is stopped


def timed(call, budget=1.0):
    """Repeats for about ``budget`` seconds. The first run only warms up, unless it takes all of that."""
    times = []
    while sum(times) < budget and len(times) < 50:
        started = time.perf_counter()
        answer = call()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:] or times), answer


def in_python(call, limit=LIMIT):
    """In a forked process, so that it can be stopped. None if it was, or if it failed."""
    receiver, sender = multiprocessing.Pipe(False)

    def work():
        warnings.simplefilter("ignore")
        sender.send(timed(call))

    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(limit) else None
    except EOFError:
        return None
    finally:
        process.kill()
        process.join()


def in_r(name, matrix, y, taus=(0.5,), limit=LIMIT):
    """The answer has one row of coefficients for each row of y and each τ."""
    with tempfile.TemporaryDirectory() as folder:
        np.ravel(matrix, "F").tofile(Path(folder, "X"))
        np.ravel(y).tofile(Path(folder, "y"))
        command = ["Rscript", Path(__file__).with_name("peers.R"), name, folder, len(matrix), *taus]
        try:
            subprocess.run(list(map(str, command)), check=True, timeout=limit, capture_output=True)
        except (subprocess.TimeoutExpired, subprocess.CalledProcessError):
            return None
        answer = np.fromfile(Path(folder, "answer"))
    return answer[0], answer[1:].reshape(-1, matrix.shape[1]).squeeze()
