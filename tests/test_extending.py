"""The three classes of docs/extending.md, taken from the page, against answers that do not use robustcvx."""

from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from scipy import integrate, optimize, stats

import robustcvx as rc
from tests.support import close
from tests.test_docs import ROOT, run_examples

CORNER, CEILING = 4.0, 9.0
TRUTH = np.array([8.0, 2.0, 0.2])
GRID = np.linspace(0, 10, 2001)


@pytest.fixture(scope="module")
def page():
    return SimpleNamespace(**run_examples(ROOT / "docs" / "extending.md"))


def columns(x):
    return np.c_[np.ones(len(x)), np.clip(x - CORNER, None, 0), np.clip(x - CORNER, 0, None)]


def data(n=400, seed=0):
    x = np.linspace(0, 10, n)
    return x, columns(x) @ TRUTH + 0.3 * np.random.default_rng(seed).standard_t(3, n)


def log_cosh(r, f_scale):
    return f_scale**2 * np.log(np.cosh(r / f_scale)).sum()


def minimum(matrix, y, f_scale, constraints=()):
    found = optimize.minimize(
        lambda c: log_cosh(y - matrix @ c, f_scale) / len(y),
        np.linalg.lstsq(matrix, y)[0],
        jac=lambda c: -f_scale * np.tanh((y - matrix @ c) / f_scale) @ matrix / len(y),
        method="SLSQP",
        constraints=constraints,
        tol=1e-14,
    )
    assert found.success
    return found.x


#: `Saturating` on a broken line: the right end is under the ceiling, and 0 ≤ second slope ≤ first slope.
SATURATING = optimize.LinearConstraint([[1, 0, 10 - CORNER], [0, 0, -1], [0, -1, 1]], ub=[CEILING, 0, 0])


def test_the_loss_reaches_the_minimum(page):
    x, y = data()
    fit = rc.solve(rc.ProblemSpec(x, y, model="polynomial:2", loss=page.LogCosh(0.5)))
    matrix = np.vander(x, 3, increasing=True)
    coef = minimum(matrix, y, 0.5)
    close(fit.coef, coef, 1e-5)
    close(fit.objective, log_cosh(y - matrix @ coef, 0.5), 1e-9)


def test_the_loss_gets_a_scale_of_95_percent_efficiency(page):
    fit = rc.solve(rc.ProblemSpec(*data(), model="legendre:5", loss=page.LogCosh()))
    constant = fit.f_scale / (np.median(np.abs(fit.residuals)) / stats.norm.ppf(0.75))
    square = integrate.quad(lambda z: np.tanh(z / constant) ** 2 * stats.norm.pdf(z), -9, 9)[0]
    close(((1 - square) / constant) ** 2 / square, 0.95, 1e-4)


@pytest.mark.parametrize("wild", [1e6, 1e30])
def test_the_loss_withstands_a_wild_row(page, wild):
    x, y = data()
    spec = rc.ProblemSpec(x, y, model=page.BrokenLine(CORNER), loss=page.LogCosh(0.5))
    is_wild = np.arange(len(y)) == 7
    fit = rc.solve(spec.replace(y=np.where(is_wild, wild, y)))
    close(fit.coef, minimum(columns(x), np.where(is_wild, 30, y), 0.5), 1e-5)  # tanh is already 1 there
    assert fit.outliers[7]


def test_the_model_has_the_l1_fit_of_a_linear_program(page):
    x, y = data()
    fit = rc.solve(rc.ProblemSpec(x, y, model=page.BrokenLine(CORNER), loss="l1"))
    dual = optimize.linprog(-y, A_eq=columns(x).T, b_eq=np.zeros(3), bounds=(-1, 1))
    close(fit.objective, -dual.fun, 1e-9)
    close(fit.coef, -dual.eqlin.marginals)
    close(fit.predict([1, 9], derivative=1), [fit.params["slope_before"], fit.params["slope_after"]])


def test_the_model_adds_to_others(page):
    x, y = data()
    model = page.BrokenLine(CORNER, name="trend") + rc.Fourier(1, 2.0)
    fit = rc.solve(rc.ProblemSpec(x, y, model=model, loss="l2"))
    close(fit.coef, np.linalg.lstsq(np.c_[columns(x), np.cos(np.pi * x), np.sin(np.pi * x)], y)[0])
    close(fit.predict(x, term="trend"), columns(x) @ fit.coef[:3])


def test_the_constraint_holds_between_rows_at_the_least_cost(page):
    x, y = data(100)
    fit = rc.solve(rc.ProblemSpec(x, y, model="legendre:6", loss="l1", constraints=page.Saturating(8.8)))
    curve = fit.to_numpy()
    assert curve(GRID).max() < 8.8 + 1e-6
    assert curve.deriv(1)(GRID).min() > -1e-7
    assert curve.deriv(2)(GRID).max() < 1e-7

    def basis(points, order=0):
        return np.transpose([np.polynomial.Legendre(c, (0, 10)).deriv(order)(points) for c in np.eye(7)])

    c = cp.Variable(7)
    held = [basis(GRID[-1:]) @ c <= 8.8, basis(GRID[-1:], 1) @ c >= 0, basis(GRID, 2) @ c <= 0]
    close(fit.objective, cp.Problem(cp.Minimize(cp.norm1(y - basis(x) @ c)), held).solve("HIGHS"), 1e-5)


