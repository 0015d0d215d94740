import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import robustcvx as rc

X = np.arange(12)
Y = 3 + 2 * X + np.array([0, 1, -1, 0, 2, 0, -2, 1, 90, 0, -1, 1])
DAYS = pd.date_range("2024-03-25", periods=12, tz="UTC")  # Europe changes its clocks on the 31st


def fit(x, y, model="linear", **fields):
    return rc.solve(rc.ProblemSpec(x, y, model=model, loss="huber", **fields))


@pytest.mark.parametrize("library", [pd, pl])
def test_columns_name_the_parameters_and_are_found_by_name(library):
    frame = library.DataFrame({"dose": X, "age": X**2 % 7, "response": Y})
    found = fit(frame[["dose", "age"]], frame["response"])
    assert list(found.params) == ["intercept", "dose", "age"]
    assert_allclose(found.coef, fit(np.c_[X, X**2 % 7], Y).coef)
    assert_allclose(found.predict(frame[["response", "age", "dose"]]), found.fitted)
    with pytest.raises(rc.SpecError, match="lacks the column 'age'"):
        found.predict(frame[["dose", "response"]])
    assert list(fit(frame["dose"], frame[["response"]]).params) == ["intercept", "dose"]


@pytest.mark.parametrize("library", [pd, pl])
def test_a_fit_on_one_column_finds_it_in_a_wider_frame(library):
    frame = library.DataFrame({"response": Y, "dose": X})
    for x in (frame["dose"], frame[["dose"]]):
        found = fit(x, Y)
        assert_allclose(found.predict(frame), found.fitted)


def test_a_row_of_a_frame_is_matched_by_name():
    frame = pd.DataFrame({"dose": X, "age": X**2 % 7})
    found = fit(frame, Y)
    assert found.predict(frame[["age", "dose"]].iloc[3]) == pytest.approx(found.fitted[3])


def test_rows_keep_the_index():
    frame = pd.DataFrame({"x": X, "y": Y}, index=list("lkjihgfedcba"))
    found = fit(frame.x, frame.y)
    for rows in (found.fitted, found.residuals, found.robust_weights, found.outliers):
        assert rows.index.equals(frame.index)
    assert frame[found.outliers].index.tolist() == ["d"]


@pytest.mark.parametrize("field", ["y", "sigma", "weights"])
def test_indexes_that_differ_are_refused(field):
    fields = {"y": Y, field: pd.Series(Y)[::-1]}
    with pytest.raises(rc.SpecError, match=f"index of {field} differs"):
        fit(pd.Series(X), **fields)


GAP = [None if at == 4 else int(value) for at, value in enumerate(Y)]


@pytest.mark.parametrize(
    "y",
    [
        *(pd.Series(GAP, dtype=kind) for kind in ("Int64", "UInt8", "Float32", "object", "category")),
        *(pl.Series(GAP).cast(kind) for kind in (pl.Int64, pl.Float32, pl.Decimal(10, 2))),
        pd.array(GAP, dtype="Int64"),
        pd.DataFrame({"y": GAP}, dtype="Int64"),
    ],
    ids=lambda y: str(getattr(y, "dtype", "frame")),
)
def test_nullable_types(y):
    with pytest.raises(rc.SpecError, match="row 4"):
        fit(X, y)
    found = fit(X, y, nan_policy="omit")
    assert_allclose(found.coef, fit(np.delete(X, 4), np.delete(Y, 4)).coef)
    assert np.flatnonzero(np.isnan(np.asarray(found.fitted))).tolist() == [4]


@pytest.mark.parametrize("make", [lambda flags: pd.Series(flags, dtype="boolean"), pl.Series])
def test_nullable_booleans(make):
    flags = make([None, *(bool(at % 2) for at in X[1:])])
    assert_allclose(fit(flags, Y, nan_policy="omit").coef, fit(X[1:] % 2, Y[1:]).coef)


def test_masked_rows_are_left_out_whatever_they_hide():
    x = np.ma.masked_invalid(np.where(X == 2, np.inf, X))
    found = fit(x, np.ma.masked_greater(Y, 100))
    assert_allclose(found.coef, fit(np.delete(X, [2, 8]), np.delete(Y, [2, 8])).coef)
    assert np.flatnonzero(np.isnan(found.residuals)).tolist() == [2, 8]


