"""The data of the demo's two experiments."""

from __future__ import annotations

import numpy as np

from robustcvx.arrays import Array

#: The cases of the Legendre experiment: no noise, then noise with this many spikes.
SPIKES = (None, 0, 5, 50)
OSCILLATOR_TRUTH = (2.0, 0.1, 0.2 * np.pi)


def wavy_curve(x: Array) -> Array:
    t = np.pi * x
    return np.cos(t) + np.sin(t) ** 3 + np.cos(t) ** 2 * np.cos(t**2)


def wavy_data(spikes: int | None) -> tuple[Array, Array]:
    """1,000 readings of `wavy_curve`, ``spikes`` of them with 20 times the noise. None: no noise."""
    x = np.linspace(-1, 1, 1000)
    if spikes is None:
        return x, wavy_curve(x)
    rng = np.random.RandomState(4484)
    noise = rng.normal(0, 0.4, len(x))
    noise[np.floor(rng.rand(spikes) * len(x)).astype(int)] *= 20
    return x, wavy_curve(x) + noise


def oscillator(t: Array, A: float, sigma: float, omega: float) -> Array:
    return A * np.exp(-sigma * t) * np.sin(omega * t)


def oscillator_data() -> tuple[Array, Array]:
    """30 readings of `oscillator`, with the noise of four of them 35 times larger."""
    t = np.linspace(0, 30, 30)
    rng = np.random.RandomState(0)
    noise = 0.1 * rng.randn(len(t))
    noise[rng.randint(0, len(t), 4)] *= 35
    return t, oscillator(t, *OSCILLATOR_TRUTH) + noise
