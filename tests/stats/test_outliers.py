"""The scale, the outlier flags and the robust weights."""

import numpy as np
import pytest

import robustcvx as rc
from tests.support import LOSSES, ROBUST_LOSSES, close, fit, line, spiky

PLANTED = [3, 17, 40]


def planted():
    x, y = line()
    y[PLANTED] += [9, -12, 400]
    return x, y


@pytest.mark.parametrize("loss", ["quantile:0.8", *ROBUST_LOSSES])
def test_the_planted_rows_are_flagged_and_no_others(loss):
    assert np.flatnonzero(fit(*planted(), loss=loss).outliers).tolist() == PLANTED


@pytest.mark.parametrize("loss", LOSSES)
def test_the_scale_is_that_of_normal_noise(loss):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 5000)
    close(fit(x, x + rng.normal(0, 3, 5000), loss=loss).scale, 3, rtol=0.06)


def test_a_higher_rate_flags_more_rows_and_loses_none():
    found = fit(*spiky(1000), "legendre:6", "huber")
    strict, usual, loose = map(found.flag_outliers, (1e-6, 0.01, 0.4))
    assert (usual == found.outliers).all() and (strict <= usual).all() and (usual <= loose).all()
    assert strict.sum() < usual.sum() < loose.sum()


def test_the_share_of_false_flags_is_near_the_rate():
    rng = np.random.default_rng(0)
    x, is_wild = rng.uniform(0, 1, 50_000), rng.random(50_000) < 0.02
    flags = fit(x, rng.normal(size=50_000) + 10 * is_wild, loss="mm").flag_outliers(0.2)
    assert flags[is_wild].all() and 0.1 < np.mean(~is_wild[flags]) < 0.22


def test_a_far_row_with_a_wide_error_bar_is_no_outlier():
    sigma = np.ones(60)
    sigma[40] = 1000
    assert np.flatnonzero(fit(*planted(), loss="huber", sigma=sigma).outliers).tolist() == [3, 17]


def test_rows_that_were_left_out_are_not_flagged():
    x, y = planted()
    y[5] = np.nan
    found = fit(x, y, loss="huber", weights=np.arange(60) != 17, nan_policy="omit")
    assert np.flatnonzero(found.outliers).tolist() == [3, 40] and np.isnan(found.robust_weights[5])


@pytest.mark.parametrize(
    ("loss", "weight"),
    [
        (rc.L2(), np.ones_like),
        (rc.Huber(0.8), lambda z: np.minimum(1, z**-0.5)),
        (rc.SoftL1(0.8), lambda z: (1 + z) ** -0.5),
        (rc.Cauchy(0.8), lambda z: 1 / (1 + z)),
        (rc.Arctan(0.8), lambda z: 1 / (1 + z * z)),
        (rc.Tukey(0.8), lambda z: np.maximum(1 - z, 0) ** 2),
    ],
)
def test_robust_weights_are_the_derivative_of_rho(loss, weight):
    sigma = np.linspace(0.5, 2, 60)
    found = fit(*planted(), loss=loss, sigma=sigma)
    close(found.robust_weights, weight((found.residuals / sigma / 0.8) ** 2), atol=1e-12)


def test_l1_weights_fall_from_one_as_rows_get_farther():
    found = fit(*planted())
    weights = found.robust_weights[np.argsort(np.abs(found.residuals))]
    assert weights[0] == 1 and (np.diff(weights) <= 1e-12).all() and 0 < weights[-1] < 0.01