NAIVE = DAYS.tz_localize(None)
SPELLINGS = {
    **{f"pandas {unit}": pd.Series(NAIVE.as_unit(unit)) for unit in ("s", "ms", "us", "ns")},
    **{f"numpy {unit}": NAIVE.to_numpy().astype(f"datetime64[{unit}]") for unit in ("D", "h", "ns")},
    **{f"polars {u}": pl.Series(NAIVE.to_numpy()).dt.cast_time_unit(u) for u in ("ms", "us", "ns")},
    "index with a zone": DAYS.tz_convert("Europe/Paris"),
    "series with a zone": pd.Series(DAYS.tz_convert("Asia/Kolkata")),
    "frame with a zone": pd.DataFrame({"when": DAYS.tz_convert("Europe/Paris")}),
    "polars with a zone": pl.Series(list(DAYS.to_pydatetime())).dt.convert_time_zone("Europe/Paris"),
    "polars dates": pl.Series(list(NAIVE.date)),
    "dates": list(NAIVE.date),
    "datetimes with a zone": list(DAYS.tz_convert("Europe/Paris").to_pydatetime()),
    "timestamps": list(DAYS.tz_convert("Europe/Paris")),
    "periods": NAIVE.to_period("D"),
    "series of periods": pd.Series(NAIVE.to_period("D")),
    "categories with a zone": pd.Series(DAYS.tz_convert("Europe/Paris")).astype("category"),
}


@pytest.mark.parametrize("x", SPELLINGS.values(), ids=SPELLINGS)
def test_dates_in_any_zone_and_resolution_are_the_same_days(x):
    found, expected = fit(x, Y), fit(X, Y)
    assert found.coef[1] == pytest.approx(expected.coef[1])
    assert_allclose(found.predict(x), expected.fitted)
    noon = datetime.datetime(2024, 3, 26, 14, tzinfo=datetime.timezone(datetime.timedelta(hours=2)))
    assert found.predict(noon) == pytest.approx(expected.predict(1.5))


@pytest.mark.parametrize("kind", ["timestamp[us, tz=Europe/Paris][pyarrow]", "date32[pyarrow]"])
def test_arrow_types(kind):
    pytest.importorskip("pyarrow")
    x = pd.Series(DAYS if "tz" in kind else NAIVE.date).astype(kind)
    found = fit(x, pd.Series(GAP, dtype="int64[pyarrow]"), nan_policy="omit")
    assert_allclose(found.predict(DAYS), fit(np.delete(X, 4), np.delete(Y, 4)).predict(X))


@pytest.mark.parametrize("unit", ["Y", "M", "W"])
def test_coarse_dates(unit):
    x = X.astype(f"datetime64[{unit}]")
    assert_allclose(fit(x, Y).coef, fit(x.astype("datetime64[D]").astype(int), Y).coef)


def test_dates_too_close_for_a_float_to_tell_apart_are_refused():
    with pytest.raises(rc.SpecError, match="elapsed"):
        fit(pd.Timestamp("2024-01-01") + pd.to_timedelta(X * 100, "ns"), Y)


def test_missing_dates_durations_and_dates_beside_numbers():
    x = pd.Series(DAYS).mask(X == 4)
    assert fit(x, Y, nan_policy="omit").coef[1] == pytest.approx(
        fit(np.delete(X, 4), np.delete(Y, 4)).coef[1]
    )
    assert_allclose(fit(DAYS - DAYS[0], Y).coef, fit(X, Y).coef)
    both = fit(pd.DataFrame({"when": DAYS, "age": X**2 % 7}), Y)
    assert_allclose(both.coef[1:], fit(np.c_[X, X**2 % 7], Y).coef[1:])


@pytest.mark.parametrize("library", [pd, pl])
def test_text_is_refused_by_column_and_row(library):
    with pytest.raises(rc.SpecError, match=r"x\['site'\] has 'a' in row 0"):
        fit(library.DataFrame({"dose": X, "site": list("abcdefghijkl")}), Y)


def test_a_lazy_polars_frame_is_refused():
    with pytest.raises(rc.SpecError, match="collect"):
        fit(pl.LazyFrame({"dose": X}), Y)


def test_changing_a_frame_later_changes_no_fit():
    frame = pd.DataFrame({"x": X, "y": Y}, dtype=float)
    spec = rc.ProblemSpec(frame[["x"]], frame.y, model="linear", loss="huber")
    frame.iloc[:, :] = 0.0
    assert_allclose(rc.solve(spec).coef, fit(X, Y).coef)


def test_a_dated_fit_predicts_at_iso_text():
    days = np.arange("2024-01-01", "2024-01-21", dtype="datetime64[D]")
    found = rc.solve(rc.ProblemSpec(days, 2.0 * np.arange(20), model="legendre:1", loss="l2"))
    assert found.predict("2024-01-03") == pytest.approx(4)
    assert found.predict(["2024-01-03", "2024-01-04T12:00"]) == pytest.approx([4, 7])
