"""A monotone curve is read backwards."""

import numpy as np
import pytest

import robustcvx as rc
from tests.support import close, fit, spiky

X = np.linspace(1, 3, 30)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "model", ["polynomial:2", "bspline:3", rc.Nonlinear("a*x**b", {"a": 1, "b": 1})], ids=str
)
def test_inverting_a_square_gives_the_root_and_nan_out_of_range(model, sign):
    y = np.array([1, 2, 6.25, 9, 0.99, 9.01, np.nan])
    close(
        fit(X, sign * X**2, model, "l2").invert(sign * y), [1, 2**0.5, 2.5, 3, np.nan, np.nan, np.nan], 1e-8
    )


def test_the_answer_has_the_shape_of_the_question():
    found = fit(X, 2 * X)
    assert isinstance(found.invert(4), float)
    close(found.invert([[3, 4], [5, 6]]), [[1.5, 2], [2.5, 3]], 1e-9)


@pytest.mark.parametrize("model", ["legendre:8", "bspline:8"])
def test_a_curve_with_flat_stretches_is_inverted(model):
    x, y = spiky()
    found = fit(x, y, model, constraints="increasing")
    close(found.predict(found.invert(found.fitted)), found.fitted, atol=1e-6)


@pytest.mark.parametrize(("y", "message"), [((X - 2) ** 2, "turns near"), (np.ones(30), "flat")])
def test_a_curve_that_is_not_monotone_is_refused(y, message):
    with pytest.raises(rc.SpecError, match=message):
        fit(X, y, "polynomial:2").invert(0.5)
