"""Bands around the curve, and functions of the parameters."""

import numpy as np
import pytest
import statsmodels.api as sm

import robustcvx as rc
from tests.support import close, fit, line, spiky

GRID = np.linspace(-1, 11, 7)


@pytest.mark.parametrize("kind", ["confidence", "prediction"])
@pytest.mark.parametrize("model", ["polynomial:3", "legendre:3", "bspline:0"])
def test_least_squares_bands_are_the_classical_ones(kind, model):
    x, y = line()
    peer = sm.OLS(y, np.vander(x, 4)).fit().get_prediction(np.vander(GRID, 4))
    found = fit(x, y, model, "l2").band(GRID, level=0.9, kind=kind)
    close(np.transpose(found), peer.conf_int(obs=kind == "prediction", alpha=0.1))


@pytest.mark.parametrize("loss", ["l1", "huber", "mm"])
def test_the_band_of_a_line_gives_the_intervals_of_its_intercept_and_slope(loss):
    found = fit(*line(), loss=loss)
    close([found.band(0.0), found.band(3.0, derivative=1)], found.conf_int())


def test_the_band_of_a_term_uses_only_its_coefficients():
    found = fit(*spiky(), rc.Polynomial(1, name="trend") + rc.Fourier(1, 4.2, name="wave"), "huber")
    close(found.band(1.0, derivative=1, term="trend"), found.conf_int()[1])
    close(found.band(0.0, term="wave"), found.conf_int()[2])


def test_a_band_closes_where_the_curve_is_pinned():
    close(fit(*line(), "legendre:2", "huber", constraints="through:5,11").band(5), (11, 11), atol=1e-6)


def test_a_band_keeps_its_digits_far_from_the_origin():
    x, y = line()
    close(fit(x + 1e8, y, "polynomial:4").band(GRID + 1e8), fit(x, y, "polynomial:4").band(GRID), rtol=1e-4)


@pytest.mark.parametrize("loss", ["l1", "huber", "mm", "quantile:0.8"])
def test_a_prediction_band_holds_its_share_of_new_readings(loss):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 10_000)
    y = 2 * x + rng.normal(size=10_000)
    low, high = fit(x[:5000], y[:5000], loss=loss).band(x[5000:], 0.9, "prediction")
    close([np.mean(y[5000:] < low), np.mean(y[5000:] > high)], 0.05, atol=0.015)


def test_a_derived_ratio_has_the_error_of_the_delta_method():
    found = fit(*line(), loss="huber")
    a, b = found.coef
    gradient = np.array([-1 / b, a / b**2])
    value, stderr, _ = found.derive(lambda p: -p["c0"] / p["c1"])
    close([value, stderr], [-a / b, np.sqrt(gradient @ found.cov @ gradient)])


def test_deriving_the_parameters_themselves_gives_their_intervals():
    found = fit(*line())
    derived = found.derive(lambda p: [p["c0"], p["c1"]], level=0.8)
    close(derived.stderr, found.stderr)
    close(np.transpose(derived.interval), found.conf_int(0.8))


def test_the_band_of_a_nonlinear_model_is_the_interval_of_its_derived_value():
    x = np.linspace(0, 3, 40)
    y = 5 * np.exp(-x) + np.random.default_rng(0).normal(0, 0.1, 40)
    found = fit(x, y, rc.Nonlinear("a*exp(-k*x)", {"a": 1, "k": 2}), "cauchy")
    close(found.band(1.5), found.derive(lambda p: p["a"] * np.exp(-1.5 * p["k"])).interval)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda f: f.conf_int(95), "level.*below 1"),
        (lambda f: f.band(1, level=0), "level"),
        (lambda f: f.band(1, kind="predict"), "Did you mean 'prediction'"),
        (lambda f: f.band(1, kind="prediction", derivative=1), "derivative"),
        (lambda f: f.derive(lambda p: p["slope"]), "slope.*c0, c1"),
        (lambda f: f.flag_outliers(5), "fdr"),
    ],
)
def test_wrong_arguments_are_named(ask, message):
    with pytest.raises(rc.SpecError, match=message):
        ask(fit(*line()))
