"""Pictures of fits and of losses."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from robustcvx import shortform
from robustcvx.arrays import Array
from robustcvx.data.columns import to_dates
from robustcvx.data.rows import spread_indices
from robustcvx.errors import RobustCvxError, SpecError, brief, require
from robustcvx.result import Fit
from robustcvx.running import running
from robustcvx.stated import show
from robustcvx.storage.rows import rows_in_memory
from robustcvx.summary import printable
from robustcvx.terms.losses import Loss
from robustcvx.terms.scaled import ScaledLoss

_MOST_POINTS = 20_000  #: more are thinned evenly
_REACH = 1.5  #: how many spans beyond the bulk of the values an axis stretches to show a far one
_GREY, _RED = "0.55", "#d62728"
_COLOURS = ("C0", "C1", "C2", "C4", "C9", "C5", "C6", "C8")  # red is for outliers
_RESIDUALS = "robustcvx residuals"

Limits = tuple[float, float]


class _Points(NamedTuple):
    x: Array  #: the fitted values, if the data's x has several columns
    y: Array
    residuals: Array
    is_outlier: Array


def plot_fit(fit: Fit, ax: Any = None) -> Any:
    """Draw one fit, with its residuals beneath. `Fit.plot` calls this."""
    ax, points = _axes(ax, (7, 5)), _points(fit)
    below, is_date = _beneath(ax), _has_dates(fit)
    across, up = _frame([points], [fit])
    _scatter(ax, points.x, points.y, points.is_outlier, (across, up), is_date, _GREY, "data")
    if _is_curve(fit):
        grid = _grid(fit, across)
        ax.plot(_shown(grid, is_date), fit.predict(grid), color="C0", linewidth=1.8, label="fit", zorder=3)
        with contextlib.suppress(RobustCvxError):  # where no interval is valid
            band = fit.band(grid)
            ax.fill_between(_shown(grid, is_date), *band, color="C0", alpha=0.25, lw=0, label="95% band")
    else:
        ax.plot(across, across, color="C0", linewidth=1.8, label="observed = fitted", zorder=3)
    spread = _limits(points.residuals, np.r_[0.0, _trimmed(points.residuals[~points.is_outlier])])
    _scatter(below, points.x, points.residuals, points.is_outlier, (across, spread), is_date, _GREY, None)
    below.axhline(0, color="C0", linewidth=1)
    below.set_ylabel("residual")
    _finish(ax, below, fit)
    return ax


def plot(fits: Fit | Iterable[Fit] | Mapping[Any, Fit], ax: Any = None) -> Any:
    """Draw several fits on one picture, each with its data.

    Parameters
    ----------
    fits : list of Fit, or mapping of labels to them
        A list is labelled by what differs: the loss, the model or the constraints.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import robustcvx as rc
    >>> spec = rc.ProblemSpec(range(7), [1, 3, 5, 70, 9, 11, 13], model="polynomial:1", loss="l1")
    >>> ax = rc.plot(rc.solve([spec, spec.replace(loss="l2")]))
    >>> [line.get_label() for line in ax.lines if line.get_linestyle() == "-"]
    ['L1()', 'L2()']
    """
    listed = list(
        fits.values() if isinstance(fits, Mapping) else fits if isinstance(fits, Iterable) else [fits]
    )
    if not listed or not all(isinstance(fit, Fit) for fit in listed):
        raise SpecError("plot needs a list of fits, or a mapping of labels to fits.")
    if len({(_is_curve(fit), _has_dates(fit)) for fit in listed}) > 1:
        raise SpecError("Fits on one picture need the same kind of x: numbers, dates, or several columns.")
    labels = list(fits) if isinstance(fits, Mapping) else _labels(listed)
    ax, is_date, clouds = _axes(ax, (7, 4.2)), _has_dates(listed[0]), [_points(fit) for fit in listed]
    is_shared = all(
        np.array_equal(own.x, clouds[0].x) and np.array_equal(own.y, clouds[0].y) for own in clouds[1:]
    )
    closest = min(clouds, key=lambda own: float(np.median(np.abs(own.residuals))))
    frame = _frame([closest] if is_shared else clouds, listed)
    for at, (fit, points, label) in enumerate(zip(listed, clouds, labels, strict=True)):
        colour, text = _COLOURS[at % len(_COLOURS)], _plain(label)
        is_grey = is_shared and _is_curve(fit)
        if not (is_grey and at):
            unmarked, name = np.zeros(len(points.y), bool), None if _is_curve(fit) else text
            _scatter(ax, points.x, points.y, unmarked, frame, is_date, _GREY if is_grey else colour, name)
        if _is_curve(fit):
            grid = _grid(fit, frame[0])
            ax.plot(_shown(grid, is_date), fit.predict(grid), color=colour, lw=1.8, label=text, zorder=3)
    if not _is_curve(listed[0]):
        ax.plot(frame[0], frame[0], color=_GREY, linewidth=1)
    _finish(ax, ax, listed[0])
    return ax


def plot_losses(losses: Any = None, ax: Any = None) -> Any:
    """Draw losses side by side, against the residual. An automatic ``f_scale`` is drawn as 1.

    Parameters
    ----------
    losses : list of losses or short forms, or mapping of labels to them, optional
        By default L2, L1, Huber, soft L1, Cauchy, arctan and Tukey.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import robustcvx as rc
    >>> len(rc.plot_losses(["l2", "huber", rc.Cauchy(f_scale=0.5)]).lines)
    3
    """
    losses = ["l2", "l1", "huber", "soft_l1", "cauchy", "arctan", "tukey"] if losses is None else losses
    given = losses.values() if isinstance(losses, Mapping) else losses
    given = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    listed = [shortform.parse("loss", loss) if isinstance(loss, str) else loss for loss in given]
    if not listed or not all(isinstance(loss, Loss) for loss in listed):
        raise SpecError(f"plot_losses needs losses or their short forms, not {brief(losses)}.")
    labels = list(losses) if isinstance(losses, Mapping) else listed
    scaled = [loss.at(1.0) if isinstance(loss, ScaledLoss) and loss.needs_scale else loss for loss in listed]
    unit = max((loss.reach for loss in scaled if np.isfinite(loss.reach)), default=1.0)
    ax, r = _axes(ax, (7, 4.2)), np.linspace(-4 * unit, 4 * unit, 801)
    with running():
        curves = [loss.value(r) for loss in scaled]
    for label, values in zip(labels, curves, strict=True):
        ax.plot(r, values, linewidth=1.8, label=_plain(label))
    ax.set(xlabel="residual", ylabel="loss", xlim=(r[0], r[-1]))
    ax.legend(fontsize="small")
    return ax


def _axes(ax: Any, size: tuple[float, float]) -> Any:
    if ax is None:
        return require("matplotlib.pyplot", "plot").subplots(figsize=size, layout="constrained")[1]
    if not isinstance(ax, require("matplotlib.axes", "plot").Axes):
        raise SpecError(f"ax must be one matplotlib Axes, not {brief(ax)}.")
    return ax


def _beneath(ax: Any) -> Any:
    """The Axes for residuals, which take the lowest quarter of the place of ``ax``."""
    for other in ax.get_shared_x_axes().get_siblings(ax):
        if other.get_label() == f"{_RESIDUALS} {id(ax)}":
            return other
    shared = {"sharex": ax, "label": f"{_RESIDUALS} {id(ax)}"}
    ax.tick_params(labelbottom=False)
    if (place := ax.get_subplotspec()) is None:
        left, bottom, width, height = ax.get_position().bounds
        ax.set_position((left, bottom + 0.28 * height, width, 0.72 * height))
        return ax.figure.add_axes((left, bottom, width, 0.24 * height), **shared)
    upper, lower = place.subgridspec(2, 1, height_ratios=(3, 1), hspace=0.05)
    ax.set_subplotspec(upper)
    return ax.figure.add_subplot(lower, **shared)


def _is_curve(fit: Fit) -> bool:
    return bool(fit.spec.data.x.values.shape[1:] <= (1,))


def _has_dates(fit: Fit) -> bool:
    return fit.spec.data.x.dates == (True,)


def _shown(x: Array, is_date: bool) -> Array:
    return to_dates(x) if is_date else x


def _plain(text: object) -> str:
    """Text that matplotlib shows as it is: ``$`` would start mathematics, and ``_`` hide a legend's entry."""
    shown = printable(text).replace("$", r"\$")
    return f" {shown}" if shown.startswith("_") else shown


