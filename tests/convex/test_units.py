"""A fit follows extreme units and origins, and is not moved by the size of an outlier."""

import numpy as np
import pytest

import robustcvx as rc
from tests.support import LOSSES, close, fit, spiky


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("model", ["polynomial:4", "bspline:3"])
def test_a_fit_follows_extreme_units(model, loss):
    x, y = spiky(101)
    plain = fit(x, y, model, loss)
    for per_x, per_y in [(1e-20, 1e20), (1e20, 1e-20)]:
        found = fit(per_x * x, per_y * y, model, loss)
        close(found.fitted / per_y, plain.fitted, atol=1e-6)
        close(found.scale / per_y, plain.scale, 1e-5)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_fit_follows_a_distant_origin(loss):
    x, y = spiky(101)
    found = fit(x + 1e8, y - 1e8, "polynomial:4", loss)
    close(found.fitted + 1e8, fit(x, y, "polynomial:4", loss).fitted, 0, 1e-5)


@pytest.mark.parametrize("loss", ["l2", "l1", "huber", "cauchy"])
@pytest.mark.parametrize(("per_x", "per_y", "origin"), [(1e-20, 1e20, 0), (1e20, 1e-20, 0), (1, 1, 1e8)])
def test_constraints_follow_units_and_origin(per_x, per_y, origin, loss):
    def curve(per_x, per_y, origin):
        x, y = spiky(101)
        constraints = [
            rc.Increasing(),
            rc.Bounded(upper=1.2 * per_y + origin),
            rc.Through(per_x + origin, 0.9 * per_y + origin),
        ]
        found = fit(per_x * x + origin, per_y * y + origin, "legendre:5", loss, constraints=constraints)
        return (found.fitted - origin) / per_y

    close(curve(per_x, per_y, origin), curve(1, 1, 0), 0, 2e-4)


@pytest.mark.parametrize("loss", ["l1", "huber", "soft_l1"])
@pytest.mark.parametrize("n", [300, 20_000])
@pytest.mark.parametrize("constraints", [(), rc.Through(0, 1)], ids=["free", "pinned"])
def test_an_outlier_of_1e38_pulls_as_one_of_1e5(constraints, n, loss):
    x, y = spiky(n)
    near, far = (
        fit(x, np.r_[size, -size, y[2:]], "legendre:8", loss, constraints=constraints) for size in (1e5, 1e38)
    )
    close(far.coef, near.coef, 0, 1e-6)
