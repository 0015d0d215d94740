"""Folding rows away never changes the optimum: awkward data, against duality and gradients."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import linprog

import robustcvx as rc
from benchmarks import by_hand
from tests.support import close, fit

KINDS = ("ties", "counts", "zeros", "skewed", "fanning", "bands", "lone_row", "sorted_spikes")
TALL = 20_000


def awkward(kind, n):
    """The columns of a cubic, and y."""
    rng = np.random.default_rng(1)
    x = {
        "ties": rng.integers(0, 9, n) / 8,
        "skewed": rng.lognormal(0, 1, n) / 20,
        "sorted_spikes": np.linspace(0, 1, n),
    }.get(kind, rng.uniform(0, 1, n))
    curve, noise = np.sin(4 * x), rng.normal(0, 0.3, n)
    y = {
        "ties": np.round(2 * (curve + noise)),
        "counts": rng.poisson(0.3 + 3 * x).astype(float),
        "zeros": np.where(rng.random(n) < 0.8, 0, rng.exponential(2, n)),
        "fanning": curve + noise * (0.001 + 5 * x**2),
        "bands": curve + noise / 30 + rng.choice([-1, 1], n),
        "sorted_spikes": curve + noise + 50 * (np.arange(n) % 10 == 0),
    }.get(kind, curve + noise)
    columns = np.c_[x, x**2, x**3]
    return (np.c_[columns, np.arange(n) == 77] if kind == "lone_row" else columns), y


def with_ones(columns):
    return np.c_[np.ones(len(columns)), columns]


def quantile_bound(matrix, y, tau, r):
    """A lower bound on the optimum. By duality any signs in [τ − 1, τ] that balance the columns give one."""
    near = np.abs(r) <= max(np.sort(np.abs(r))[200], 1e-5)
    signs = np.where(near, 0, tau - (r < 0))
    rows, first, copies = np.unique(np.c_[matrix, y][near], axis=0, return_index=True, return_counts=True)
    found = linprog(
        -r[near][first],
        A_eq=rows[:, :-1].T,
        b_eq=-matrix.T @ signs,
        bounds=np.outer(copies, [tau - 1, tau]),
        method="highs-ipm",
        options={"presolve": False},
    )
    assert found.success
    return y @ signs + rows[:, -1] @ found.x


@pytest.mark.parametrize("solver", [None, "native"])
@pytest.mark.parametrize("tau", [0.02, 0.5, 0.98])
@pytest.mark.parametrize("kind", KINDS)
def test_tall_quantile_fits_close_the_duality_gap(kind, tau, solver):
    columns, y = awkward(kind, TALL)
    found = fit(columns, y, "linear", rc.Quantile(tau), solver=solver)
    r = y - with_ones(columns) @ found.coef
    reached = by_hand.loss_value("quantile", tau, r, np.ones(TALL))
    close([reached, found.objective], quantile_bound(with_ones(columns), y, tau, r), 1e-8)


@pytest.mark.parametrize("loss", ["huber", "huber:0.01", "soft_l1"])
@pytest.mark.parametrize("kind", KINDS)
def test_tall_smooth_fits_have_no_gradient(kind, loss):
    columns, y = awkward(kind, TALL)
    found = fit(columns, y, "linear", loss)
    u = (y - with_ones(columns) @ found.coef) / found.f_scale
    pull = u / np.hypot(1, u) if loss == "soft_l1" else np.clip(u, -1, 1)
    assert np.linalg.norm(np.linalg.qr(with_ones(columns))[0].T @ pull) < 1e-4


@pytest.mark.parametrize("kind", KINDS)
def test_tall_minimax_fits_are_optimal_on_their_worst_rows(kind):
    columns, y = awkward(kind, TALL)
    found = fit(columns, y, "linear", "linf")
    r = y - with_ones(columns) @ found.coef
    is_worst = (r >= np.sort(r)[-200]) | (r <= np.sort(r)[200]) | (np.arange(TALL) % 100 == 0)
    worst = np.unique(np.c_[with_ones(columns), y][is_worst], axis=0)
    c = cp.Variable(len(found.coef))
    best = by_hand.minimum(cp.norm_inf(worst[:, -1] - worst[:, :-1] @ c))
    close([np.abs(r).max(), found.objective], best, 1e-8)


@pytest.mark.parametrize("loss", ["l1", "quantile:0.02", "huber"])
@pytest.mark.parametrize("kind", KINDS)
def test_presolve_equals_a_full_solve(kind, loss):
    on, off = (fit(*awkward(kind, 600), "linear", loss, presolve=flag) for flag in (True, False))
    close(on.objective, off.objective, 1e-8)
    assert off.stats["solver_rows"] == 600


@pytest.mark.parametrize("loss", ["l1", "quantile:0.9", "huber:0.3"])
@pytest.mark.parametrize(
    "fields",
    [
        {"constraints": lambda f: cp.norm1(f.coef) <= 0.2},
        {"constraints": rc.Increasing()},
        {"constraints": rc.Through(0.5, 30)},
        {"penalties": rc.Lasso(300)},
    ],
    ids=["norm", "shape", "pin", "lasso"],
)
def test_presolve_stays_on_far_from_the_free_fit(fields, loss):
    columns, y = awkward("plain", 2500)
    on, off = (fit(columns[:, 0], y, "legendre:4", loss, presolve=flag, **fields) for flag in (True, False))
    close(on.objective, off.objective, 1e-7)
    assert on.stats["solver_rows"] < 500


def test_stats_tell_how_little_reached_the_solver():
    stats = fit(*awkward("plain", TALL), "linear").stats
    assert 4 <= stats["solver_rows"] < TALL / 100
    assert 0 < stats["solver_time"] < stats["time"]
    assert stats["iterations"] > 0
    with pytest.raises(TypeError):
        stats["time"] = 0


@pytest.mark.parametrize("tau", [0.02, 0.5])
def test_rows_tied_on_the_curve_do_not_all_reach_the_pilot(tau):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 200_000)
    y = np.where(rng.random(len(x)) < 0.75, 0, rng.exponential(2, len(x)))
    spec = rc.ProblemSpec(x, y, model="legendre:10", loss=rc.Quantile(tau))
    rc.solve(spec.replace(x=x[:100], y=y[:100]))  # imports what a fit needs
    tracemalloc.start()
    found = rc.solve(spec)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    close(found.objective, tau * y.sum(), 1e-8)
    assert peak < 200 * len(x)