def _labels(fits: list[Fit]) -> list[str]:
    fields = [[repr(getattr(fit.spec, name)) for fit in fits] for name in ("model", "loss")]
    fields.append([", ".join(map(show, fit.spec.constraints + fit.spec.penalties)) or "free" for fit in fits])
    differing = [texts for texts in fields if len(set(texts)) > 1] or [[f"fit {n}" for n in range(len(fits))]]
    return [", ".join(parts) for parts in zip(*differing, strict=True)]


def _points(fit: Fit) -> _Points:
    with running():
        rows, is_outlier = rows_in_memory(fit)
        fitted = fit.predict(rows.x) if fit.spec.data.rows.is_lazy else np.asarray(fit.fitted)
        used = np.isfinite(fitted) & (True if rows.weights is None else rows.weights > 0)
        x = rows.x.ravel() if _is_curve(fit) else fitted
        return _Points(x[used], rows.y[used], (rows.y - fitted)[used], is_outlier[used])


def _grid(fit: Fit, across: Limits) -> Array:
    (low,), (high,) = fit.spec.data.rows.range
    return np.linspace(max(low, across[0]), min(high, across[1]), 1500)


def _trimmed(values: Array) -> Array:
    """Without the least and the greatest, either of which may be wild even if no fit calls it so."""
    return values if len(values) < 5 else np.partition(values, (0, len(values) - 1))[1:-1]


