"""The data that the benchmarks and simulations share."""

import numpy as np


def wavy(x):
    t = np.pi * x
    return np.cos(t) + np.sin(t) ** 3 + np.cos(t) ** 2 * np.cos(t * t)


def wavy_rows(count, seed=0, is_even=False):
    """The wavy curve with noise of 0.4, of which 5% is twenty times larger."""
    rng = np.random.default_rng(seed)
    x = np.linspace(-1, 1, count) if is_even else rng.uniform(-1, 1, count)
    return x, wavy(x) + rng.normal(0, 0.4, count) * np.where(rng.random(count) < 0.05, 20, 1)


def rising_rows(count, seed=0):
    """A smooth step, whose flat ends make an increasing fit differ from a free one, with the same noise."""
    x, y = wavy_rows(count, seed)
    return x, y - wavy(x) + 2 * np.tanh(5 * x)


def heavy_rows(count, width, seed=0):
    """Columns from Student's t with 3 degrees of freedom, and such noise, which grows with the first."""
    rng = np.random.default_rng(seed)
    x = rng.standard_t(3, (count, width))
    return x, 1 + x @ rng.normal(size=width) + rng.standard_t(3, count) * (0.5 + np.abs(x[:, 0]))


def oscillator(t, A, sigma, omega):
    return A * np.exp(-sigma * t) * np.sin(omega * t)


def oscillator_draw(seed):
    t, rng = np.linspace(0, 30, 30), np.random.RandomState(seed)
    noise = 0.1 * rng.randn(30)
    noise[rng.randint(0, 30, 4)] *= 35
    return t, oscillator(t, 2, 0.1, 0.2 * np.pi) + noise
