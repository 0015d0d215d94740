"""Long simulations of the statistical promises. Tests run a small slice of each.

python -m benchmarks.simulations [NAME ...]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from scipy.signal import lfilter

import robustcvx as rc
from benchmarks.problems import oscillator, oscillator_draw, wavy, wavy_rows

ROBUST = ("l1", "huber", "soft_l1", "cauchy", "arctan", "mm")
CUBIC = np.array([1.0, 2.0, -1.0, 0.5])


def solve(x, y, model, loss, **fields):
    return rc.solve(rc.ProblemSpec(x, y, model=model, loss=loss, **fields))


def noise(rng, x, kind):
    """Unit noise: clean, with 10% outliers of either or one sign, fanning out, or AR(1) along x."""
    normal = rng.normal(size=len(x))
    if kind == "uneven":
        return normal * (0.2 + 2.3 * (x - x.min()) / np.ptp(x))
    if kind == "correlated":
        return lfilter([0.8], [1, -0.6], np.r_[rng.normal(size=30), normal])[30:]
    if kind != "clean":
        rows = rng.choice(len(x), len(x) // 10, replace=False)
        normal[rows] += rng.uniform(8, 20, len(rows)) * (
            rng.choice([-1, 1], len(rows)) if kind == "outliers" else 1
        )
    return normal


def oscillator_found(loss, seed):
    grid = np.linspace(0, 30, 1000)
    found = solve(*oscillator_draw(seed + 1), rc.Nonlinear(oscillator, [1, 1, 1]), loss)
    return np.abs(found.predict(grid) - oscillator(grid, 2, 0.1, 0.2 * np.pi)).mean() < 0.1


def mm_worst_error(spacing, seed):
    x, y = wavy_rows(1000, seed, is_even=spacing == "even")
    return np.abs(solve(x, y, "legendre:20", "mm").fitted - wavy(x)).max()


def decay(x, a, k, c):
    return a * np.exp(-k * (x + 1)) + c


SETTINGS = {
    "linear": ("legendre:3", {}, lambda x: np.polynomial.legendre.legval(x, CUBIC), CUBIC),
    "nonlinear": (rc.Nonlinear(decay, [3, 1, 1]), {}, lambda x: decay(x, 5, 2, 1), [5, 2, 1]),
    "increasing": ("legendre:5", {"constraints": "increasing"}, lambda x: x**3, None),
    "flat": ("bspline:4", {"constraints": "increasing"}, lambda x: np.maximum(x, 0) ** 2, None),
    "roughness": ("bspline:15", {"penalties": "roughness:auto"}, lambda x: np.sin(3 * x), None),
    "ridge": ("legendre:8", {"penalties": "ridge:2"}, lambda x: np.sin(3 * x), None),
    "lasso": ("legendre:8", {"penalties": "lasso:2"}, lambda x: np.sin(3 * x), None),
}


def covered(setting, loss, kind, covariance, seed):
    """The shares of the true parameters, and of points of the true curve, inside their 95% limits."""
    model, fields, curve, truth = SETTINGS[setting]
    rng = np.random.default_rng(seed)
    x, grid = np.sort(rng.uniform(-1, 1, 150)), np.linspace(-0.95, 0.95, 21)
    model = rc.Legendre(3, (-1, 1)) if setting == "linear" else model
    found = solve(x, curve(x) + 0.2 * noise(rng, x, kind), model, loss, covariance=covariance, **fields)
    shift = 0.2 * 0.8416212 if loss == "quantile:0.8" else 0  # only meant for clean noise
    (low, high), limits = found.band(grid), found.conf_int()
    on_band = np.mean((low <= curve(grid) + shift) & (curve(grid) + shift <= high))
    return np.nan if truth is None or shift else np.mean(
        (limits[:, 0] <= truth) & (truth <= limits[:, 1])
    ), on_band


def flags(count, degree, loss, seed):
    """Whether clean data get any flag, and the share of 10σ outliers (5% of the rows) that is found."""
    rng = np.random.default_rng(seed)
    x = np.linspace(-1, 1, count)
    y, rows = np.sin(x) + rng.normal(size=count), rng.choice(count, count // 20, replace=False)
    is_alarmed = solve(x, y, rc.Legendre(degree), loss).outliers.any()
    y[rows] = np.sin(x[rows]) + 10 * rng.choice([-1, 1], len(rows))
    return is_alarmed, solve(x, y, rc.Legendre(degree), loss).outliers[rows].mean()


def selection_errors(what, count, loss, seed):
    """The error of the automatic choice, then of each fixed one."""
    rng = np.random.default_rng(seed)
    x = np.linspace(-1, 1, count)
    y = wavy(x) + 0.4 * noise(rng, x, "outliers")
    if what == "degree":
        choices = [{"model": rc.Legendre(degree)} for degree in ("auto", 6, 8, 10, 12, 13, 14, 16, 18, 20)]
    else:
        choices = [
            {"model": "bspline:25", "penalties": rc.Roughness(s)} for s in ("auto", *np.logspace(-5.5, -2, 8))
        ]
    return [np.sqrt(np.mean((solve(x, y, loss=loss, **each).fitted - wavy(x)) ** 2)) for each in choices]


def one_sided_bias(loss, seed):
    rng = np.random.default_rng(seed)
    x = np.linspace(-1, 1, 150)
    found = solve(x, noise(rng, x, "one-sided"), "legendre:1", loss)
    return found.coef[0], np.prod(found.conf_int()[0]) <= 0


def report(name, pool):
    def draws(function, count, *arguments):
        return np.array(list(pool.map(partial(function, *arguments), range(count), chunksize=5)), float)

    def coverage(count, *arguments):
        print(
            *arguments,
            "parameters {:.1%}, band {:.1%}".format(*draws(covered, count, *arguments).mean(axis=0)),
        )

    if name == "oscillator":
        for loss in ("soft_l1:0.1", "cauchy:0.1", "arctan:0.1", "cauchy", "mm"):
            print(loss, f"found in {draws(oscillator_found, 300, loss).mean():.1%}")
    elif name == "mm":
        for spacing in ("even", "random"):
            errors = draws(mm_worst_error, 100, spacing)
            print(f"{spacing} x: strays beyond 2 in {(errors > 2).sum()} of 100; worst {errors.max():.2f}")
    elif name == "coverage":
        for setting, count in (("linear", 400), ("nonlinear", 200)):
            for loss in ROBUST:
                for kind in ("clean", "outliers"):
                    coverage(count, setting, loss, kind, None)
        coverage(400, "linear", "quantile:0.8", "clean", None)
    elif name == "noise":
        for loss in ("l2", "l1", "huber", "mm"):
            for kind in ("uneven", "correlated"):
                for covariance in ("iid", None):
                    coverage(300, "linear", loss, kind, covariance)
    elif name == "held":
        for setting in list(SETTINGS)[2:]:
            for loss in ("l1", "huber"):
                coverage(100, setting, loss, "outliers", None)
    elif name == "flags":
        for count, degree in ((150, 3), (100, 20)):
            for loss in ROBUST:
                alarms, found = draws(flags, 200, count, degree, loss).mean(axis=0)
                print(f"{count} rows, degree {degree}, {loss}: false alarms {alarms:.1%}, found {found:.1%}")
    elif name == "selection":
        for what in ("degree", "strength"):
            for count in (100, 1000):
                for loss in ("l1", "huber", "mm"):
                    errors = np.median(draws(selection_errors, 30, what, count, loss), axis=0)
                    print(f"{what}, {count} rows, {loss}: {errors[0] / errors[1:].min():.2f} of the best")
    elif name == "one-sided":
        for loss in ROBUST:
            print(
                loss,
                "bias {:.2f} sigma, intercept covered {:.1%}".format(
                    *draws(one_sided_bias, 300, loss).mean(axis=0)
                ),
            )


if __name__ == "__main__":
    with ProcessPoolExecutor() as workers:
        for each in sys.argv[1:] or (
            "oscillator",
            "mm",
            "coverage",
            "noise",
            "held",
            "flags",
            "selection",
            "one-sided",
        ):
            print(f"\n{each}", flush=True)
            report(each, workers)
