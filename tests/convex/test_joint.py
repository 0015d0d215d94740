"""Several fits tied together reach the optimum of their sum."""

import cvxpy as cp
import numpy as np
import pytest

import robustcvx as rc
from benchmarks import by_hand
from tests.support import SOLVERS, close, spiky

TAUS = (0.3, 0.4, 0.5, 0.6)
DOMAIN = (0, 4)


def quantile_specs(**fields):
    x, y = spiky(50)
    return [rc.ProblemSpec(x, y, model=rc.Legendre(4, DOMAIN), loss=rc.Quantile(t), **fields) for t in TAUS]


def least_gap(fits, low=0, high=4):
    return np.diff([each.predict(np.linspace(low, high, 20_001)) for each in fits], axis=0).min()


def total(fits):
    return sum(each.objective for each in fits)


@pytest.fixture(scope="module")
def ordered_optimum():
    x, y = spiky(50)
    c = cp.Variable((5, len(TAUS)))
    rows, grid = (by_hand.legendre(at, 4, DOMAIN) for at in (x, np.linspace(0, 4, 801)))
    losses = [
        by_hand.loss_expression("quantile", tau, y - rows @ c[:, k], np.ones(50))
        for k, tau in enumerate(TAUS)
    ]
    return by_hand.minimum(sum(losses), [grid @ cp.diff(c, axis=1) >= 0])


@pytest.mark.parametrize("solver", SOLVERS)
def test_ordered_quantiles_cross_nowhere_and_cost_no_more_than_they_must(solver, ordered_optimum):
    assert least_gap(rc.solve(quantile_specs())) < -0.01
    fits = rc.solve(rc.Joint(quantile_specs(solver=solver), constraints=rc.Ordered()))
    assert least_gap(fits) > -1e-6 * fits[0].scale
    close(total(fits), ordered_optimum, 2e-5)
    assert {each.solver for each in fits} == {solver}


def test_the_order_can_be_kept_beyond_the_data():
    assert least_gap(rc.solve(rc.Joint(quantile_specs(), constraints=rc.Ordered(on=(-1, 5)))), -1, 5) > -1e-6


def test_untied_fits_equal_their_separate_calls():
    specs = quantile_specs(penalties="ridge:0.5")
    close([each.objective for each in rc.solve(rc.Joint(specs))], [rc.solve(s).objective for s in specs])


def test_fits_of_different_data_models_and_losses_share_a_parameter():
    (x, y), (u, v) = spiky(40), spiky(70, seed=1)
    specs = [
        rc.ProblemSpec(x, y, model="polynomial:1", loss="l1", constraints="through:0,0"),
        rc.ProblemSpec(u, v, model="polynomial:2", loss="huber:0.3", penalties="ridge:2"),
    ]
    joint = rc.Joint(specs, constraints=lambda f, g: f["c1"] == g["c1"])
    first, second = rc.solve(joint)
    a, b = cp.Variable(2), cp.Variable(3)
    own = cp.norm1(y - a[0] - a[1] * x)
    other = cp.sum(cp.huber(v - np.vander(u, 3, True) @ b, 0.3)) / 2 + 2 * cp.sum_squares(b[1:])
    tie = a[1] == b[1]
    best = by_hand.minimum(own + other, [a[0] == 0, tie])
    close([first.objective, second.objective], [own.value, other.value])
    close(np.r_[first.coef, second.coef], np.r_[a.value, b.value], atol=1e-5)
    close([first.duals[-1], second.duals[-1]], tie.dual_value, 1e-4)
    close(joint.to_cvxpy()[0].solve(solver="CLARABEL"), best)


def test_a_clash_between_fits_is_named():
    low, high, *_ = quantile_specs()
    specs = [low.replace(constraints="through:1,5"), high.replace(constraints="through:1,0")]
    with pytest.raises(rc.InfeasibleError, match=r"Ordered\(\)"):
        rc.solve(rc.Joint(specs, constraints=rc.Ordered()))


def test_a_nonconvex_member_is_refused():
    first, second, *_ = quantile_specs()
    with pytest.raises(rc.SpecError, match="convex"):
        rc.solve(rc.Joint([first, second.replace(loss="cauchy")]))


def test_ordered_is_refused_on_a_single_fit():
    with pytest.raises(rc.SpecError, match="Joint"):
        rc.solve(quantile_specs(constraints=rc.Ordered())[0])
