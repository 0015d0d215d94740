"""The MM estimator withstands what pulls other fits away."""

import numpy as np
import pytest

import robustcvx as rc
from benchmarks import simulations
from tests.support import close, fit, spiky


@pytest.mark.parametrize("spacing", ["even", "random"])
def test_mm_at_degree_twenty_does_not_stray(spacing):
    assert max(simulations.mm_worst_error(spacing, seed) for seed in range(6)) < 2


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"model": rc.Nonlinear("a + b*x", {"a": 1, "b": 1})},
        {"constraints": rc.Bounded(-10, 10, derivative=1)},
        {"penalties": "ridge:0.01"},
    ],
)
def test_mm_ignores_a_far_cluster_of_a_third_of_the_rows(fields):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 150)
    y = 1 + 2 * x + rng.normal(0, 0.3, 150)
    x[:50], y[:50] = rng.normal(40, 1, 50), rng.normal(-20, 1, 50)
    found = fit(x, y, loss="mm", **fields)
    close(found.coef, np.polyfit(x[50:], y[50:], 1)[::-1], atol=0.03)
    assert found.outliers[:50].all() and not found.outliers[50:].any()


@pytest.mark.parametrize("rows", [300, 20_000])
def test_mm_estimates_dummy_columns_of_four_rows(rows):
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=rows), np.arange(rows)[:, None] // 4 == np.arange(6)]
    truth = np.array([1, 2, 5, -5, 8, -8, 11, -11])
    y = truth[0] + x @ truth[1:] + rng.normal(0, 0.1, rows)
    y[::10] += 30
    order = rng.permutation(rows)
    close(fit(x[order], y[order], "linear", "mm").coef, truth, atol=0.25)


def test_mm_fits_a_spline_with_few_rows_in_each_span():
    x, y = spiky(400)
    found = fit(x, y, "bspline:30", "mm")
    assert np.abs(found.fitted - np.sin(1.5 * x) - 0.4 * x).max() < 0.6


def test_constraints_hold_and_leave_the_scale_as_it_was():
    free = fit(*spiky(), "legendre:8", "mm")
    held = fit(*spiky(), "legendre:8", "mm", constraints=["increasing", "through:2,1.1"])
    close(held.f_scale, free.f_scale)
    close(held.predict(2), 1.1)
    assert held.predict(np.linspace(held.spec.x.min(), held.spec.x.max(), 5000), 1).min() > -1e-6
    assert held.objective > free.objective


@pytest.mark.parametrize("loss", ["mm", "cauchy", "arctan"])
def test_an_idle_constraint_changes_nothing(loss):
    held = fit(*spiky(), "legendre:6", loss, constraints="bounded:-50,50")
    close(held.fitted, fit(*spiky(), "legendre:6", loss).fitted, atol=1e-5)
