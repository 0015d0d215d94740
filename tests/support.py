"""Data and shortcuts that several test files use."""

import json
from pathlib import Path

import numpy as np
import pytest

import robustcvx as rc

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"
SOLVERS = ("CLARABEL", "SCS", "OSQP", "HIGHS", "SCIPY")
ROBUST_LOSSES = ("l1", "huber", "soft_l1", "cauchy", "arctan", "mm")
LOSSES = ("l2", "quantile:0.8", "linf", *ROBUST_LOSSES)


def fit(x, y, model="polynomial:1", loss="l1", **fields):
    return rc.solve(rc.ProblemSpec(x, y, model=model, loss=loss, **fields))


def line():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 60)
    return x, 1 + 2 * x + rng.normal(0, 0.5, 60)


def spiky(n=200, seed=0):
    """A wavy, mostly rising curve on [0, 4], with 10% of the rows far off."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 4, n)
    return x, np.sin(1.5 * x) + 0.4 * x + rng.normal(0, 0.2, n) * np.where(rng.random(n) < 0.1, 25, 1)


def reference(name):
    path = REFERENCE / name
    if not path.exists():
        pytest.skip("the folder of reference answers, ../shared/reference, is absent")
    return (
        np.loadtxt(path, delimiter=",", skiprows=1) if path.suffix == ".csv" else json.loads(path.read_text())
    )


def close(actual, expected, rtol=1e-6, atol=0.0):
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)
