"""Constraints that clash are named, a smallest set of them; those that only just hold are solved."""

import re

import cvxpy as cp
import numpy as np
import pytest

import robustcvx as rc
from tests.support import LOSSES, SOLVERS, close, fit, spiky

CLASH = "Increasing(), Through(110, 5) and Through(150, 0) cannot all hold"


def clash(**fields):
    x, y = spiky(80)
    constraints = [rc.Bounded(-90, 90), rc.Increasing(), rc.Through(110, 5), rc.Through(150, 0)]
    with pytest.raises(rc.InfeasibleError) as raised:
        fit(100 + 15 * x, y, "legendre:6", constraints=constraints, **fields)
    return str(raised.value)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_clash_is_named_under_every_loss(loss):
    assert CLASH in clash(loss=loss)


@pytest.mark.parametrize("solver", SOLVERS[1:])
def test_a_clash_is_named_on_every_solver(solver):
    assert CLASH in clash(solver=solver)


def test_of_two_clashing_sets_the_smaller_is_named():
    constraints = [rc.Bounded(upper=4), rc.Increasing(), rc.Through(1, 5), rc.Through(3, 0)]
    with pytest.raises(rc.InfeasibleError, match=r"^Bounded\(.*4\) and Through\(1, 5\) cannot"):
        fit(*spiky(), "legendre:5", constraints=constraints)


def test_one_constraint_can_be_too_much_for_the_model():
    with pytest.raises(rc.InfeasibleError, match=r"^Through\(.* cannot hold"):
        fit(*spiky(), constraints=[rc.Bounded(-9, 9), rc.Through([0, 1, 2], [0, 1, 0])])


def test_a_function_in_a_clash_is_named():
    def small(f):
        return cp.norm2(f.coef) <= 1

    with pytest.raises(rc.InfeasibleError, match=f"small.*{re.escape('Through(1, 50)')}"):
        fit(*spiky(), "legendre:3", constraints=[rc.Convex(), small, rc.Through(1, 50)])


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
def test_a_narrow_clash_is_found_in_any_units(unit):
    x, y = spiky()
    constraints = [rc.Increasing(), rc.Through(1, unit), rc.Through(3, 0.999 * unit)]
    with pytest.raises(rc.InfeasibleError):
        fit(x, unit * y, "bspline:4", constraints=constraints)


def test_linear_constraints_on_a_nonlinear_model_can_clash():
    model = rc.Nonlinear("a*exp(k*x)", {"a": 1, "k": 0.1})
    with pytest.raises(rc.InfeasibleError):
        fit(*spiky(), model, constraints=[lambda f: f["a"] >= 2, lambda f: f["a"] <= 1])


@pytest.mark.parametrize("loss", ["l2", "l1", "huber", "cauchy"])
@pytest.mark.parametrize(
    ("constraints", "at_two"),
    [
        ([rc.Increasing(), rc.Decreasing(), rc.Through(1, 3)], 3),
        ([rc.Convex(), rc.Concave(), rc.Through([0, 1], [0, 2])], 4),
        ([rc.Bounded(7, 7)], 7),
        ([rc.Increasing(), rc.Through([1, 3], [5, 5])], 5),
        ([rc.Through(2, 1), rc.Through(2, 1), rc.Bounded(upper=1)], 1),
        ([rc.Through(2, 1e9), rc.Increasing()], 1e9),
        ([rc.Through([2, 2.0001], [0, 1])], 0),
        ([lambda f: cp.norm2(f.coef) <= 0], 0),
    ],
    ids=["flat", "straight", "no width", "plateau", "repeated", "far", "steep", "a point"],
)
def test_constraints_that_only_just_hold_are_solved(constraints, at_two, loss):
    close(fit(*spiky(80), "bspline:3", loss, constraints=constraints).predict(2), at_two, 1e-6, 1e-6)


def test_a_start_whose_tangent_cannot_meet_the_constraints_is_no_clash():
    x = np.linspace(0, 4, 30)
    model = rc.Nonlinear("a*exp(-k*x)", {"a": 0, "k": 1})
    found = fit(x, 3 * np.exp(-0.5 * x), model, "l2", constraints=rc.Through([0, 2], [4, 1]))
    close(found.coef, [4, np.log(2)])