def _frame(clouds: list[_Points], fits: list[Fit]) -> tuple[Limits, Limits]:
    x, y, residuals, is_outlier = (np.concatenate(parts) for parts in zip(*clouds, strict=True))
    is_plain = ~is_outlier if not is_outlier.all() else is_outlier
    bulk = _trimmed(y[is_plain])
    followed = y[is_plain & (np.abs(residuals) <= np.ptp(bulk))]  # a peak that the curve climbs is not wild
    across = _limits(x, x[is_plain])
    curves = [fit.predict(_grid(fit, across)) for fit in fits if _is_curve(fit)]
    return across, _limits(np.concatenate([y, *curves]), np.r_[bulk, followed])


def _limits(values: Array, bulk: Array) -> Limits:
    """An axis that holds the bulk, and those of the other values that would not flatten it."""
    low, high = float(bulk.min()), float(bulk.max())
    span = high - low or abs(high) or 1.0
    near = values[(values >= low - _REACH * span) & (values <= high + _REACH * span)]
    low, high = float(near.min(initial=low)), float(near.max(initial=high))
    margin = max(0.05 * (high - low or span), 1e-12 * abs(high))
    return low - margin, high + margin


def _within(values: Array, limits: Limits) -> Array:
    inset = 0.03 * (limits[1] - limits[0])  # less than the margin, so only what is off the scale moves
    return np.clip(values, limits[0] + inset, limits[1] - inset)


def _scatter(
    ax: Any,
    x: Array,
    y: Array,
    is_outlier: Array,
    frame: tuple[Limits, Limits],
    is_date: bool,
    colour: str,
    label: str | None,
) -> None:
    """Draw the rows and fix the axes. Those off the scale become arrowheads at the edge."""
    (left, right), (bottom, top) = frame
    size = float(np.clip(18 / len(x) ** 0.3, 1, 4.5))
    edges = {"^": y > top, "v": y < bottom, ">": x > right, "<": x < left}
    is_inside = ~np.any(list(edges.values()), axis=0)

    def draw(chosen: Array, marker: str, **style: Any) -> None:
        rows = np.flatnonzero(chosen)
        if len(rows):
            rows = rows[spread_indices(len(rows), max(200, len(rows) * _MOST_POINTS // len(x)))]
            at = _shown(_within(x[rows], frame[0]), is_date), _within(y[rows], frame[1])
            ax.plot(*at, linestyle="none", marker=marker, rasterized=len(x) > 5000, zorder=0.9, **style)

    draw(is_inside & ~is_outlier, "o", color=colour, markersize=size, markeredgewidth=0, label=label)
    named = f"outliers ({is_outlier.sum():,})" if is_outlier.any() else None
    draw(is_inside & is_outlier, "x", color=_RED, markersize=size + 1.5, label=named)
    named = f"off the scale ({(~is_inside).sum():,})" if label == "data" else None
    for marker, is_beyond in edges.items():
        for chosen, shade in ((is_beyond & is_outlier, _RED), (is_beyond & ~is_outlier, colour)):
            draw(chosen, marker, color=shade, markersize=size + 2, label=named)
            named = None if chosen.any() else named
    ax.set(xlim=_shown(np.array(frame[0]), is_date), ylim=frame[1])


def _finish(ax: Any, lowest: Any, fit: Fit) -> None:
    data = fit.spec.data
    x_name, y_name = (data.x.names or ("x",))[0], (data.y.names or ("y",))[0]
    lowest.set_xlabel(_plain(x_name if _is_curve(fit) else f"fitted {y_name}"), usetex=False)
    ax.set_ylabel(_plain(y_name), usetex=False)
    if _has_dates(fit):
        dates = require("matplotlib.dates", "plot")
        lowest.xaxis.set_major_formatter(dates.ConciseDateFormatter(lowest.xaxis.get_major_locator()))
    if lowest is not ax:
        ax.xaxis.get_offset_text().set_visible(False)
    ax.legend(loc="best", fontsize="small", framealpha=0.85)  # named, or matplotlib warns of many points
