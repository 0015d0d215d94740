"""Sums of models: who keeps the constant, and what ``name=``, ``column=`` and ``term=`` refer to."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import robustcvx as rc
from benchmarks import by_hand
from tests.support import close, fit, spiky

X, PLAIN = spiky(120)
Y = PLAIN + 0.5 * np.sin(2 * np.pi * X / 0.7)
TREND, SEASON = rc.Legendre(3, (0, 4), name="trend"), rc.Fourier(1, 0.7, name="season")
GRID = np.linspace(0, 4, 2001)


def trend(x, derivative=0):
    return by_hand.legendre(x, 3, (0, 4), derivative)


def season(x, derivative=0):
    return by_hand.fourier(x, 1, 0.7, derivative)


def test_the_first_term_keeps_the_constant():
    for model, matrix in [
        (TREND + SEASON, np.c_[trend(X), season(X)[:, 1:]]),
        (SEASON + TREND, np.c_[season(X), trend(X)[:, 1:]]),
    ]:
        found = fit(X, Y, model, "l2")
        close(found.coef, np.linalg.lstsq(matrix, Y)[0], 1e-8)
        assert len(found.params) == 6


def test_a_spline_that_comes_second_spans_the_same_curves():
    first, second = (fit(X, Y, m, "l2") for m in ("bspline:3+fourier:1,0.7", "fourier:1,0.7+bspline:3"))
    close(second.fitted, first.fitted, atol=1e-9)


@pytest.mark.parametrize("derivative", [0, 1])
def test_a_term_is_predicted_alone(derivative):
    found = fit(X, Y, TREND + SEASON)
    close(found.predict(X, derivative, "trend"), trend(X, derivative) @ found.coef[:4], atol=1e-10)
    close(found.predict(X, derivative, "season"), season(X, derivative)[:, 1:] @ found.coef[4:], atol=1e-10)


@pytest.mark.parametrize("term", ["trend", "all"])
def test_a_shape_holds_the_term_that_it_names(term):
    a, b = cp.Variable(4), cp.Variable(2)
    slopes = trend(GRID, 1) @ a + (season(GRID, 1)[:, 1:] @ b if term == "all" else 0)
    best = by_hand.minimum(cp.norm1(Y - trend(X) @ a - season(X)[:, 1:] @ b), [slopes >= 0])
    close(fit(X, Y, TREND + SEASON, constraints=rc.Increasing(term=term)).objective, best, 2e-5)


def test_penalties_pins_and_functions_take_a_term():
    a, b = cp.Variable(4), cp.Variable(2)
    loss = cp.norm1(Y - trend(X) @ a - season(X)[:, 1:] @ b) + 9 * cp.sum_squares(b)
    best = by_hand.minimum(loss, [trend(np.ones(1)) @ a == 1, b[0] == 0.2])
    constraints = [rc.Through(1, 1, term="trend"), lambda f: f(0, term="season") == 0.2]
    found = fit(X, Y, TREND + SEASON, constraints=constraints, penalties=rc.Ridge(9, term="season"))
    close(found.objective, best)


@pytest.mark.parametrize(("term", "message"), [(None, 'term="all"'), ("trnd", "trnd.*trend")])
def test_a_shape_on_a_sum_must_name_a_term(term, message):
    with pytest.raises(rc.SpecError, match=message):
        fit(X, Y, TREND + SEASON, constraints=rc.Increasing(term=term))


@pytest.mark.parametrize("columns", [(1, 0), ("dose", "age")], ids=str)
def test_each_term_reads_its_own_column(columns):
    age = np.random.default_rng(1).uniform(20, 60, 120)
    table, y = pd.DataFrame({"age": age, "dose": X}), PLAIN + 0.1 * age
    model = rc.Legendre(3, (0, 4), name="dose", column=columns[0]) + rc.Linear(column=columns[1])
    found = fit(table, y, model, constraints=rc.Increasing(term="dose"))
    a, b = cp.Variable(4), cp.Variable()
    close(
        found.objective,
        by_hand.minimum(cp.norm1(y - trend(X) @ a - b * age), [trend(GRID, 1) @ a >= 0]),
        2e-5,
    )
    close(found.predict([[30, 2]]), trend(np.array([2.0])) @ found.coef[:4] + 30 * found.coef[4], 1e-9)


@pytest.mark.parametrize(("column", "message"), [(None, "column"), (2, "column"), ("height", "height")])
def test_a_curve_of_one_column_must_be_told_a_column_that_exists(column, message):
    with pytest.raises(rc.SpecError, match=message):
        fit(np.c_[X, X**2], Y, rc.Legendre(2, column=column))


@pytest.mark.parametrize("loss", ["l2", "l1", "cauchy:0.1"])
def test_linear_terms_beside_a_nonlinear_one_need_no_start(loss):
    peak = rc.Nonlinear("h*exp(-((x - m)/w)**2)", {"h": 1, "m": 1.8, "w": 0.5}, name="peak")
    bump = 4 * np.exp(-(((X - 2) / 0.3) ** 2))
    found = fit(X, bump + 500 - 30 * X, peak + rc.Polynomial(1), loss)
    close(found.coef, [4, 2, 0.3, 500, -30])
    close(found.predict(X, term="peak"), bump, atol=1e-6)
