"""Each stated limit is accepted, and one step past it is refused by its number."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy.interpolate import make_lsq_spline

import robustcvx as rc
from tests.support import close, fit, line

X = np.linspace(0, 1, 2100)


def spec(model, x=X, loss="l2"):
    return rc.ProblemSpec(x, X, model=model, loss=loss)


def text(body):
    return spec(rc.Nonlinear(body, {"a": 1}))


LIMITS = {
    "degree": (500, lambda n: spec(f"legendre:{n}")),
    "degree of powers": (500, lambda n: spec(rc.Polynomial(n))),
    "count of knots": (1000, lambda n: spec(f"bspline:{n}")),
    "list of knots": (1000, lambda n: spec(rc.BSpline(np.linspace(0.01, 0.99, n)))),
    "harmonics": (500, lambda n: spec(f"fourier:{n},1")),
    "coefficients": (2000, lambda n: spec(f"fourier:500,1+fourier:400,3+legendre:{n - 1801}")),
    "columns": (1999, lambda n: spec("linear", np.zeros((2100, n), np.float32))),
    "basis": (2000, lambda n: spec(rc.Basis(lambda x: np.zeros((len(x), n))))),
    "length of text": (5000, lambda n: text("a*x".ljust(n))),
    "brackets": (50, lambda n: text("(" * n + "a*x" + ")" * n)),
    "calls": (50, lambda n: text("sin(" * n + "a*x" + ")" * n)),
    "signs": (50, lambda n: text("-" * n + "a*x")),
    "powers": (50, lambda n: text("a" + "^x" * n)),
    "length of a short form": (1000, lambda n: spec("linear", loss="l1".ljust(n))),
}


@pytest.mark.parametrize("name", LIMITS)
def test_the_limit_is_accepted_and_one_more_is_refused(name):
    limit, make = LIMITS[name]
    make(limit)
    with pytest.raises(rc.SpecError, match=f"{limit:,}|{limit}"):
        make(limit + 1)


@pytest.mark.parametrize(("knots", "rows"), [(150, 5000), (1000, 3000)])
def test_a_spline_of_many_knots_is_fitted(knots, rows):
    x = np.linspace(0, 1, rows)
    y = np.sin(20 * x) + np.random.default_rng(0).normal(0, 0.1, rows)
    found = fit(x, y, rc.BSpline(knots), "l2", solver="native")
    close(found.fitted, make_lsq_spline(x, y, found.to_numpy().t)(x), atol=1e-8)


def test_the_longest_flat_text_needs_no_deep_stack():
    x, y = line()
    found = fit(x, y, rc.Nonlinear("a" + "+x" * 2499, {"a": 1}, starts=1), "l2")
    close(found.coef, np.mean(y - 2499 * x))


CAPPED = """
import resource
import robustcvx as rc

rc.ProblemSpec
resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for field, form in [
    ("model", "legendre:1000000000"),
    ("model", "bspline:1000000000"),
    ("model", "bspline:3,1000000000"),
    ("model", "fourier:1000000000,1"),
    ("constraints", "bounded:0,1,1000000000"),
    ("constraints", "through:0,1,1000000000"),
    ("penalties", "roughness:1,1000000000"),
]:
    try:
        rc.solve({"x": range(9), "y": range(9), "model": "legendre:2", "loss": "l1", field: form})
    except rc.SpecError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on address space")
def test_huge_sizes_are_refused_under_a_cap_on_memory_and_time():
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "-c", CAPPED], capture_output=True, text=True, timeout=120, env=environment
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("not 1000000000") == 7, done.stdout
