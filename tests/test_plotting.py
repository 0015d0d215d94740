import io
import sys

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.dates import num2date
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import robustcvx as rc

X = np.linspace(0, 6, 80)
Y = np.sin(X) + np.random.default_rng(0).uniform(-0.2, 0.2, 80) + 2 * (np.arange(80) == 30)


@pytest.fixture
def ax():
    return Figure(figsize=(4, 3), dpi=50).subplots()


def fit(x=X, y=Y, **fields):
    return rc.solve({"x": x, "y": y, "model": "legendre:5", "loss": "huber", **fields})


def drawn(ax):
    """The lines by label, once the picture has been rendered."""
    ax.figure.savefig(io.BytesIO(), format="png")
    return {line.get_label(): line for line in ax.lines}


def test_data_curve_band_outliers_and_residuals():
    found = fit()
    ax = found.plot()
    plt.close(ax.figure)
    lines, below = drawn(ax), ax.figure.axes[1]
    assert len(lines["data"].get_xdata()) == 79
    assert_allclose(lines["outliers (1)"].get_xydata(), [[X[30], Y[30]]])
    assert_allclose(lines["fit"].get_ydata(), found.predict(lines["fit"].get_xdata()))
    assert [band.get_label() for band in ax.collections] == ["95% band"]
    assert_allclose(below.lines[0].get_ydata(), np.delete(found.residuals, 30))
    assert below.get_position().y1 < ax.get_position().y0


@pytest.mark.parametrize("make", [lambda fig: fig.subplots(), lambda fig: fig.add_axes((0.1, 0.1, 0.8, 0.8))])
def test_a_given_axes_is_split_once(make):
    ax = make(Figure())
    assert fit().plot(ax) is ax
    fit(loss="l1").plot(ax)
    assert len(ax.figure.axes) == 2


@pytest.mark.parametrize("loss", ["huber", "l2", "linf"])
def test_a_wild_y_is_marked_at_the_edge(ax, loss):
    fit(y=np.where(X[9] == X, 1e12, Y), loss=loss, model="legendre:1").plot(ax)
    assert np.ptp(ax.get_ylim()) < 10
    assert_allclose(drawn(ax)["off the scale (1)"].get_xydata(), [[X[9], ax.get_ylim()[1]]], rtol=0.06)


def test_a_wild_x_is_marked_at_the_edge(ax):
    fit(np.where(X[9] == X, 1e6, X), Y + 3 * X, model="linear", loss="mm").plot(ax)
    assert np.ptp(ax.get_xlim()) < 10
    assert drawn(ax)["off the scale (1)"].get_marker() == ">"


def test_no_band_where_none_is_valid(ax):
    assert not fit(loss="linf").plot(ax).collections


def test_an_exact_constant_fit(ax):
    low, high = fit(y=np.full(80, 5.0)).plot(ax).get_ylim()
    assert low < 5 < high
    assert len(drawn(ax)["data"].get_xdata()) == 80


def test_rows_that_were_left_out_are_not_drawn(ax):
    fit(y=np.where(X[0] == X, np.nan, Y), weights=X[30] != X, nan_policy="omit").plot(ax)
    assert len(drawn(ax)["data"].get_xdata()) == 78


def test_dates_are_on_the_axis(ax):
    fit(pd.date_range("2024-02-01", periods=80, tz="Asia/Tokyo")).plot(ax)
    drawn(ax)
    assert [num2date(end).year for end in ax.get_xlim()] == [2024, 2024]
    assert "Mar" in [label.get_text() for label in ax.figure.axes[1].get_xticklabels()]


def test_several_columns_give_observed_against_fitted(ax):
    found = fit(np.c_[X, np.sin(X)], pd.Series(Y, name="yield"), model="linear")
    assert_allclose(drawn(found.plot(ax))["data"].get_xdata(), found.fitted[~found.outliers])
    assert ax.figure.axes[1].get_xlabel() == "fitted yield"


@pytest.mark.parametrize("series", [pd.Series, pl.Series])
def test_names_are_labels_and_never_markup(ax, series):
    found = fit(series(X).rename("time"), series(Y).rename(r"$\oops{$"))
    drawn(found.plot(ax))  # as mathematics, this name would raise
    assert (ax.figure.axes[1].get_xlabel(), ax.get_ylabel()) == ("time", r"\$\oops{\$")
    drawn(other := rc.plot({"_a": found, r"$\oops{$": found}, Figure().subplots()))
    assert len(other.get_legend().get_texts()) == 2


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_many_rows_are_thinned(ax, wrap):
    x = np.linspace(0, 1, 300_000)
    y = x + np.random.default_rng(0).normal(0, 0.1, len(x))
    x_drawn = drawn(fit(wrap(x), wrap(y), model="linear", loss="l2").plot(ax))["data"].get_xdata()
    assert 10_000 < len(x_drawn) <= 20_000
    assert np.ptp(x_drawn) > 0.99


def test_several_fits_share_their_data_and_are_labelled_by_what_differs(ax):
    fits = [fit(loss="l1"), fit(loss="l2")]
    lines = drawn(rc.plot(fits, ax))
    assert len(lines) == 3
    assert_allclose(lines["L2()"].get_ydata(), fits[1].predict(lines["L2()"].get_xdata()))


def test_fits_of_other_data_each_show_theirs(ax):
    assert len(drawn(rc.plot({"low": fit(), "high": fit(y=Y + 50)}, ax))) == 4
    assert ax.get_ylim()[0] < 0 < 50 < ax.get_ylim()[1]


def test_losses(ax):
    r, values = drawn(rc.plot_losses(["l1", rc.Cauchy(2.0), "huber"], ax))["Cauchy(f_scale=2)"].get_data()
    assert_allclose(values, 2 * np.log1p(r**2 / 4))
    assert len(rc.plot_losses(ax=Figure().subplots()).lines) == 7


@pytest.mark.parametrize(
    "call",
    [lambda: rc.plot([]), lambda: rc.plot(3), lambda: rc.plot_losses([3]), lambda: fit().plot("left")],
)
def test_wrong_arguments(call):
    with pytest.raises(rc.SpecError):
        call()


def test_without_matplotlib_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(rc.RobustCvxError, match=r"\[plot\]"):
        fit().plot()
