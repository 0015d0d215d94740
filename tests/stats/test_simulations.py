"""Small seeded slices of benchmarks/simulations.py. Limits allow for the chance in so few draws."""

import numpy as np
import pytest
from scipy.stats import binom

from benchmarks import simulations
from tests.support import ROBUST_LOSSES


def draws(function, count, *arguments):
    return np.array([function(*arguments, seed) for seed in range(count)], float)


@pytest.mark.parametrize("loss", ROBUST_LOSSES)
def test_intervals_and_bands_cover_despite_outliers(loss):
    shares = draws(simulations.covered, 60, "linear", loss, "outliers", None).mean(axis=0)
    assert (shares > 0.91).all() and (shares < 0.99).all()


@pytest.mark.parametrize(
    ("setting", "loss", "noise", "count"),
    [
        ("nonlinear", "huber", "outliers", 30),
        ("linear", "huber", "uneven", 60),
        ("linear", "huber", "correlated", 60),
        ("linear", "quantile:0.8", "clean", 60),
        ("ridge", "huber", "outliers", 30),
    ],
)
def test_default_bands_cover_in_harder_settings(setting, loss, noise, count):
    assert 0.9 <= draws(simulations.covered, count, setting, loss, noise, None)[:, 1].mean() < 0.995


@pytest.mark.parametrize(("rows", "degree", "share"), [(150, 3, 1), (100, 20, 0.95)])
@pytest.mark.parametrize(("loss", "count"), [("l1", 20), ("huber", 20), ("mm", 10)])
def test_flags_spare_clean_data_and_find_far_rows(rows, degree, share, loss, count):
    alarms, found = draws(simulations.flags, count, rows, degree, loss).T
    assert alarms.sum() <= binom.ppf(0.95, count, 0.05)
    assert found.mean() >= share


@pytest.mark.parametrize("what", ["degree", "strength"])
def test_automatic_choices_come_near_the_best_fixed_one(what):
    errors = np.median(draws(simulations.selection_errors, 7, what, 100, "huber"), axis=0)
    assert errors[0] <= 1.3 * errors[1:].min()
