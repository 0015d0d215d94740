"""Each built-in constraint equals its hand-written form, and holds between any points that enforce it."""

import numpy as np
import pytest
from scipy.optimize import isotonic_regression

import robustcvx as rc
from tests.support import LOSSES, SOLVERS, close, fit, spiky
from tests.terms.written_out import WrittenOut, X, Y

GRID = np.linspace(0, 4, 1201)
PAIRS = [
    (rc.Increasing(), lambda f: [f(GRID, 1) >= 0]),
    (rc.Decreasing(), lambda f: [f(GRID, 1) <= 0]),
    (rc.Convex(), lambda f: [f(GRID, 2) >= 0]),
    (rc.Concave(), lambda f: [f(GRID, 2) <= 0]),
    (rc.Increasing(on=(2, 5)), lambda f: [f(2 + 0.75 * GRID, 1) >= 0]),
    (rc.Increasing(at=[2, 2.5]), lambda f: [f([2, 2.5], 1) >= 0]),
    (rc.Bounded(0.5, 1.1), lambda f: [f(GRID) >= 0.5, f(GRID) <= 1.1]),
    (rc.Bounded(upper=0.5, derivative=1), lambda f: [f(GRID, 1) <= 0.5]),
    (rc.Through([0.5, 3], [2, 0]), lambda f: [f([0.5, 3]) == [2, 0]]),
    (rc.Through(1, -3, derivative=1), lambda f: [f(1, 1) == -3]),
]


@pytest.mark.parametrize(("model", "loss"), [("legendre", "l1"), ("bspline", "huber")])
@pytest.mark.parametrize(("constraint", "written"), PAIRS, ids=[repr(each) for each, _ in PAIRS])
def test_a_constraint_equals_its_hand_written_form(constraint, written, model, loss):
    f = WrittenOut(model, loss)
    found = f.fit(constraints=constraint)
    is_on_grid = written(f)[0].size == len(GRID)
    close(found.objective, f.minimum(written(f)), 2e-5 if is_on_grid else 1e-6)
    assert found.objective > 1.001 * f.fit().objective


@pytest.mark.parametrize(
    ("loss", "solver"), [*((loss, None) for loss in LOSSES), *(("l1", solver) for solver in SOLVERS[1:])]
)
def test_a_rising_bounded_step_holds_at_200_000_points(loss, solver):
    rng = np.random.default_rng(0)
    x = rng.uniform(100, 160, 150)
    y = (x > 130) + rng.normal(0, 0.05, 150) + np.where(rng.random(150) < 0.08, rng.normal(0, 3, 150), 0)
    found = fit(x, y, "legendre:14", loss, constraints=[rc.Increasing(), rc.Bounded(0, 1)], solver=solver)
    curve, grid = found.to_numpy(), np.linspace(x.min(), x.max(), 200_000)
    values, slack = curve(grid), 1e-6 * found.scale
    assert curve.deriv()(grid).min() >= -slack / np.ptp(x)
    assert -slack <= values.min() <= values.max() <= 1 + slack


@pytest.mark.parametrize("loss", LOSSES)
def test_an_optimum_on_a_constraint_is_returned_on_it(loss):
    x = np.linspace(0, 1, 41)
    y = 5 - x + np.random.default_rng(0).normal(0, 0.2, 41)
    close(fit(x, y, loss=loss, constraints=rc.Increasing()).coef[1], 0, atol=1e-12)
    close(fit(x, y, loss=loss, constraints=lambda f: f["c1"] >= 0.5).coef[1], 0.5, 1e-12)
    close(fit(x, y, loss=loss, constraints=rc.Through(0.5, 4)).predict(0.5), 4, 1e-12)


@pytest.mark.parametrize("degree", [0, 1])
def test_a_rising_spline_with_a_coefficient_per_row_is_isotonic_regression(degree):
    x, y = np.arange(30.0), np.arange(30) / 10 + np.random.default_rng(0).normal(0, 0.5, 30)
    model = rc.BSpline(x[1:-1] if degree else x[1:] - 0.5, degree)
    close(fit(x, y, model, "l2", constraints="increasing").fitted, isotonic_regression(y).x, atol=1e-6)


def test_a_convex_broken_line_bends_up_at_its_knots():
    found = fit(*spiky(), rc.BSpline(6, degree=1), constraints="convex")
    assert np.diff(found.predict(np.linspace(0.1, 3.9, 500), derivative=1)).min() > -1e-7


@pytest.mark.parametrize("loss", ["cauchy", "arctan", "tukey"])
def test_a_constrained_nonconvex_fit_is_the_optimum_of_its_own_reweighting(loss):
    model, constraints = rc.Legendre(5, (0, 4)), [rc.Concave(), rc.Through(0, 0)]
    found = fit(X, Y, model, f"{loss}:0.8", constraints=constraints)
    z = (found.residuals / 0.8) ** 2
    weights = {"cauchy": 1 / (1 + z), "arctan": 1 / (1 + z * z), "tukey": np.maximum(1 - z, 0) ** 2}[loss]
    close(fit(X, Y, model, "l2", weights=weights, constraints=constraints).coef, found.coef, atol=1e-4)
    assert found.status == "converged"


def test_the_default_domain_covers_what_constraints_name():
    found = fit(X, Y, "legendre:4", constraints=[rc.Through(6, 3), rc.Increasing()])
    close(found.to_numpy().domain, [X.min(), 6])
    assert found.predict(np.linspace(X.min(), 6, 5000), derivative=1).min() > -1e-6


@pytest.mark.parametrize("model", [rc.Basis(lambda x: np.c_[x, np.sin(x)]), rc.Nonlinear("a*x", {"a": 1})])
def test_a_model_without_roots_needs_points(model):
    with pytest.raises(rc.SpecError, match="at="):
        fit(X, Y, model, constraints="increasing")


@pytest.mark.parametrize("loss", ["l2", "l1", "huber:3", "soft_l1:3", "cauchy:3"])
def test_a_shape_on_readings_that_are_all_zero_gives_zero(loss):
    close(fit(X, np.zeros(len(X)), loss=loss, constraints="increasing").coef, 0, atol=1e-12)
