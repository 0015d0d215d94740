"""Each built-in penalty equals its hand-written form, or a closed one."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.interpolate import make_smoothing_spline

import robustcvx as rc
from tests.support import close, fit
from tests.terms.written_out import MODELS, WrittenOut, X, Y


def spared(f, model):
    return f.coef - cp.mean(f.coef) if model == "bspline" else f.coef[1:]


@pytest.mark.parametrize("loss", ["l1", "linf", "huber"])
@pytest.mark.parametrize("model", MODELS)
def test_ridge_and_lasso_act_on_the_reported_coefficients(model, loss):
    f = WrittenOut(model, loss)
    ridge, lasso = 0.7 * cp.sum_squares(spared(f, model)), 0.2 * cp.norm1(spared(f, model))
    close(f.fit(penalties=rc.Ridge(0.7)).objective, f.minimum(penalty=ridge))
    close(f.fit(penalties=rc.Lasso(0.2)).objective, f.minimum(penalty=lasso))
    close(f.fit(penalties=["ridge:0.7", "lasso:0.2"]).objective, f.minimum(penalty=ridge + lasso))


@pytest.mark.parametrize("order", [0, 1, 2, 3])
@pytest.mark.parametrize("model", ["legendre", "bspline"])
def test_roughness_is_the_integral_of_a_squared_derivative(model, order):
    f = WrittenOut(model, "quantile")
    nodes, weights = np.polynomial.legendre.leggauss(8)
    integral = sum(weights / 2 @ cp.square(f(left + (nodes + 1) / 2, order)) for left in range(4))
    close(f.fit(penalties=rc.Roughness(0.3, order)).objective, f.minimum(penalty=0.3 * integral))


def test_roughness_with_a_knot_per_row_is_the_smoothing_spline():
    x = np.linspace(0, 4, 40)
    found = fit(x, Y[:40], rc.BSpline(x[1:-1]), "l2", penalties=rc.Roughness(0.05))
    close(found.fitted, make_smoothing_spline(x, Y[:40], lam=0.1)(x), atol=1e-7)


def test_ridge_fits_more_columns_than_rows():
    columns = np.random.default_rng(0).normal(size=(10, 25))
    centred = columns - columns.mean(axis=0)
    slopes = np.linalg.solve(centred.T @ centred + 2 * 1.5 * np.eye(25), centred.T @ Y[:10])
    close(fit(columns, Y[:10], "linear", "l2", penalties=rc.Ridge(1.5)).coef[1:], slopes, atol=1e-8)


def test_lasso_on_orthonormal_columns_is_soft_thresholding():
    columns = np.linalg.qr(np.random.default_rng(0).normal(size=(80, 8)))[0]
    free = columns.T @ Y
    found = fit(columns, Y, rc.Linear(intercept=False), "l2", penalties=rc.Lasso(np.median(np.abs(free))))
    close(found.coef, np.sign(free) * np.maximum(np.abs(free) - np.median(np.abs(free)), 0), atol=1e-9)


@pytest.mark.parametrize("penalty", [rc.Ridge(1e12), rc.Lasso(1e12), rc.Roughness(1e12, order=1)], ids=repr)
@pytest.mark.parametrize("model", ["polynomial:3", "bspline:3", "fourier:2,5"])
def test_an_overwhelming_penalty_leaves_the_median(model, penalty):
    close(fit(X[:79], Y[:79], model, penalties=penalty).fitted, np.median(Y[:79]))


@pytest.mark.parametrize("loss", ["l1", "huber", "cauchy"])
def test_a_penalty_of_no_strength_changes_nothing(loss):
    found = fit(X, Y, "legendre:4", loss, penalties=["ridge:0", "lasso:0", "roughness:0"])
    close(found.coef, fit(X, Y, "legendre:4", loss).coef, atol=1e-5)


def test_a_penalised_cauchy_fit_has_no_gradient():
    found = fit(X, Y, "polynomial:3", rc.Cauchy(0.4), penalties=rc.Ridge(2))
    r, slopes = found.residuals, np.r_[0, found.coef[1:]]
    close(np.vander(X, 4, True).T @ (r / (1 + (r / 0.4) ** 2)), 4 * slopes, atol=1e-4)
    close(found.objective, 0.08 * np.log1p((r / 0.4) ** 2).sum() + 2 * slopes @ slopes, 1e-9)
