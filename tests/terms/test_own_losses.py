"""Losses that users write: `ConvexLoss` against cvxpy, and `SmoothLoss` against SciPy."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import least_squares

import robustcvx as rc
from benchmarks import by_hand
from tests.support import close, fit, spiky
from tests.terms.written_out import X, Y

MATRIX = np.vander(X, 4, True)
CUBIC = rc.Nonlinear("a + b*x + c*x**2 + d*x**3", {"a": 0, "b": 3, "c": -2, "d": 0.3}, starts=1)
CONVEX = {
    "dead zone": lambda r: cp.pos(cp.abs(r) - 0.2),
    "expectile": lambda r: 0.9 * cp.square(cp.pos(r)) + 0.1 * cp.square(cp.neg(r)),
    "power": lambda r: cp.power(cp.abs(r), 1.5),
    "log cosh": lambda r: cp.logistic(2 * r) - r,
    "off centre": lambda r: cp.abs(r - 5),
}


def cauchy(z):
    return np.array([np.log1p(z), 1 / (1 + z), -1 / (1 + z) ** 2])


def welsch(z):
    return np.array([-np.expm1(-z), np.exp(-z), -np.exp(-z)])


@pytest.mark.parametrize("name", CONVEX)
def test_a_convex_loss_equals_its_hand_written_form(name):
    function, c = CONVEX[name], cp.Variable(4)
    weights, sigma = np.arange(80) % 3, np.linspace(0.5, 2, 80)
    best = by_hand.minimum(weights @ function((Y - MATRIX @ c) / sigma), [c[0] == 0.5])
    given = {"weights": weights, "sigma": sigma, "constraints": "through:0,0.5"}
    found = fit(X, Y, "polynomial:3", rc.ConvexLoss(function), **given)
    close(found.objective, best)
    assert found.status == "optimal"


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
@pytest.mark.parametrize("model", ["polynomial:3", CUBIC], ids=["linear", "nonlinear"])
def test_a_convex_loss_of_magnitudes_is_l1(model, unit):
    found = fit(X, unit * Y, model, rc.ConvexLoss(cp.abs))
    close(found.objective / unit, fit(X, Y, "polynomial:3").objective)


@pytest.mark.parametrize(("function", "message"), [(cp.sqrt, "not convex"), (cp.norm1, "per residual")])
def test_an_unsound_convex_loss_is_refused(function, message):
    with pytest.raises(rc.SpecError, match=message):
        fit(X, Y, loss=rc.ConvexLoss(function))


@pytest.mark.parametrize("model", ["polynomial:3", CUBIC], ids=["linear", "nonlinear"])
def test_a_smooth_loss_follows_scipys_convention(model):
    found = fit(X, Y, model, rc.SmoothLoss(welsch, 0.8))
    tight = dict.fromkeys(("ftol", "xtol", "gtol"), 1e-14)
    start = fit(X, Y, "polynomial:3").coef
    peer = least_squares(
        lambda c: Y - MATRIX @ c, start, lambda c: -MATRIX, loss=welsch, f_scale=0.8, **tight
    )
    close(found.objective, peer.cost, 1e-9)
    close(found.coef, peer.x, atol=1e-5)


@pytest.mark.parametrize("fields", [{}, {"constraints": "increasing"}, {"penalties": "lasso:1"}], ids=str)
def test_a_smooth_loss_gets_the_same_automatic_scale_as_its_built_in_twin(fields):
    own, built_in = (fit(X, Y, "legendre:4", loss, **fields) for loss in (rc.SmoothLoss(cauchy), "cauchy"))
    close([own.f_scale, own.objective], [built_in.f_scale, built_in.objective])


def test_a_smooth_loss_with_a_wrong_derivative_is_refused():
    with pytest.raises(rc.SpecError, match="derivative"):
        fit(X, Y, loss=rc.SmoothLoss(lambda z: cauchy(z) * [[1], [2], [1]], 1))


def test_a_loss_that_grows_exponentially_is_minimised_despite_outliers():
    (x, y), c = spiky(), cp.Variable(2)

    def linex(r):
        return cp.exp(r) - r

    best = by_hand.minimum(cp.sum(linex(y - c[0] - c[1] * x)))
    close(fit(x, y, loss=rc.ConvexLoss(linex)).objective, best)
