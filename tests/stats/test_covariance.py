"""The four kinds of covariance, against statsmodels, SciPy and closed forms."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import curve_fit
from scipy.signal import lfilter

import robustcvx as rc
from tests.support import ROBUST_LOSSES, close, fit, line, spiky

KINDS = ("iid", "sandwich", "hac", "bootstrap")


def plane(n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 2))
    return x, 1 + x @ [2, -1], rng.normal(size=n)


def test_least_squares_with_error_bars_has_the_classical_covariance():
    x, truth, noise = plane(40)
    sigma = np.linspace(1, 5, 40)
    y = truth + sigma * noise
    found, peer = fit(x, y, "linear", "l2", sigma=sigma), sm.WLS(y, sm.add_constant(x), sigma**-2).fit()
    close(found.cov, peer.cov_params())
    close(found.stderr, peer.bse)
    close(found.conf_int(0.8), peer.conf_int(0.2))


def test_the_sandwich_of_least_squares_is_hc3():
    x, truth, noise = plane(80)
    y = truth + noise * np.abs(x[:, 0])
    peer = sm.OLS(y, sm.add_constant(x)).fit(cov_type="HC3")
    close(fit(x, y, "linear", "l2", covariance="sandwich").cov, peer.cov_params())


def test_huber_has_the_errors_of_formula_h1():
    x, truth, noise = plane(200)
    y = truth + noise * np.where(np.arange(200) % 10, 1, 15)
    peer = sm.RLM(y, sm.add_constant(x), sm.robust.norms.HuberT()).fit(cov="H1", tol=1e-13)
    found = fit(x, y, "linear", rc.Huber(1.345 * peer.scale), covariance="iid")
    close(found.cov, peer.cov_params(), rtol=1e-4)


def test_a_nonlinear_least_squares_fit_has_the_covariance_of_curve_fit():
    def decay(x, a, k):
        return a * np.exp(-k * x)

    x = np.linspace(0, 3, 40)
    y = decay(x, 5, 1.2) + np.random.default_rng(0).normal(0, 0.1, 40)
    close(fit(x, y, rc.Nonlinear(decay, [1, 1]), "l2").cov, curve_fit(decay, x, y)[1], rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("loss", "efficiency"), [("l2", 1), ("huber", 0.95), ("mm", 0.95), ("l1", 2 / np.pi)]
)
def test_every_kind_nears_the_asymptotic_error_at_normal_noise(kind, loss, efficiency):
    x, truth, noise = plane(1500)
    found = fit(x, truth + noise, "linear", loss, covariance=kind)
    # 200 draws estimate an error to 5%, and the density at the median is known to 6% from 1,500 rows.
    close(found.stderr, np.full(3, (1500 * efficiency) ** -0.5), rtol=0.3 if loss == "l1" else 0.15)


def test_a_quantile_has_its_asymptotic_error():
    x, truth, noise = plane(20_000)
    expected = np.sqrt(0.9 * 0.1 / 20_000) / 0.1754983  # the normal density at its 90% point
    close(fit(x, truth + noise, "linear", "quantile:0.9").stderr, np.full(3, expected), rtol=0.12)


def test_hac_finds_the_long_run_variance_of_correlated_noise():
    y = lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=5000))
    found = fit(np.arange(5000), y, "polynomial:0", "l2", covariance="hac")
    close(found.stderr, 1 / (1 - 0.6) / np.sqrt(5000), rtol=0.1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loss", ["l2", "l1", "huber", "mm"])
def test_errors_follow_the_units_of_x_and_y(kind, loss):
    x, y = line()
    moved = fit(1e3 * x, 1e-6 * y, loss=loss, covariance=kind)
    close(moved.stderr, fit(x, y, loss=loss, covariance=kind).stderr * [1e-6, 1e-9], rtol=1e-3)


@pytest.mark.parametrize("kind", ["iid", "sandwich", "hac"])
@pytest.mark.parametrize("loss", ["l2", "l1", "huber", "mm"])
def test_errors_do_not_depend_on_the_order_of_the_rows(kind, loss):
    x, y = line()
    one, other = (fit(x[::step], y[::step], loss=loss, covariance=kind) for step in (1, -1))
    close(one.stderr, other.stderr, rtol=1e-4)


@pytest.mark.parametrize("kind", ["iid", "sandwich"])
@pytest.mark.parametrize("loss", ["l2", "quantile:0.7", *ROBUST_LOSSES])
def test_weights_act_as_copies_of_rows(kind, loss):
    x, y = line()
    weights = np.arange(60) % 4
    found = fit(x, y, loss=loss, covariance=kind, weights=weights)
    copied = fit(x.repeat(weights), y.repeat(weights), loss=loss, covariance=kind)
    close(found.scale, copied.scale, rtol=1e-4)
    close(found.conf_int() - found.coef[:, None], copied.conf_int() - copied.coef[:, None], rtol=1e-3)


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"loss": "huber"}, "iid"),
        ({"loss": "quantile:0.8"}, "sandwich"),
        ({"loss": "huber", "constraints": "increasing"}, "bootstrap"),
        ({"loss": "huber", "penalties": "ridge:1"}, "bootstrap"),
    ],
)
def test_the_default_kind_suits_the_fit(fields, kind):
    assert fit(*line(), **fields).covariance == kind


def test_the_bootstrap_follows_its_seed():
    first, again, other = (fit(*line(), covariance="bootstrap", seed=seed).stderr for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).all()


def test_an_idle_constraint_leaves_the_errors_alone():
    close(fit(*line(), loss="huber", constraints="increasing").stderr, fit(*line(), loss="huber").stderr, 0.1)


def test_a_line_through_the_origin_has_the_errors_of_one_without_an_intercept():
    x, y = line()
    found = fit(x, y - 1, loss="l2", constraints="through:0,0")
    close(found.stderr, [0, sm.OLS(y - 1, x).fit().bse[0]], atol=1e-9)


@pytest.mark.parametrize("fields", [{"loss": "linf"}, {"weights": np.full(200, 0.005)}])
@pytest.mark.parametrize(
    "ask",
    [lambda f: f.stderr, lambda f: f.conf_int(), lambda f: f.band(1), lambda f: f.derive(lambda p: p["c0"])],
)
def test_asking_for_an_interval_that_is_not_valid_raises(fields, ask):
    found = fit(*spiky(), **fields)
    with pytest.raises(rc.SpecError, match="valid"):
        ask(found)
