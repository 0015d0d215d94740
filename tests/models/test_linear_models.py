"""Each linear model spans the columns that it says, in that order, with the right derivatives."""

import numpy as np
import pytest
from scipy.interpolate import BSpline

import robustcvx as rc
from benchmarks import by_hand
from tests.support import close, fit, spiky

X, Y = spiky(120)
DOMAIN, KNOTS = (X.min(), X.max()), (0.7, 2, 2.5)
BEYOND = np.linspace(-0.5, 4.5, 12)
MODELS = [
    (rc.Legendre(6), lambda x, k: by_hand.legendre(x, 6, DOMAIN, k)),
    (rc.Legendre(3, (-2, 9)), lambda x, k: by_hand.legendre(x, 3, (-2, 9), k)),
    (rc.Fourier(3, 5), lambda x, k: by_hand.fourier(x, 3, 5, k)),
    (rc.BSpline(KNOTS), lambda x, k: by_hand.bspline(x, KNOTS, DOMAIN, k)),
    (rc.BSpline(KNOTS, 5), lambda x, k: by_hand.bspline(x, KNOTS, DOMAIN, k, 5)),
    (rc.BSpline((1, 2, 2), 2), lambda x, k: by_hand.bspline(x, (1, 2, 2), DOMAIN, k, 2)),
    (
        rc.Basis(lambda x: np.exp(np.outer(x, [-1, 0.5]))),
        lambda x, k: np.exp(np.outer(x, [-1, 0.5])) * np.power([-1, 0.5], k),
    ),
]


@pytest.mark.parametrize(("model", "matrix"), MODELS, ids=[repr(model) for model, _ in MODELS])
def test_least_squares_on_a_model_is_least_squares_on_its_columns(model, matrix):
    found, coef = fit(X, Y, model, "l2"), np.linalg.lstsq(matrix(X, 0), Y)[0]
    close(found.coef, coef, 1e-8, 1e-9)
    for derivative in range(3):
        close(found.predict(BEYOND, derivative), matrix(BEYOND, derivative) @ coef, 1e-6, 1e-7)


def test_a_polynomial_is_reported_in_ascending_powers_of_the_users_x():
    close(fit(X + 10, Y, "polynomial:3", "l2").coef, np.polynomial.polynomial.polyfit(X + 10, Y, 3), 1e-7)


@pytest.mark.parametrize("intercept", [True, False])
def test_linear_puts_the_intercept_first(intercept):
    columns = np.c_[X, np.cos(X)]
    matrix = np.c_[np.ones(120), columns] if intercept else columns
    close(fit(columns, Y, rc.Linear(intercept), "l2").coef, np.linalg.lstsq(matrix, Y)[0], 1e-9)


def test_a_count_of_knots_goes_to_quantiles_of_the_distinct_x():
    x = np.r_[np.zeros(79), np.arange(41.0) ** 2]
    close(fit(x, Y, "bspline:3", "l2").to_numpy().t[4:-4], [100, 400, 900])


@pytest.mark.parametrize("loss", ["l1", "huber"])
def test_a_tall_banded_spline_equals_the_same_columns_held_densely(loss):
    (x, y), knots = spiky(20_000), np.linspace(0, 4, 22)[1:-1]
    banded = fit(x, y, rc.BSpline(knots, domain=(0, 4)), loss)
    dense = fit(by_hand.bspline(x, knots, (0, 4)), y, rc.Linear(intercept=False), loss)
    close(banded.objective, dense.objective, 1e-8)


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        ("legendre:5", np.polynomial.Legendre),
        ("polynomial:5", np.polynomial.Polynomial),
        ("bspline:4", BSpline),
    ],
)
def test_to_numpy_gives_the_same_curve_and_coefficients(model, kind):
    found = fit(X, Y, model)
    curve = found.to_numpy()
    assert isinstance(curve, kind)
    close(curve(BEYOND), found.predict(BEYOND), 1e-9)
    close(curve.c if kind is BSpline else curve.coef, found.coef, 1e-9)


@pytest.mark.parametrize("model", ["fourier:2,5", "legendre:2+fourier:1,1"])
def test_to_numpy_points_to_predict_where_there_is_no_such_form(model):
    with pytest.raises(rc.SpecError, match="predict"):
        fit(X, Y, model).to_numpy()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: np.c_[x - x.mean()], "own x alone"),
        (lambda x: np.array([x, x**2]), "one row per x"),
        (lambda x: np.c_[x, np.where(x > 3.9, np.nan, 1)], "finite|NaN"),
        (lambda x: np.c_[x, 2 * x], "dependent"),
    ],
)
def test_an_unsound_basis_is_refused(function, message):
    with pytest.raises(rc.SpecError, match=message):
        fit(X, Y, rc.Basis(function))


def test_a_spline_of_many_knots_is_fitted_to_a_few_thousand_rows():
    (x, y), knots = spiky(3000), np.linspace(0, 4, 202)[1:-1]
    found = fit(x, y, rc.BSpline(knots, domain=(0, 4)), "l2")
    close(found.coef, np.linalg.lstsq(by_hand.bspline(x, knots, (0, 4)), y)[0], atol=1e-8)
