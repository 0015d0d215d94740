"""A nonconvex fit is a minimum of the stated cost, and the right one."""

import numpy as np
import pytest
from scipy.optimize import least_squares

import robustcvx as rc
from benchmarks import simulations
from benchmarks.problems import oscillator, oscillator_draw
from tests.support import close, fit, spiky

OSCILLATOR = rc.Nonlinear(oscillator, [1, 1, 1])


@pytest.mark.parametrize("name", ["linear", "huber", "soft_l1", "cauchy", "arctan"])
@pytest.mark.parametrize("is_linear", [True, False])
def test_the_objective_is_scipys_cost_and_scipy_cannot_lower_it(name, is_linear):
    x, y = spiky() if is_linear else oscillator_draw(1)
    sigma = np.linspace(0.5, 2, len(x))

    def residuals(c):
        return (y - (np.polyval(c[::-1], x) if is_linear else oscillator(x, *c))) / sigma

    loss = name if name == "linear" else f"{name}:0.3"
    found = fit(x, y, "polynomial:4" if is_linear else OSCILLATOR, loss, sigma=sigma)
    peer = least_squares(residuals, found.coef, loss=name, f_scale=0.3, ftol=1e-14, xtol=1e-14, gtol=1e-14)
    close(found.objective, peer.cost, rtol=1e-9)
    close(found.coef, peer.x, rtol=1e-4)


def test_a_loss_in_scipys_callable_form_equals_the_built_in_one():
    def rho(z):
        return np.array([np.log1p(z), 1 / (1 + z), -1 / (1 + z) ** 2])

    own, stock = (fit(*spiky(), "legendre:5", loss) for loss in (rc.SmoothLoss(rho, 0.4), "cauchy:0.4"))
    close(own.objective, stock.objective, rtol=1e-9)


@pytest.mark.parametrize("loss", ["soft_l1:0.1", "cauchy:0.1", "arctan:0.1", "cauchy", "mm"])
def test_the_oscillator_is_found_from_a_poor_start(loss):
    assert sum(simulations.oscillator_found(loss, seed) for seed in range(12)) >= 11


@pytest.mark.parametrize("solver", ["trf", "dogbox", "clarabel"])
def test_solvers_agree(solver):
    found = fit(*oscillator_draw(1), OSCILLATOR, "cauchy:0.1", solver=solver)
    assert found.solver.lower() == solver and found.status == "converged"
    close(found.coef, fit(*oscillator_draw(1), OSCILLATOR, "cauchy:0.1").coef, rtol=1e-4)


def test_a_bound_that_binds_equals_a_fixed_parameter():
    bounded = rc.Nonlinear(oscillator, [1, 0.1, 0.6], bounds={"A": (0, 1.5)})
    fixed = rc.Nonlinear(oscillator, {"sigma": 0.1, "omega": 0.6}, fixed={"A": 1.5})
    one, other = (fit(*oscillator_draw(1), model, "cauchy:0.1") for model in (bounded, fixed))
    close(one.coef, other.coef, rtol=1e-5)


@pytest.mark.parametrize(
    "fields",
    [
        {"model": "legendre:8", "loss": "mm"},
        {"model": "bspline:6", "loss": "cauchy", "constraints": "increasing"},
        {"model": rc.Nonlinear("sin(w*x) + b*x", {"w": 1, "b": 1}), "loss": "mm"},
        {"model": rc.Nonlinear("sin(w*x) + b*x", {"w": 1, "b": 1}), "loss": "l1"},
    ],
)
def test_the_same_spec_gives_the_same_fit_and_another_seed_the_same_minimum(fields):
    first, again, other = (fit(*spiky(), **fields, seed=seed) for seed in (0, 0, 5))
    assert first.coef.tolist() == again.coef.tolist()
    close(other.fitted, first.fitted, atol=1e-3)
