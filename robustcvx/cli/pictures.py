"""Pictures, drawn straight to files: no window opens, and no display is needed."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from robustcvx.plotting import plot
from robustcvx.result import Fit


def figure(width: float, height: float) -> Figure:
    return Figure((width, height), dpi=130, layout="constrained")


def save(picture: Figure, path: Path) -> None:
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a glyph that the font lacks
        picture.savefig(path)


def save_fits(fits: Fit | Mapping[str, Fit], path: Path) -> None:
    picture = figure(8, 5.5)
    if isinstance(fits, Fit):
        fits.plot(picture.subplots())
    else:
        plot(fits, picture.subplots())
    save(picture, path)
