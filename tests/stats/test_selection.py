"""Automatic degrees and strengths, and `select`."""

import numpy as np
import pytest

import robustcvx as rc
from tests.support import close, fit, line, spiky


def cubic():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 200)
    y = 4 * x**3 - x + rng.normal(0, 0.1, 200)
    y[::10] += rng.choice([-5, 5], 20)
    return x, y


@pytest.mark.parametrize("loss", ["l1", "huber", "mm"])
def test_the_automatic_degree_of_a_cubic_is_three(loss):
    found = fit(*cubic(), "polynomial:auto", loss)
    assert found.spec.model.degree == 3
    close(found.coef, fit(*cubic(), "polynomial:3", loss).coef)


def test_exact_data_get_the_lowest_degree_that_fits():
    x = np.linspace(0, 1, 30)
    assert fit(x, 1 + x * x, "legendre:auto", "huber").spec.model.degree == 2


@pytest.mark.parametrize("penalty", ["ridge", "lasso", "roughness"])
def test_an_automatic_strength_is_reported_and_follows_the_units(penalty):
    x, y = spiky()
    found, moved = (fit(x, u * y, "legendre:12", "huber", penalties=f"{penalty}:auto") for u in (1, 1e6))
    stated = getattr(rc, penalty.title())(found.spec.penalties[0].strength)
    close(fit(x, y, "legendre:12", "huber", penalties=stated).fitted, found.fitted, atol=1e-6)
    close(moved.fitted / 1e6, found.fitted, atol=1e-4)


def test_select_ranks_the_true_model_first_and_prints_the_ranking():
    specs = [rc.ProblemSpec(*cubic(), model=rc.Legendre(degree), loss="huber") for degree in (1, 25, 3, 2)]
    ranking = rc.select(specs)
    close(ranking.best.coef, rc.solve(specs[2]).coef)
    rows = [row for row in str(ranking).splitlines() if "Legendre" in row]
    assert len(rows) == 4 and "Legendre(3)" in rows[0] and "Legendre(25)" in rows[1]


def test_select_compares_losses_and_kinds_of_model_on_one_scale():
    x, y = cubic()
    stated = [("legendre:3", "l2"), (rc.Nonlinear("a*x^3 + b*x", {"a": 1, "b": 1}), "mm"), ("linear", "l1")]
    specs = [{"x": x, "y": y, "model": model, "loss": loss} for model, loss in stated]
    ranking = rc.select(specs)
    assert ranking.best is ranking.fits[1]
    close(rc.select(specs[::-1]).scores[::-1], ranking.scores)
    close(ranking.scale, 0.1, rtol=0.3)


def test_scores_depend_neither_on_row_order_nor_on_how_wild_an_outlier_is():
    def scores(x, y):
        return rc.select([rc.ProblemSpec(x, y, model=rc.Legendre(d), loss="l1") for d in (3, 6)]).scores

    x, y = cubic()
    wild = y.copy()
    wild[0] *= 1e9
    close(scores(x[::-1], wild[::-1]), scores(x, y), rtol=1e-4)


def test_select_refuses_other_data_and_an_empty_list():
    spec = rc.ProblemSpec(*line(), model="linear", loss="l1")
    with pytest.raises(rc.SpecError, match="same data.*spec 1"):
        rc.select([spec, spec.replace(y=spec.y + 1)])
    with pytest.raises(rc.SpecError, match="list of specs"):
        rc.select([])