@pytest.mark.parametrize("bend", [1, -1], ids=["concave data", "convex data"])
def test_all_three_reach_the_minimum_together(page, bend):
    x, y = data()
    y = y if bend == 1 else 9 - y[::-1]
    model, loss = page.BrokenLine(CORNER), page.LogCosh(0.5)
    spec = rc.ProblemSpec(x, y, model=model, loss=loss, constraints=page.Saturating(CEILING))
    fit = rc.solve(spec)
    close(fit.coef, minimum(columns(x), y, 0.5, SATURATING), 1e-5)
    close(spec.to_cvxpy()[0].solve("CLARABEL"), fit.objective)
    assert fit.duals[0].max() > 0


@pytest.mark.parametrize("is_constrained", [False, True])
@pytest.mark.parametrize("loss", ["l1", "huber", "own"])
def test_the_presolve_sends_few_rows_and_changes_nothing(page, loss, is_constrained):
    spec = rc.ProblemSpec(
        *data(1000),
        model=page.BrokenLine(CORNER),
        loss=page.LogCosh() if loss == "own" else loss,
        constraints=[page.Saturating(CEILING)] * is_constrained,
    )
    on, off = rc.solve(spec), rc.solve(spec.replace(presolve=False))
    assert on.stats["solver_rows"] <= 100
    assert off.stats["solver_rows"] == 1000
    close(on.objective, off.objective, 1e-8)
    close(on.coef, off.coef, 1e-4)


def test_the_model_has_the_classical_covariance(page):
    x, y = data()
    fit = rc.solve(rc.ProblemSpec(x, y, model=page.BrokenLine(CORNER), loss="l2"))
    matrix, new = columns(x), columns(GRID)
    coef, (squares,), *_ = np.linalg.lstsq(matrix, y)
    cov = squares / (len(y) - 3) * np.linalg.inv(matrix.T @ matrix)
    close(fit.cov, cov)
    half = stats.t.ppf(0.975, len(y) - 3) * np.sqrt(np.sum(new @ cov * new, axis=1))
    close(fit.band(GRID), [new @ coef - half, new @ coef + half])


@pytest.mark.parametrize(("kind", "tolerance"), [("iid", 0.02), ("sandwich", 0.1), ("bootstrap", 0.2)])
def test_the_loss_has_the_standard_errors_of_an_m_estimator(page, kind, tolerance):
    x, y = data(1000)
    model, loss = page.BrokenLine(CORNER), page.LogCosh(0.5)
    fit = rc.solve(rc.ProblemSpec(x, y, model=model, loss=loss, covariance=kind))
    matrix = columns(x)
    psi = np.tanh((y - matrix @ minimum(matrix, y, 0.5)) / 0.5)
    variance = 0.5**2 * np.mean(psi**2) / np.mean(1 - psi**2) ** 2
    close(fit.stderr, np.sqrt(variance * np.linalg.inv(matrix.T @ matrix).diagonal()), tolerance)


def test_constrained_standard_errors_match_the_spread_of_repeated_experiments(page):
    model, loss = page.BrokenLine(CORNER), page.LogCosh(0.5)
    x, y = data()
    fit = rc.solve(rc.ProblemSpec(x, y, model=model, loss=loss, constraints=page.Saturating(CEILING)))
    repeats = [minimum(columns(x), data(seed=seed)[1], 0.5, SATURATING) for seed in range(1, 201)]
    assert fit.covariance == "bootstrap"
    close(fit.stderr, np.std(repeats, axis=0), 0.25)


class Kink(rc.Model):
    def __init__(self, corner):
        self.corner = corner

    def matrix(self, x, derivative=0):
        return np.c_[np.ones(len(x)), np.abs(x - self.corner)]


def test_a_batch_tells_apart_models_that_are_no_dataclasses():
    x = np.linspace(0, 10, 50)
    specs = [rc.ProblemSpec(x, np.sin(x) + x, model=Kink(corner), loss="l2") for corner in (2, 7)]
    assert [each.objective for each in rc.solve(specs)] == [rc.solve(spec).objective for spec in specs]


@pytest.mark.parametrize(
    ("method", "message"), [("psi", "psi of"), ("psi_prime", "psi_prime of"), ("atom", "atom of")]
)
def test_a_loss_whose_parts_disagree_is_refused(method, message):
    broken = type("Broken", (rc.SoftL1,), {method: lambda self, u: u / 2})
    with pytest.raises(rc.SpecError, match=message):
        rc.ProblemSpec([0, 1, 2], [0, 1, 3], model="legendre:1", loss=broken())
