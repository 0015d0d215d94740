"""The timed jobs. We start from raw x and y; peers get a ready matrix."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import pandas as pd
import pinball
import statsmodels.api as sm
from numpy.polynomial.legendre import legfit, legvander
from scipy.optimize import least_squares
from sklearn.linear_model import HuberRegressor, QuantileRegressor

import robustcvx as rc
from benchmarks import by_hand
from benchmarks.problems import heavy_rows, oscillator, oscillator_draw, rising_rows, wavy, wavy_rows
from benchmarks.timing import in_python, in_r, timed

DOMAIN = (-1, 1)
GRID = np.linspace(*DOMAIN, 200)


class Race(NamedTuple):
    label: str
    target: float | None
    ours: Callable  #: gives the coefficients
    peers: dict  #: name → a call that gives (seconds, coefficients), or None if the peer did not finish
    objective: Callable  #: of coefficients
    tolerance: float = 1e-6  #: how far our objective may lie above a peer's, relatively


def solve(x, y, model, loss, **fields):
    return rc.solve(rc.ProblemSpec(x, y, model=model, loss=loss, **fields))


def coefficients(*arguments, **fields):
    return lambda: solve(*arguments, **fields).coef


def summed(name, constant, matrix, y):
    return lambda coef: by_hand.loss_value(name, constant, y - matrix @ coef, np.ones(len(y)))


def python(call):
    return partial(in_python, call)


def on_clarabel(size, state):
    """``state`` maps the coefficients to an objective and constraints."""

    def call():
        coef = cp.Variable(size)
        objective, constraints = state(coef)
        cp.Problem(cp.Minimize(objective), constraints).solve(solver="CLARABEL")
        return coef.value

    return partial(in_python, call, 600)


def exact_peers(matrix, y, tau):
    """The simplex method is left out where it is known to take minutes."""
    methods = ["br"] * (len(y) <= 10_000) + ["fnb", "pfn"]
    peers = {f"rq.fit.{name}": partial(in_r, f"rq.fit.{name}", matrix, y, [tau]) for name in methods}
    for name in methods:
        solver = pinball.get_solver(name)
        peers[f"pinball {name}"] = python(lambda solver=solver: solver.solve(matrix, y, tau).coefficients)
    return peers


def l1():
    for count, by_cvxpy, by_exact in ((10**3, 8, 1.5), (10**4, 40, 2), (10**5, 250, 5), (10**6, None, 10)):
        yield from _l1(count, by_cvxpy, by_exact)


def _l1(count, by_cvxpy, by_exact):
    x, y = wavy_rows(count)
    matrix, label = legvander(x, 20), f"L1, {count:,} rows"
    ours = partial(coefficients, x, y, rc.Legendre(20, DOMAIN), "l1")
    objective, peers = summed("l1", None, matrix, y), exact_peers(matrix, y, 0.5)
    if count <= 10_000:
        yield Race(f"{label}, native", by_exact, ours(solver="native"), peers, objective)
    yield Race(label, by_exact if count > 10_000 else None, ours(), peers, objective)
    if by_cvxpy:
        written = on_clarabel(21, lambda c: (cp.norm1(y - matrix @ c), []))
        yield Race(label, by_cvxpy, ours(), {"cvxpy": written}, objective)
    if count <= 10_000:
        estimator = QuantileRegressor(alpha=0, fit_intercept=False)
        yield Race(
            label, None, ours(), {"scikit-learn": python(lambda: estimator.fit(matrix, y).coef_)}, objective
        )
    if count <= 100_000:
        peer = python(lambda: sm.QuantReg(y, matrix).fit().params)
        yield Race(label, None, ours(), {"statsmodels": peer}, objective)


def huber():
    for count, target in ((10**3, 2), (10**4, 4), (10**5, 8), (10**6, 10)):
        yield from _huber(count, target)


def _huber(count, target):
    x, y = wavy_rows(count)
    matrix, model, label = legvander(x, 20), rc.Legendre(20, DOMAIN), f"Huber, {count:,} rows"
    ours = partial(coefficients, x, y, model, "huber")
    objective = summed("huber", solve(x, y, model, "huber").f_scale, matrix, y)
    peers = {"rlm": partial(in_r, "rlm", matrix, y)}
    if count <= 10_000:
        yield Race(f"{label}, native", target, ours(solver="native"), peers, objective)
    yield Race(label, target if count > 10_000 else None, ours(), peers, objective)
    if count <= 100_000:
        estimator = HuberRegressor(alpha=0, fit_intercept=False)
        peers = {
            "statsmodels": python(lambda: sm.RLM(y, matrix).fit().params),
            "scikit-learn": python(lambda: estimator.fit(matrix, y).coef_),
        }
        yield Race(label, None, ours(), peers, objective)


def l2():
    for count in (10**5, 10**6):
        x, y = wavy_rows(count)
        ours, peer = coefficients(x, y, rc.Legendre(20, DOMAIN), "l2"), python(partial(legfit, x, y, 20))
        yield Race(f"L2, {count:,} rows", 3, ours, {"legfit": peer}, summed("l2", None, legvander(x, 20), y))


def quantiles():
    """Other degrees, τ and noise than those of the other races."""
    for degree, tau, noise in (
        (3, 0.25, "spikes"),
        (20, 0.98, "spikes"),
        (40, 0.9, "fanning"),
        (8, 0.5, "counts"),
    ):
        for count in (10**5, 10**6):
            x, y = wavy_rows(count, 1)
            if noise == "fanning":
                y = wavy(x) + (y - wavy(x)) * (1.1 + x)
            elif noise == "counts":
                y = np.random.default_rng(2).poisson(np.exp(wavy(x))).astype(float)
            matrix, label = legvander(x, degree), f"τ = {tau}, degree {degree}, {noise}, {count:,} rows"
            ours = coefficients(x, y, rc.Legendre(degree, DOMAIN), rc.Quantile(tau))
            peers = {name: peer for name, peer in exact_peers(matrix, y, tau).items() if "pfn" in name}
            yield Race(label, 2, ours, peers, summed("quantile", tau, matrix, y))


def columns():
    for count, width, tau in (
        (10**5, 5, 0.5),
        (10**5, 20, 0.9),
        (10**5, 50, 0.5),
        (10**6, 5, 0.9),
        (10**6, 50, 0.25),
    ):
        x, y = heavy_rows(count, width)
        matrix, label = np.c_[np.ones(count), x], f"{width} heavy-tailed columns, {count:,} rows"
        ours, peer = (
            coefficients(x, y, "linear", rc.Quantile(tau)),
            partial(in_r, "rq.fit.pfn", matrix, y, [tau]),
        )
        yield Race(f"τ = {tau}, {label}", 3, ours, {"rq.fit.pfn": peer}, summed("quantile", tau, matrix, y))
        objective = summed("huber", solve(x, y, "linear", "huber").f_scale, matrix, y)
        peers = {"rlm": partial(in_r, "rlm", matrix, y)}
        yield Race(f"Huber, {label}", 3, coefficients(x, y, "linear", "huber"), peers, objective)


def held():
    for count, target in ((10**3, 2), (10**5, 50)):
        for name in ("l1", "huber"):
            yield from _held(count, name, target)


def _held(count, name, target):
    x, y = wavy_rows(count)
    matrix, strength = legvander(x, 20), count / 100
    ours = partial(coefficients, x, y, rc.Legendre(20, DOMAIN), "l1" if name == "l1" else "huber:0.55")
    loss, label = summed(name, 0.55, matrix, y), f"{'L1' if name == 'l1' else 'Huber'}, {{}}, {count:,} rows"

    def written(c):
        return cp.norm1(y - matrix @ c) if name == "l1" else cp.sum(cp.huber(y - matrix @ c, 0.55)) / 2

    peer = on_clarabel(21, lambda c: (written(c), [cp.norm1(c) <= 2]))
    bounded = ours(constraints=lambda f: cp.norm1(f.coef) <= 2)
    yield Race(label.format("norm bound"), target, bounded, {"cvxpy": peer}, loss)
    peer = on_clarabel(21, lambda c: (written(c) + strength * cp.norm1(c[1:]), []))
    yield Race(
        label.format("lasso"), target, ours(penalties=rc.Lasso(strength)), {"cvxpy": peer},
        lambda c: loss(c) + strength * np.abs(c[1:]).sum(),
    )  # fmt: skip


def shapes():
    """The peer holds the shape on 200 points only, so its objective may be a little lower."""
    for count, target in ((10**3, 1), (10**5, 20)):
        for is_spline in (False, True):
            yield _increasing(count, is_spline, target)
    for count, target in ((10**3, 2), (10**4, 20)):
        yield _ordered(count, target)


def _increasing(count, is_spline, target):
    (x, y), knots = rising_rows(count), np.linspace(*DOMAIN, 42)[1:-1]
    basis, size = (by_hand.bspline, knots) if is_spline else (by_hand.legendre, 20)
    matrix, slopes = basis(x, size, DOMAIN), basis(GRID, size, DOMAIN, 1)
    model = rc.BSpline(knots, domain=DOMAIN) if is_spline else rc.Legendre(20, DOMAIN)
    peer = on_clarabel(matrix.shape[1], lambda c: (cp.norm1(y - matrix @ c), [slopes @ c >= 0]))
    return Race(
        f"L1, increasing, {'40 knots' if is_spline else 'degree 20'}, {count:,} rows", target,
        coefficients(x, y, model, "l1", constraints="increasing"), {"cvxpy": peer},
        summed("l1", None, matrix, y), 1e-3,
    )  # fmt: skip


def _ordered(count, target):
    (x, y), knots, taus = wavy_rows(count), np.linspace(*DOMAIN, 12)[1:-1], np.arange(1, 10) / 10
    y = wavy(x) + (y - wavy(x)) * (1.02 + x)
    matrix, on_grid = by_hand.bspline(x, knots, DOMAIN), by_hand.bspline(GRID, knots, DOMAIN)

    def ours():
        model = rc.BSpline(knots, domain=DOMAIN)
        specs = [rc.ProblemSpec(x, y, model=model, loss=rc.Quantile(tau)) for tau in taus]
        return np.array([fit.coef for fit in rc.solve(rc.Joint(specs, constraints=rc.Ordered()))])

    def written(c):
        residuals = [y - matrix @ c[at] for at in range(9)]
        objective = sum(
            cp.norm1(r) / 2 + (tau - 0.5) * cp.sum(r) for r, tau in zip(residuals, taus, strict=True)
        )
        return objective, [on_grid @ (c[at + 1] - c[at]) >= 0 for at in range(8)]

    peers, label = {"cvxpy": on_clarabel((9, 14), written)}, f"Nine ordered quantiles, {count:,} rows"
    return Race(label, target, ours, peers, _quantile_sum(taus, matrix, y), 1e-4)


def _quantile_sum(taus, matrix, y):
    return lambda coefs: sum(
        summed("quantile", tau, matrix, y)(c) for tau, c in zip(taus, coefs, strict=True)
    )


def nonconvex():
    model = rc.Legendre(20, DOMAIN)
    for count, target in ((2000, 2), (10**5, 8)):
        x, y = wavy_rows(count)
        matrix = legvander(x, 20)
        objective = summed("tukey", solve(x, y, model, "mm").f_scale, matrix, y)
        peers = {"lmrob.fit": partial(in_r, "lmrob.fit", matrix, y)}
        yield Race(f"mm, {count:,} rows", target, coefficients(x, y, model, "mm"), peers, objective)
    for count in (10**5, 10**6):
        x, y = wavy_rows(count)
        matrix = legvander(x, 20)
        peers = {"least_squares": python(partial(_scipy_cauchy, matrix, y))}
        ours = coefficients(x, y, model, "cauchy:1")
        yield Race(f"Cauchy, {count:,} rows", 5, ours, peers, summed("cauchy", 1.0, matrix, y))
    t, y = oscillator_draw(0)

    def residuals(p):
        return y - oscillator(t, *p)

    yield Race(
        "The oscillator's whole search, against one descent", 1 / 15,
        coefficients(t, y, rc.Nonlinear(oscillator, [1, 1, 1]), "cauchy:0.1"),
        {"least_squares": python(lambda: least_squares(residuals, [1, 1, 1], loss="cauchy", f_scale=0.1).x)},
        lambda p: by_hand.loss_value("cauchy", 0.1, residuals(p), np.ones(30)),
    )  # fmt: skip


def _scipy_cauchy(matrix, y):
    return least_squares(lambda c: matrix @ c - y, np.zeros(21), lambda c: matrix.copy(), loss="cauchy").x


def batches():
    x, rng = np.linspace(*DOMAIN, 200), np.random.default_rng(0)
    ys = np.sin(2 * x) + rng.normal(0, 0.4, (2000, 200)) * np.where(rng.random((2000, 200)) < 0.05, 20, 1)
    yield _curves(x, ys, "huber", "rlm", 8)
    yield _curves(x, ys, "l1", "rq.fit.br", 2)
    (x, y), taus = wavy_rows(10**5), np.arange(1, 100) / 100
    matrix = legvander(x, 10)

    def ours():
        specs = [rc.ProblemSpec(x, y, model=rc.Legendre(10, DOMAIN), loss=rc.Quantile(tau)) for tau in taus]
        return [fit.coef for fit in rc.solve(specs)]

    peers = {name: partial(in_r, name, matrix, y, taus) for name in ("rq.fit.pfn", "rq.fit.pfnb")}
    yield Race("99 quantiles, degree 10, 100,000 rows", 8, ours, peers, _quantile_sum(taus, matrix, y))


def _curves(x, ys, loss, peer, target):
    def fits():
        return rc.solve([rc.ProblemSpec(x, y, model="legendre:5", loss=loss, solver="native") for y in ys])

    matrix = legvander(x, 5)
    each = [summed(loss, fit.f_scale, matrix, y) for fit, y in zip(fits(), ys, strict=True)]
    return Race(
        f"2,000 {'L1' if loss == 'l1' else 'Huber'} curves of 200 points, degree 5, native", target,
        lambda: [fit.coef for fit in fits()], {peer: partial(in_r, peer, matrix, ys)},
        lambda coefs: sum(objective(c) for objective, c in zip(each, coefs, strict=True)),
    )  # fmt: skip


_PEER_SCRIPT = """
import sys, numpy, pandas, pinball
table = pandas.read_csv(sys.argv[1])
x = numpy.interp(table.x, (table.x.min(), table.x.max()), (-1, 1))
matrix = numpy.polynomial.legendre.legvander(x, 20)
for at, value in enumerate(pinball.get_solver("pfn").solve(matrix, table.y.to_numpy(), 0.5).coefficients):
    print(f"c{at}", value)
"""


def command_line():
    """Whole processes. The printed coefficients have few digits, hence the tolerance."""
    x, y = wavy_rows(10**6)

    def printed(*command):
        text = subprocess.run([sys.executable, *command], check=True, capture_output=True, text=True).stdout
        words = [line.split() for line in text.splitlines()]
        return np.array([float(w[1]) for w in words if w and w[0][0] == "c" and w[0][1:].isdigit()])

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        pd.DataFrame({"x": x, "y": y}).to_csv(path, index=False)
        yield Race(
            "Read a CSV, fit L1 and print, 1,000,000 rows", 2,
            partial(printed, "-m", "robustcvx", "fit", path, "--model", "legendre:20", "--loss", "l1"),
            {"pandas and pinball pfn": partial(timed, partial(printed, "-c", _PEER_SCRIPT, path), 8)},
            summed("l1", None, legvander(np.interp(x, (x.min(), x.max()), DOMAIN), 20), y),
        )  # fmt: skip


GROUPS = (l1, huber, l2, quantiles, columns, held, shapes, nonconvex, batches, command_line)
