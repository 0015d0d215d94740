"""`summary` and `table`."""

import re

import numpy as np
import pytest

import robustcvx as rc
from tests.support import LOSSES, SOLVERS, close, fit, line, spiky


def numbers(text, label):
    row = next(row for row in text.splitlines() if row.startswith(label))
    return [float(each) for each in re.findall(r"-?\d[\d.]*(?:e[-+]\d+)?", row.removeprefix(label))]


def test_a_summary_tells_what_was_fitted_and_what_was_found():
    x, y = line()
    y[7], y[9] = 100, np.nan
    found = fit(x, y, loss="huber", nan_policy="omit")
    text = found.summary()
    assert all(word in text for word in ("Polynomial(1)", "Huber", "CLARABEL", "optimal", "iid"))
    assert numbers(text, "Rows") == [59, 1] and numbers(text, "Outliers") == [1, 7]
    close(numbers(text, "Scale"), found.scale, rtol=1e-5)
    close(numbers(text, "c1"), [found.coef[1], found.stderr[1], *found.conf_int()[1]], rtol=1e-3)


@pytest.mark.parametrize(
    ("loss", "solver"), [*(("l1", solver) for solver in SOLVERS), ("huber", None), ("mm", None)]
)
def test_a_summary_tells_binding_constraints_from_idle_ones(loss, solver):
    constraints = [rc.Bounded(upper=19), rc.Increasing(), lambda f: f["c0"] <= 50]
    found = fit(*line(), loss=loss, constraints=constraints, solver=solver, covariance="iid")
    assert re.findall(r"(?:not )?binding", found.summary()) == ["binding", "not binding", "not binding"]


def test_a_summary_shows_enough_digits_for_a_small_error():
    x, y = line()
    found = fit(x, y + 1e9, loss="l2")
    close(numbers(found.summary(), "c0")[0], found.coef[0], rtol=0, atol=found.stderr[0] / 10)


def test_a_summary_without_valid_intervals_says_why():
    found = fit(*line(), loss="linf")
    assert "no valid intervals" in found.summary()
    close(numbers(found.summary(), "c1"), found.coef[1], rtol=1e-5)


def test_a_table_has_a_column_for_each_fit():
    fits = {loss: fit(*spiky(), loss=loss) for loss in LOSSES}
    text = rc.table(fits)
    assert text.splitlines()[0].split() == list(LOSSES)
    close(numbers(text, "objective"), [each.objective for each in fits.values()], rtol=1e-5)
    assert numbers(text, "outliers") == [each.outliers.sum() for each in fits.values()]


def test_a_table_leaves_a_gap_where_a_model_lacks_a_parameter():
    fits = [fit(*line(), f"polynomial:{degree}") for degree in (1, 2)]
    close(numbers(rc.table(fits), "c2"), [fits[1].coef[2], fits[1].stderr[2]], rtol=0.05)


@pytest.mark.parametrize("given", [[], ["l1"], None])
def test_a_table_of_anything_but_fits_is_refused(given):
    with pytest.raises(rc.SpecError, match="list of fits"):
        rc.table(given)


def test_least_squares_says_when_its_classical_errors_do_not_fit():
    x, noise = np.linspace(0, 1, 300), np.random.default_rng(0).normal(size=300)
    assert "covariance hac" in fit(x, x + np.cumsum(noise), loss="l2").summary()
    assert "covariance hac" not in fit(x, x + noise, loss="l2").summary()
