"""The two founding experiments, rebuilt here from their recipes, reach their known values."""

import numpy as np
import pytest

import robustcvx as rc
from tests.support import SOLVERS, close, fit

SQUARES = {0: 147.99946544, 5: 441.24434602, 50: 2621.15223367}
MAGNITUDES = {0: 310.76269527, 5: 339.53005654, 50: 582.22212262}
COSTS = {"soft_l1": 1.0367101, "huber": 1.0781733, "cauchy": 0.1902620, "arctan": 0.1026448}
TRUTH = (2, 0.1, 0.2 * np.pi)

X = np.linspace(-1, 1, 1000)
T = np.pi * X
WAVE = np.cos(T) + np.sin(T) ** 3 + np.cos(T) ** 2 * np.cos(T**2)


def noisy_wave(spikes):
    rng = np.random.RandomState(4484)
    noise = rng.normal(0, 0.4, 1000)
    noise[np.floor(rng.rand(spikes) * 1000).astype(int)] *= 20
    return WAVE + noise


def oscillator(t, A, sigma, omega):
    return A * np.exp(-sigma * t) * np.sin(omega * t)


def oscillator_fit(loss, **fields):
    t, rng = np.linspace(0, 30, 30), np.random.RandomState(0)
    noise = 0.1 * rng.randn(30)
    noise[rng.randint(0, 30, 4)] *= 35
    return fit(t, oscillator(t, *TRUTH) + noise, rc.Nonlinear(oscillator, [1, 1, 1]), loss, **fields)


@pytest.mark.parametrize("spikes", SQUARES)
def test_the_legendre_fits_reach_their_values(spikes):
    squares, magnitudes = (fit(X, noisy_wave(spikes), "legendre:20", loss) for loss in ("l2", "l1"))
    close([np.sum(squares.residuals**2), 2 * squares.objective], SQUARES[spikes], 1e-10)
    close([np.abs(magnitudes.residuals).sum(), magnitudes.objective], MAGNITUDES[spikes], 1e-9)
    assert (magnitudes.status, magnitudes.solver) == ("optimal", "CLARABEL")


@pytest.mark.parametrize("solver", [*SOLVERS, "native"])
@pytest.mark.parametrize("spikes", MAGNITUDES)
def test_every_solver_reaches_the_l1_value(spikes, solver):
    found = fit(X, noisy_wave(spikes), "legendre:20", solver=solver)
    close(np.abs(found.residuals).sum(), MAGNITUDES[spikes])
    assert found.solver == solver


def test_without_noise_each_loss_wins_by_its_own_measure():
    squares, magnitudes = (fit(X, WAVE, "legendre:20", loss) for loss in ("l2", "l1"))
    close(squares.coef, np.polynomial.legendre.legfit(X, WAVE, 20), atol=1e-10)
    assert magnitudes.objective < np.abs(squares.residuals).sum()


def test_spikes_pull_least_squares_much_further_than_l1():
    def miss(spikes, loss):
        return np.std(fit(X, noisy_wave(spikes), "legendre:20", loss).fitted - WAVE)

    assert miss(50, "l2") > 2 * miss(50, "l1")


@pytest.mark.parametrize("solver", [None, "dogbox", "CLARABEL"])
@pytest.mark.parametrize("loss", COSTS)
def test_robust_losses_find_the_oscillator(loss, solver):
    found = oscillator_fit(f"{loss}:0.1", solver=solver)
    close(found.objective, COSTS[loss], 0, 1e-7)
    close(found.coef, TRUTH, 0.12)
    assert (found.status, found.solver) == ("converged", solver or "trf")


def test_least_squares_misses_the_oscillator():
    assert np.abs(oscillator_fit("l2").coef / TRUTH - 1).max() > 0.12
