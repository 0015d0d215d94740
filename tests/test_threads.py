"""Fits share nothing with each other, and leave the process as they found it."""

import contextlib
import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import robustcvx as rc
from tests.support import fit, line, spiky

FIELDS = [
    {"loss": "l1"},
    {"loss": "l1", "solver": "highs"},
    {"loss": "huber", "solver": "scs"},
    {"loss": "huber", "constraints": "increasing", "covariance": "iid"},
    {"loss": "l1", "constraints": lambda f: f.coef[1] <= 0.1, "covariance": "iid"},
    {"loss": "huber", "solver": "native", "covariance": "bootstrap"},
    {"loss": "mm"},
    {"loss": "cauchy", "model": rc.Nonlinear("sin(w*x) + b*x", {"w": 1, "b": 1})},
]
SPECS = [rc.ProblemSpec(*spiky(seed=at), **{"model": "legendre:4"} | each) for at, each in enumerate(FIELDS)]


def answer(spec):
    found = rc.solve(spec)
    return found.coef.tolist(), found.stderr.tolist(), found.outliers.tolist()


def state():
    return (
        [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"],
        list(warnings.filters),
        np.geterr(),
        np.random.get_state()[1].tolist(),
        np.random.get_state()[2:],
        random.getstate(),
    )


@pytest.fixture(scope="module")
def alone():
    return list(map(answer, SPECS))


@pytest.mark.parametrize("blas_threads", [1, 3])
def test_fits_in_threads_equal_those_run_alone_and_leave_no_trace(alone, blas_threads):
    with threadpool_limits(blas_threads, "blas"), ThreadPoolExecutor(4) as pool:
        before = state()
        assert list(pool.map(answer, [spec for spec in SPECS for _ in range(2)])) == [
            each for each in alone for _ in range(2)
        ]
        assert state() == before


def test_threads_can_ask_one_fit_for_the_same_things(alone):
    found = rc.solve(SPECS[5])
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: found.stderr.tolist(), range(4))) == [alone[5][1]] * 4


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_a_fit_that_fails_leaves_no_trace_and_holds_no_lock(alone, error):
    def fail(curve):
        raise error

    with threadpool_limits(3, "blas"):
        before = state()
        with contextlib.suppress(rc.SpecError, KeyboardInterrupt):
            fit(*line(), constraints=fail)
        assert state() == before
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(answer, SPECS[0]).result(timeout=60) == alone[0]


def test_strict_floating_point_settings_do_not_break_a_fit(alone):
    with np.errstate(all="raise"):
        assert list(map(answer, SPECS)) == alone
