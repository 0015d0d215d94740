"""Time every loss, model and constraint family beside our own plain fit, to find the slow corners.

python -m benchmarks.sweep [fits [ROWS ...] | uses]
"""

import contextlib
import io
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import robustcvx as rc
from benchmarks.speed import shown
from benchmarks.timing import timed
from robustcvx.cli import main as command_line
from robustcvx.sklearn import RobustRegressor

LOSSES = ("l2", "l1", "quantile:0.9", "linf", "huber", "soft_l1", "cauchy", "arctan", "mm")
MODELS = {
    "legendre": rc.Legendre(8),
    "bspline": rc.BSpline(8),
    "fourier": rc.Fourier(3, 12.0),
    "sum": rc.Legendre(3) + rc.Fourier(1, 0.9),
    "linear": rc.Linear(),
    "nonlinear": rc.Nonlinear("a*(1 - exp(-k*x)) + c", {"a": 1, "k": 2, "c": 0.5}),
}
SIDES = ("none", "increasing", "bounded", "through", "norm", "ridge", "lasso")


def rows(count):
    rng = np.random.default_rng(count)
    x = 5 * rng.beta(1.2, 1.6, count)
    return x, 3 * (1 - np.exp(-1.3 * x)) + 0.2 * rng.standard_t(2.5, count), rng.integers(1, 4, count)


def fields(model, side, count):
    where = {"at": np.linspace(0, 5, 20)} if model == "nonlinear" else {"term": "all"}
    return {
        "none": {},
        "increasing": {"constraints": rc.Increasing(**where)},
        "bounded": {"constraints": rc.Bounded(upper=2.8, **where)},
        "through": {"constraints": rc.Through(1.0, 2.0)},
        "norm": {"constraints": lambda f: cp.norm2(f.coef) <= 2},
        "ridge": {"penalties": rc.Ridge(count / 300)},
        "lasso": {"penalties": rc.Lasso(count / 100)},
    }[side]


def seconds(case, count, data):
    loss, model, side, is_weighted = case
    x, y, weights = data
    started = time.perf_counter()
    try:
        more = fields(model, side, count) | {"weights": weights if is_weighted else None, "time_limit": 30}
        rc.solve(rc.ProblemSpec(x, y, model=MODELS[model], loss=loss, **more))
    except rc.RobustCvxError as error:
        print(f"  {count:,} rows, {case}: {error}", flush=True)
    return time.perf_counter() - started


def fits(*counts):
    """Small sizes get every combination, and large ones every seventeenth."""
    everything, before = list(itertools.product(LOSSES, MODELS, SIDES, (False, True))), {}
    for count in map(int, map(float, counts or (30, 3000, 1e5, 1e6))):
        data, cases = rows(count), everything[:: 1 if count < 10**5 else 17]
        plain = timed(lambda: seconds(("huber", "legendre", "none", False), count, data))[0]  # noqa: B023
        times = {case: seconds(case, count, data) for case in cases}
        median = np.median(list(times.values()))
        print(f"{count:,} rows: plain Huber {shown(plain)}; the median of {len(cases)} fits {shown(median)}")
        for case in sorted(times, key=times.get, reverse=True)[:12]:
            print(f"  {times[case] / plain:6.1f}× {shown(times[case]):>8}  {case}", flush=True)
        if growth := {
            case: times[case] / before[case, count // 10] for case in times if (case, count // 10) in before
        }:
            steep = sum(ratio > 12 for ratio in growth.values())
            print(f"  ten times the rows: median {np.median(list(growth.values())):.1f}×, {steep} over 12×")
            print("  steepest:", {case: round(growth[case]) for case in sorted(growth, key=growth.get)[-3:]})
        before |= {(case, count): value for case, value in times.items()}


def _uses(count, folder):
    x, y, _ = rows(count)
    spec = rc.ProblemSpec(x, y, model="legendre:8", loss="huber")
    rising = spec.replace(constraints="increasing")
    table, saved, fit = folder / "rows.csv", folder / "fit.json", rc.solve(spec)
    np.savetxt(table, np.c_[x, y], delimiter=",", header="x,y", comments="", fmt="%.9g")

    def plot():
        fit.plot()
        plt.savefig(folder / "fit.png")
        plt.close("all")

    def run(*options):
        with contextlib.redirect_stdout(io.StringIO()):
            assert command_line(["fit", str(table), *options]) == 0

    return {
        "solve": lambda: rc.solve(spec),
        "solve, summary": lambda: rc.solve(spec).summary(),
        "solve, increasing, band": lambda: rc.solve(rising).band(x[:200]),
        "solve, bootstrap": lambda: rc.solve(spec.replace(covariance="bootstrap")).stderr,
        "predict": lambda: fit.predict(x),
        "band": lambda: fit.band(x),
        "plot": plot,
        "save": lambda: fit.save(saved),
        "load": lambda: rc.load(saved),
        "automatic degree": lambda: rc.solve(spec.replace(model="legendre:auto")),
        "automatic degree, increasing": lambda: rc.solve(rising.replace(model="legendre:auto")),
        "automatic strength": lambda: rc.solve(spec.replace(model="bspline:20", penalties="roughness:auto")),
        "select among three": lambda: rc.select([spec.replace(model=f"legendre:{d}") for d in (2, 5, 8)]),
        "estimator": lambda: RobustRegressor(model="legendre:8", loss="huber").fit(x[:, None], y),
        "command line, the same fit": lambda: run("--model", "legendre:8", "--loss", "huber"),
        "command line, defaults": run,
    }  # fmt: skip


def uses():
    counts, times = (30, 3000, 10**5, 10**6), {}
    with tempfile.TemporaryDirectory() as folder:
        for count in counts:
            for name, call in _uses(count, Path(folder)).items():
                times.setdefault(name, []).append(shown(timed(call, 0.5)[0]))
    print("| use |", " | ".join(f"{count:,} rows" for count in counts), "|\n" + "| --- " * 5 + "|")
    for name, cells in times.items():
        print(f"| {name} |", " | ".join(cells), "|")
    for command in (["-m", "robustcvx", "--help"], ["-c", "import robustcvx; robustcvx.solve"]):
        run = timed(lambda: subprocess.run([sys.executable, *command], check=True, capture_output=True))  # noqa: B023
        print("python", *command, shown(run[0]))


if __name__ == "__main__":
    plt.switch_backend("agg")
    if sys.argv[1:2] != ["uses"]:
        fits(*sys.argv[2:])
    if sys.argv[1:2] != ["fits"]:
        uses()
