"""``robustcvx demo``: two experiments in which the true curve is known."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import robustcvx as rc
from robustcvx.arrays import Array
from robustcvx.cli import experiments, pictures
from robustcvx.cli.paths import check_outputs
from robustcvx.files import write_whole

_VIEW = 4  #: how far up and down the Legendre pictures reach
_COLOURS = ("crimson", "C0", "C1", "C2", "C4")  #: the first is for least squares


def run(options: argparse.Namespace) -> int:
    folder = Path(options.out)
    folder.mkdir(parents=True, exist_ok=True)
    parts = {folder / "legendre.png": _legendre, folder / "oscillator.png": _oscillator}
    for path in parts:
        check_outputs({"The picture": str(path)}, [])
    for path, experiment in parts.items():
        picture = experiment()
        with write_whole(path) as temporary:
            pictures.save(picture, temporary)
        print(f"\nSaved {path}\n")
    print("A distance is the root mean square of the fitted curve less the true one.")
    return 0


def _legendre() -> Any:
    print("A. Least squares against L1: a Legendre series of degree 20 through 1,000 points\n")
    print(f"{'case':<18}{'loss':<9}{'objective':>14}{'distance':>11}")
    picture = pictures.figure(12, 8)
    for spikes, ax in zip(experiments.SPIKES, picture.subplots(2, 2).flat, strict=True):
        x, y = experiments.wavy_data(spikes)
        fits = {loss: rc.solve(rc.ProblemSpec(x, y, model="legendre:20", loss=loss)) for loss in ("l2", "l1")}
        case = "no noise" if spikes is None else f"noise, {spikes} spikes"
        for loss, distance in _compare(fits, x, experiments.wavy_curve(x), ax).items():
            print(f"{case:<18}{loss:<9}{fits[loss].objective:>14.9g}{distance:>11.4f}")
        beyond = int(np.sum(np.abs(y) > _VIEW))
        ax.set(
            title=case + f" ({beyond} points off the scale)" * bool(beyond), xlabel="x", ylim=(-_VIEW, _VIEW)
        )
    print("\nThe objective is half the sum of squared residuals for l2, and the sum of their sizes for l1.")
    return picture


def _oscillator() -> Any:
    print("B. A damped oscillator, A*exp(-sigma*t)*sin(omega*t), through 30 points with 4 spikes\n")
    t, y = experiments.oscillator_data()
    model = rc.Nonlinear(experiments.oscillator, start=[1, 1, 1])
    losses = ["l2", *(f"{name}:0.1" for name in ("soft_l1", "huber", "cauchy", "arctan"))]
    fits = {loss: rc.solve(rc.ProblemSpec(t, y, model=model, loss=loss)) for loss in losses}
    picture, grid = pictures.figure(9, 5.5), np.linspace(t[0], t[-1], 600)
    ax, truth = picture.subplots(), experiments.OSCILLATOR_TRUTH
    distances = _compare(fits, grid, experiments.oscillator(grid, *truth), ax)
    ax.set(title="A damped oscillator under five losses", xlabel="t")
    print(f"{'loss':<13}{'objective':>12}{'distance':>11}{'A':>10}{'sigma':>10}{'omega':>10}")
    for loss, fit in fits.items():
        print(f"{loss:<13}{fit.objective:>12.7f}{distances[loss]:>11.4f}", *(f"{c:>9.4f}" for c in fit.coef))
    print(f"{'true curve':<36}", *(f"{value:>9.4f}" for value in truth))
    return picture


def _compare(fits: Mapping[str, rc.Fit], x: Array, truth: Array, ax: Any) -> dict[str, float]:
    """Draw the fits with the true curve, and return their distances from it."""
    spec = next(iter(fits.values())).spec
    ax.plot(spec.x, spec.y, ".", color="0.6", markersize=3 if len(spec.y) > 100 else 9, label="data")
    for (loss, fit), colour in zip(fits.items(), _COLOURS, strict=False):
        ax.plot(x, fit.predict(x), color=colour, linewidth=1.8, label=loss)
    ax.plot(x, truth, "k--", linewidth=1.2, label="true curve", zorder=4)
    ax.legend(loc="upper right", fontsize="small")
    return {loss: float(np.sqrt(np.mean((fit.predict(x) - truth) ** 2))) for loss, fit in fits.items()}
