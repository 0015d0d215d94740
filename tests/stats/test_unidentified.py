"""Parameters that the data cannot tell apart are named, and get no small errors."""

import numpy as np
import pytest

import robustcvx as rc
from tests.support import close, fit, line

PRODUCT = rc.Nonlinear("c + a*b*x", {"c": 0.5, "a": 1, "b": 3})


@pytest.mark.parametrize("loss", ["l2", "l1", "huber", "cauchy"])
def test_two_factors_of_a_product_are_named_and_the_rest_keep_their_errors(loss):
    found = fit(*line(), PRODUCT, loss)
    assert found.unidentified == ("a", "b")
    assert np.isinf(found.stderr[1:]).all() and np.isinf(found.conf_int()[1:]).all()
    assert "a and b cannot be told apart" in found.summary()
    close(found.stderr[0], fit(*line(), loss=loss).stderr[0], rtol=0.1)


def test_the_product_itself_and_the_curve_are_determined():
    found, plain = fit(*line(), PRODUCT, "l2"), fit(*line(), loss="l2")
    close(found.derive(lambda p: p["a"] * p["b"]).interval, plain.conf_int()[1], rtol=1e-5)
    close(found.band([0, 5]), plain.band([0, 5]), rtol=1e-5)
    assert found.derive(lambda p: p["a"] / p["b"]).stderr == np.inf


def test_a_parameter_without_effect_is_named():
    found = fit(*line(), rc.Nonlinear(lambda x, a, b, idle: a + b * x, [1, 1, 1]), "huber")
    assert found.unidentified == ("idle",) and "idle has no effect" in found.summary()


def test_a_constraint_can_tell_them_apart():
    found = fit(*line(), PRODUCT, "l2", constraints=lambda f: f["a"] == 1)
    assert found.unidentified == ()
    close(found.stderr[2], fit(*line(), loss="l2").stderr[1], rtol=0.1)


def test_strong_correlation_is_not_mistaken_for_it():
    x, y = line()
    found = fit(x + 1e5, y, rc.Nonlinear("a + b*x", {"a": 1, "b": 1}), "l2")
    close(found.stderr, fit(x + 1e5, y, loss="l2").stderr, rtol=1e-3)
