"""Nonlinear models: the ways to state their parameters, and losses and terms that SciPy cannot take."""

import numpy as np
import pytest
from scipy.optimize import least_squares, minimize_scalar

import robustcvx as rc
from tests.support import SOLVERS, close, fit

X = np.linspace(0, 4, 50)
Y = 5 * np.exp(-1.2 * X) + 1 + np.random.default_rng(0).normal(0, 0.05, 50) + 2 * (np.arange(50) % 11 == 5)
START = {"a": 3, "k": 0.5, "c": 0.2}


def decay(x, a, k, c):
    return a * np.exp(-k * x) + c


def decay_jac(x, a, k, c):
    return np.c_[np.exp(-k * x), -a * x * np.exp(-k * x), np.ones(len(x))]


def by_scipy(curve, start, **options):
    tight = dict.fromkeys(("ftol", "xtol", "gtol"), 1e-14)
    return least_squares(lambda p: Y - curve(*p), start, loss="soft_l1", f_scale=0.1, **tight, **options)


def profile_minimum(loss, **fields):
    """At a given rate the model is linear, so a search over the rate alone finds the optimum."""

    def at(k):
        return fit(X, Y, rc.Basis(lambda x: np.c_[np.exp(-k * x), np.ones(len(x))]), loss, **fields).objective

    return minimize_scalar(at, bracket=(0.8, 1.3), tol=1e-8).fun


@pytest.mark.parametrize(
    "model",
    [
        rc.Nonlinear(decay, [3, 0.5, 0.2]),
        rc.Nonlinear(decay, {"c": 0.2, "a": 3, "k": 0.5}),
        rc.Nonlinear(decay, START, jac=decay_jac),
        rc.Nonlinear("a*exp(-k*x) + c", START),
        rc.Nonlinear("c + a / e**(k*time)", START),
    ],
    ids=["sequence", "dict", "jac", "text", "text in another name"],
)
def test_every_way_to_state_a_model_reaches_scipys_minimum(model):
    found, peer = fit(X, Y, model, "soft_l1:0.1"), by_scipy(lambda *p: decay(X, *p), [5, 1, 1])
    close(found.objective, peer.cost, 1e-9)
    close([found.params[name] for name in "akc"], peer.x)
    a, k, _ = peer.x
    close(found.predict(X, derivative=1), -a * k * np.exp(-k * X), 1e-5)


@pytest.mark.parametrize("jac", [None, decay_jac])
def test_a_fixed_parameter_is_held_and_has_no_error(jac):
    found = fit(X, Y, rc.Nonlinear(decay, {"a": 3, "c": 0}, fixed={"k": 1}, jac=jac), "soft_l1:0.1")
    close(found.coef[[0, 2]], by_scipy(lambda a, c: decay(X, a, 1, c), [5, 1]).x)
    assert (found.params["k"], found.stderr[1]) == (1, 0)


@pytest.mark.parametrize("loss", ["l2", "l1", "linf", "huber:0.1", "cauchy:0.1"])
def test_a_bound_that_binds_is_met_exactly_and_never_crossed(loss):
    def guarded(x, a, k, c):
        assert np.all(k <= 0.6)
        return decay(x, a, k, c)

    found = fit(X, Y, rc.Nonlinear(guarded, START, bounds={"k": (0, 0.6)}), loss)
    close(found.params["k"], 0.6, 1e-12)
    close(found.objective, fit(X, Y, rc.Nonlinear(decay, START, fixed={"k": 0.6}), loss).objective)


@pytest.mark.parametrize("loss", ["l1", "quantile:0.25", "linf"])
def test_losses_with_kinks_reach_the_minimum_over_the_rate(loss):
    found = fit(X, Y, rc.Nonlinear(decay, START), loss)
    close(found.objective, profile_minimum(loss, solver="native"))
    assert (found.status, found.solver) == ("converged", "CLARABEL")


@pytest.mark.parametrize("solver", SOLVERS[1:])
def test_every_solver_takes_l1_on_a_nonlinear_model(solver):
    model = rc.Nonlinear(decay, START, starts=1)
    close(fit(X, Y, model, solver=solver).objective, fit(X, Y, model).objective)


def test_a_pin_equals_eliminating_a_parameter():
    found = fit(X, Y, rc.Nonlinear(decay, START), "soft_l1:0.1", constraints=rc.Through(1, 3))
    peer = by_scipy(lambda a, k: decay(X, a, k, 3 - a * np.exp(-k)), [5, 1])
    close(found.objective, peer.cost, 1e-7)
    close(found.predict(1), 3, 1e-8)


def test_a_penalty_on_parameters_equals_an_extra_row():
    found = fit(X, Y, rc.Nonlinear(decay, START), "l2", penalties=lambda f: 8 * (f["k"] - 2) ** 2)
    peer = least_squares(lambda p: np.r_[Y - decay(X, *p), 4 * (p[1] - 2)], [5, 1, 1], ftol=1e-14)
    close(found.objective, peer.cost, 1e-8)


def test_a_model_takes_several_columns():
    columns = np.c_[X + 1, np.random.default_rng(0).uniform(1, 3, 50)]
    y = 2 * columns[:, 0] ** 0.7 / columns[:, 1]
    for f in (lambda x, a, b: a * x[:, 0] ** b / x[:, 1], "a * x1**b / x2"):
        close(fit(columns, y, rc.Nonlinear(f, {"a": 1, "b": 1}), "l2").coef, [2, 0.7])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"start": [1, 1]}, "no value for 'c'"),
        ({"start": START | {"z": 1}}, "'z'"),
        ({"bounds": {"k": (1, 2)}}, "k = 0.5 is outside"),
        ({"fixed": START}, "Every parameter is fixed"),
        ({"jac": lambda x, a, k, c: np.ones((3, len(x)))}, "jac must return"),
        ({"f": "a*exp(-k*x) + c + d"}, "unknown names"),
        ({"f": "a*expo(-k*x) + c"}, "expo"),
        ({"f": lambda x, a, k, c: np.full(len(x), np.nan)}, "finite|NaN"),
    ],
)
def test_an_unsound_model_is_refused(fields, message):
    with pytest.raises(rc.SpecError, match=message):
        fit(X, Y, rc.Nonlinear(**{"f": decay, "start": START} | fields), "l2")


@pytest.mark.parametrize("factor", [-1, 2])
def test_a_jac_that_is_not_the_derivative_is_refused(factor):
    model = rc.Nonlinear(decay, START, jac=lambda x, a, k, c: decay_jac(x, a, k, c) * [1, factor, 1])
    with pytest.raises(rc.SpecError, match="jac"):
        fit(X, Y, model, "l2")


def test_a_pin_is_met_from_a_start_where_the_model_is_flat():
    found = fit(X, Y, rc.Nonlinear("a**2 * x", {"a": 0}), "l2", constraints=rc.Through(1, 4))
    close(np.abs(found.coef), [2])
