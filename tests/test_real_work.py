"""Whole pieces of work, as a user would write them.

Two use public-domain data that statsmodels carries: Ernst Engel's Belgian household budgets (1857), as in
Koenker and Bassett (1982); and C. D. Keeling and T. P. Whorf's weekly CO2 readings from Mauna Loa.
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.datasets import co2, engel

import robustcvx as rc


def test_engels_quantile_curves_do_not_cross():
    data, levels = np.log(engel.load_pandas().data), [0.1, 0.25, 0.5, 0.75, 0.9]
    specs = [
        rc.ProblemSpec(data.income, data.foodexp, model="bspline:3", loss=rc.Quantile(t)) for t in levels
    ]
    apart, together = rc.solve(specs), rc.solve(rc.Joint(specs, constraints=rc.Ordered()))
    grid = np.linspace(data.income.min(), data.income.max(), 20_000)
    assert np.diff([fit.predict(grid) for fit in apart], axis=0).min() < -0.005
    assert np.diff([fit.predict(grid) for fit in together], axis=0).min() > -1e-6
    assert_allclose([(fit.residuals < 0).mean() for fit in together], levels, atol=0.03)
    assert 1 <= sum(fit.objective for fit in together) / sum(fit.objective for fit in apart) < 1.02


def test_co2_is_a_rising_trend_plus_a_season():
    ppm = co2.load_pandas().data.co2
    model = rc.BSpline(20, name="trend") + rc.Fourier(3, 365.25, name="season")
    rising = rc.Increasing(term="trend")
    fit = rc.solve(
        rc.ProblemSpec(ppm.index, ppm, model=model, loss="huber", constraints=rising, nan_policy="omit")
    )
    growth = pd.Series(365.25 * fit.predict(ppm.index, derivative=1, term="trend"), ppm.index)
    assert growth.min() > -1e-6
    assert growth["1990":"1999"].mean() == pytest.approx(
        (ppm["1999"].mean() - ppm["1989"].mean()) / 10, abs=0.1
    )
    lower, upper = fit.band(pd.to_datetime(["1965-01-01", "1995-01-01"]), derivative=1, term="trend")
    assert 0 < lower[0] < upper[0] < lower[1]
    assert 5.5 < np.ptp(fit.predict(ppm.index, term="season")) < 7
    assert fit.scale < 0.5


def test_a_monotone_calibration_curve_is_inverted():
    rng, dose = np.random.default_rng(0), np.repeat(np.linspace(0, 10, 21), 4)
    signal = dose**2 / (16 + dose**2) + rng.normal(0, 0.01, 84)
    signal[[9, 37, 62]] += [0.4, -0.3, -0.5]
    constraints = [rc.Increasing(), rc.Through(0, 0)]
    fit = rc.solve(rc.ProblemSpec(dose, signal, model="bspline:4", loss="huber", constraints=constraints))
    readings = np.array([0.2, 0.5, 0.8])
    assert_allclose(fit.invert(readings), 4 * np.sqrt(readings / (1 - readings)), rtol=0.03)
    assert_allclose(fit.predict(fit.invert(readings)), readings, atol=1e-9)
    assert np.isnan(fit.invert(1.5))
    assert np.flatnonzero(fit.outliers).tolist() == [9, 37, 62]


def test_two_exponentials_whose_amplitudes_have_a_fixed_sum():
    rng, t = np.random.default_rng(0), np.linspace(0, 10, 200)
    y = 0.7 * np.exp(-2 * t) + 0.3 * np.exp(-0.25 * t) + rng.normal(0, 0.005, 200)
    y[::13] += 0.3
    model = rc.Nonlinear("a*exp(-k*t) + b*exp(-m*t)", start={"a": 0.5, "k": 1, "b": 0.5, "m": 0.1})
    spec = rc.ProblemSpec(t, y, model=model, loss="l1", constraints=lambda f: f["a"] + f["b"] == 1)
    fit = rc.solve(spec)
    assert fit.params["a"] + fit.params["b"] == pytest.approx(1, abs=1e-8)
    assert_allclose(fit.coef, [0.7, 2, 0.3, 0.25], rtol=0.05)
    assert fit.outliers[::13].all()
