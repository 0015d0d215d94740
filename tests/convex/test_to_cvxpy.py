"""The textbook problem of a spec has the fit's objective as its optimal value."""

import cvxpy as cp
import numpy as np
import pytest

import robustcvx as rc
from tests.support import close, spiky

CONVEX_LOSSES = ("l2", "l1", "quantile:0.8", "linf", "huber", "soft_l1")
FIELDS = {
    "free": {},
    "weighted": {"weights": np.arange(60) % 3, "sigma": np.linspace(0.5, 2, 60)},
    "shaped": {"model": "bspline:3", "constraints": ["increasing", "through:1,0.8"]},
    "penalised": {"penalties": ["lasso:0.5", "roughness:0.1", lambda f: cp.abs(f(2.0))]},
    "summed": {"model": "polynomial:2+fourier:1,1.3", "constraints": lambda f: cp.norm2(f.coef) <= 0.5},
}


def spec_of(**fields):
    return rc.ProblemSpec(*spiky(60), **{"model": "legendre:4", "loss": "l1"} | fields)


@pytest.mark.parametrize("loss", CONVEX_LOSSES)
@pytest.mark.parametrize("name", FIELDS)
def test_its_optimal_value_is_the_objective(name, loss):
    spec = spec_of(loss=loss, **FIELDS[name])
    problem, _ = spec.to_cvxpy()
    close(problem.solve(solver="CLARABEL"), rc.solve(spec).objective)


def test_its_curve_is_the_fitted_one():
    spec = spec_of(model="polynomial:3", loss="huber")
    (problem, curve), found = spec.to_cvxpy(), rc.solve(spec)
    problem.solve(solver="CLARABEL")
    close(curve.coef.value, found.coef, atol=1e-5)
    close(curve([1, 2], derivative=1).value, found.predict([1, 2], derivative=1), atol=1e-5)


def test_it_can_be_extended_by_hand():
    problem, curve = spec_of().to_cvxpy()
    extended = cp.Problem(problem.objective, [*problem.constraints, curve(1.0) == 0])
    close(extended.solve(solver="CLARABEL"), rc.solve(spec_of(constraints="through:1,0")).objective)


@pytest.mark.parametrize("fields", [{"model": "legendre:auto"}, {"penalties": "ridge:auto"}], ids=str)
def test_automatic_choices_are_frozen_in_it(fields):
    spec = spec_of(loss="huber", **fields)
    close(spec.to_cvxpy()[0].solve(solver="CLARABEL"), rc.solve(spec).objective)


@pytest.mark.parametrize("fields", [{"loss": "cauchy"}, {"model": rc.Nonlinear("a*x", {"a": 1})}], ids=str)
def test_a_nonconvex_fit_has_none(fields):
    with pytest.raises(rc.SpecError, match="convex"):
        spec_of(**fields).to_cvxpy()
