"""A dual is the rate at which the objective falls as its constraint is eased, in the user's units."""

import cvxpy as cp
import numpy as np
import pytest

import robustcvx as rc
from tests.support import SOLVERS, close, fit, spiky

#: Each maps a limit to a constraint, and gives a limit that binds, and the sign of dual / slope.
LIMITS = {
    "pin": (lambda b: rc.Through(1, b), 0.5, -1),
    "pinned slope": (lambda b: rc.Through(1, b, derivative=1), 2.0, -1),
    "ceiling": (lambda b: rc.Bounded(upper=b), 0.9, -1),
    "floor": (lambda b: rc.Bounded(lower=b), 0.8, 1),
    "least slope": (lambda b: rc.Bounded(lower=b, derivative=1), 0.1, 1),
    "points": (lambda b: rc.Bounded(upper=b, at=[1, 1.5]), 0.9, -1),
    "norm1": (lambda b: lambda f: cp.norm1(f.coef) <= b, 1.0, -1),
    "squares": (lambda b: lambda f: cp.sum_squares(f.coef) <= b, 0.4, -1),
    "equality": (lambda b: lambda f: f.integral(0, 4) == b, 2.0, -1),
    "flipped equality": (lambda b: lambda f: cp.Constant(b) == f.integral(0, 4), 2.0, 1),
    "exponential": (lambda b: lambda f: cp.exp(f(1.0)) <= b, 2.0, -1),
}


def slope(objective, at, step=1e-4):
    return (objective(at * (1 + step)) - objective(at * (1 - step))) / (2 * at * step)


def check(name, loss, unit=1.0, model="legendre:4", **fields):
    make, limit, sign = LIMITS[name]
    x, y = spiky()

    def at(b):
        return fit(x, unit * y, model, loss, constraints=make(b), **fields)

    (dual,) = at(unit * limit).duals
    assert dual != 0
    close(dual, sign * slope(lambda b: at(b).objective, unit * limit), 3e-3)


@pytest.mark.parametrize("loss", ["l1", "huber"])
@pytest.mark.parametrize("name", LIMITS)
def test_duals_match_finite_differences(name, loss):
    check(name, loss)


@pytest.mark.parametrize("loss", ["l2", "linf", "soft_l1", "cauchy"])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_duals_are_in_the_users_units(unit, loss):
    check("pinned slope", loss, unit, sigma=np.linspace(1, 3, 200), weights=np.linspace(5, 1, 200))


@pytest.mark.parametrize("solver", SOLVERS[1:])
@pytest.mark.parametrize("name", ["pin", "norm1", "equality"])
def test_duals_have_the_same_sign_on_every_solver(name, solver):
    check(name, "l1", solver=solver)


def test_a_nonlinear_model_has_duals():
    check("pin", "huber:0.3", model=rc.Nonlinear("a*sin(w*x) + b*x", {"a": 1, "w": 1.5, "b": 0.4}, starts=1))


def test_there_is_one_entry_per_constraint_and_idle_ones_are_zero():
    constraints = [rc.Bounded(-50, 50), rc.Through([1, 2], [0, 0]), lambda f: f.coef <= 99]
    bounds, pins, own = fit(*spiky(), "legendre:4", "huber", constraints=constraints).duals
    assert [np.shape(each) for each in (bounds, pins, own)] == [(2,), (2,), (5,)]
    close(np.r_[bounds, own], 0, atol=1e-6)
    assert np.abs(pins).min() > 1
