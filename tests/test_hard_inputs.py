"""Kinds of input on which other fitting tools go wrong. Trailing commas are with the command line's tests."""

import numpy as np
import pytest

import robustcvx as rc
from tests.support import LOSSES, ROBUST_LOSSES, SOLVERS, close, fit, line

AUTOMATIC = ROBUST_LOSSES[1:]


def shifted_line():
    x, y = line()
    y[:5] += 30
    return x, y


@pytest.mark.parametrize("solver", [*SOLVERS, "native"])
@pytest.mark.parametrize("unit", [1e-12, 1e-6, 1.0, 1e9, 1e12])
def test_units_of_y(unit, solver):
    x, y = shifted_line()
    close(fit(x, unit * y, solver=solver).coef / unit, [1.303709, 1.965963])
    if solver != "SCIPY":
        close(fit(x, unit * y, loss=rc.Huber(unit), solver=solver).coef / unit, [1.258439, 1.978565])


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
def test_idle_constraints(unit, solver):
    import cvxpy as cp

    x, y = shifted_line()
    for idle in (lambda f: [f.coef <= 1e15, f.coef >= -1e15], lambda f: cp.abs(f.coef) <= 1e15):
        close(fit(x, unit * y, constraints=idle, solver=solver).coef / unit, [1.303709, 1.965963])


@pytest.mark.parametrize("value", [1e3, 1e6, 1e12, 1e20, 9.97e36, 1.7e308])
def test_fill_values_leave_l1_alone(value):
    x, y = line()
    y[7] = value
    for options in ({}, {"presolve": False}, {"solver": "native"}, {"constraints": "increasing"}):
        close(fit(x, y, **options).coef, [1.096714, 1.991334])


@pytest.mark.parametrize(
    "model", ["polynomial:1", "bspline:2", rc.Nonlinear("a + b*x", {"a": 1, "b": 1})], ids=str
)
@pytest.mark.parametrize("loss", ROBUST_LOSSES)
def test_fill_values_leave_fits_and_errors_alone(loss, model):
    x, y = line()
    near, far = (fit(x, np.where(np.arange(60) == 7, value, y), model, loss) for value in (1e7, 9.97e36))
    close(far.coef, near.coef, 1e-5)
    close(far.stderr, near.stderr, 1e-4)
    assert far.outliers[7]


@pytest.mark.parametrize("model", ["polynomial:1", "linear"])
def test_offset_in_x(model):
    k = np.arange(50.0)
    y = 20 + 0.5 * k + np.random.default_rng(0).normal(0, 0.1, 50)
    y[[7, 30]] += 40
    close(fit(1.8e9 + 60 * k, y, model).coef[1], 0.502744 / 60)


@pytest.mark.parametrize("loss", LOSSES)
def test_column_shaped_y(loss):
    x = np.linspace(0, 1, 30)
    found = fit(x, (1 + 2 * x)[:, None], loss=loss)
    close(found.coef, [1, 2], 1e-10)
    assert found.residuals.shape == (30,)


@pytest.mark.parametrize("model", ["polynomial:1", rc.Nonlinear("a + b*x", {"a": 1, "b": 1})], ids=str)
@pytest.mark.parametrize("constraints", [(), rc.Bounded(-1e3, 1e3, at=[0, 20])], ids=["free", "bounded"])
@pytest.mark.parametrize("truth", [(3, 2), (3, 0), (0, 0)])
@pytest.mark.parametrize("loss", ROBUST_LOSSES)
def test_zero_scale(loss, truth, constraints, model):
    x = np.arange(21.0)
    y = truth[0] + truth[1] * x
    y[[4, 15]] += [500, -300]
    found = fit(x, y, model, loss, constraints=constraints)
    close(found.coef, truth, atol=1e-10)
    assert found.scale == 0
    assert np.flatnonzero(found.outliers).tolist() == [4, 15]
    assert not found.stderr.any()


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("level", [0.0, 7.0])
def test_constant_y(level, loss):
    found = fit(np.arange(21.0), np.full(21, level), loss=loss)
    close(found.coef, [level, 0], atol=1e-12)
    assert found.scale == 0
    assert not found.outliers.any()


@pytest.mark.parametrize("loss", AUTOMATIC)
def test_exact_fit_that_breaks_a_constraint_takes_its_scale_from_l1(loss):
    x = np.arange(21.0)
    found = fit(x, 3 + 2 * x, loss=loss, constraints=rc.Through(0, 5))
    assert found.f_scale > 0
    close(found.predict(0), 5, 1e-12)


@pytest.mark.parametrize("loss", ROBUST_LOSSES)
def test_counts_and_rounding(loss):
    rng = np.random.default_rng(0)
    x, counts = rng.uniform(0, 1, 500), rng.poisson(0.3, 500)
    for y in (counts, 0.1 * counts + 20, np.round(5.1 + rng.normal(0, 0.35, 500))):
        found = fit(x, y, loss=loss)
        assert 0.3 * np.std(y) < found.scale < 2 * np.std(y)
        assert found.outliers.mean() < 0.01


@pytest.mark.parametrize("loss", ROBUST_LOSSES)
def test_more_parameters_than_half_the_rows_is_plain_noise(loss):
    x = np.linspace(-1, 1, 20)
    assert fit(x, np.random.default_rng(0).normal(0, 1, 20), "legendre:12", loss).scale > 0.2


@pytest.mark.parametrize("model", ["polynomial:1", rc.Nonlinear("a + b*x", {"a": 1, "b": 1})], ids=str)
def test_leverage(model):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 100)
    y = 1 + 2 * x + rng.normal(0, 0.3, 100)
    x[:20], y[:20] = rng.normal(40, 1, 20), rng.normal(0, 1, 20)
    close(fit(x, y, model, "mm").coef, [0.96696, 2.00348], 1e-4)
    for loss in ("cauchy", "arctan"):
        close(fit(x, y, model, loss).coef, [0.96696, 2.00348], atol=0.3)
    close(fit(x, y, model, "mm", constraints=rc.Bounded(-9, at=[0, 40])).coef, [0.96696, 2.00348], 1e-4)


@pytest.mark.parametrize(("loss", "answer"), [("l1", 20), ("l2", 196 / 13)])
def test_weights(loss, answer):
    close(fit(range(5), [1, 2, 3, 10, 20], "legendre:0", loss, weights=[1, 1, 1, 1, 9]).coef, [answer], 1e-9)


@pytest.mark.parametrize("loss", LOSSES)
def test_dependent_columns(loss):
    x, y = line()
    dummy = (x > 5).astype(float)
    columns = np.c_[x, dummy, 1 - dummy]
    with pytest.raises(rc.SpecError, match="columns intercept, x2, x3 are linearly dependent"):
        fit(columns, y, "linear", loss)
    with pytest.raises(rc.SpecError, match="highest degree possible is 2"):
        fit(np.repeat([1, 2, 3], 20), y, "legendre:5", loss)
    assert abs(fit(columns, y, "linear", loss, penalties="ridge:0.01").coef[2:].sum()) < 1e-6


def test_no_single_optimum():
    first, second = (fit(range(4), [1, 2, 8, 9], "legendre:0") for _ in range(2))
    assert 2 <= first.coef[0] == second.coef[0] <= 8
    close(first.objective, 14, 1e-9)


@pytest.mark.parametrize("loss", ["l2", "l1", "huber", "cauchy:0.1", "mm"])
@pytest.mark.parametrize("returns", ["float64", "float32"])
def test_number_types(returns, loss):
    x = np.linspace(0, 4, 40).astype("float32")
    model = rc.Nonlinear(lambda x, a, k: (a * np.exp(-k * x)).astype(returns), [1, 1])
    close(fit(x, 5 * np.exp(-0.7 * x), model, loss).coef, [5, 0.7], 2e-6)


@pytest.mark.parametrize("starts", [None, 1])
@pytest.mark.parametrize("loss", LOSSES)
def test_awkward_starts(loss, starts):
    x = np.linspace(0, 5, 50)
    tiny = rc.Nonlinear("a*exp(-k*x)", {"a": 1e-12, "k": 1}, bounds=(0, np.inf), starts=starts)
    close(fit(x, 4e-12 * np.exp(-0.8 * x), tiny, loss).coef, [4e-12, 0.8])
    for start, bounds in (([1e-13, 1e-13], None), ([0, 0], (0, np.inf))):
        model = rc.Nonlinear(lambda x, a, b: a + b * x, start, bounds, starts=starts)
        close(fit(x, 30 + 50 * x, model, loss).coef, [30, 50])


@pytest.mark.parametrize("starts", [None, 1])
@pytest.mark.parametrize("loss", ["arctan:0.1", "tukey:0.5", "cauchy:0.1"])
def test_distant_start(loss, starts):
    x = np.linspace(0, 5, 50)
    y = 1000 + 200 * x + np.random.default_rng(0).normal(0, 0.1, 50)
    close(
        fit(x, y, rc.Nonlinear(lambda x, a, b: a + b * x, [1, 1], starts=starts), loss).coef,
        [1000, 200],
        3e-4,
    )


def test_mixed_parameter_sizes():
    x = np.linspace(1, 2, 30)
    y = 3 + 2 * x + np.random.default_rng(0).normal(0, 0.1, 30)
    close(
        fit(x, y, rc.Nonlinear("1e-8*a + 1e8*b*x", {"a": 1, "b": 1}), "l2").stderr,
        [7.83117e6, 5.120402e-10],
        1e-5,
    )
    twins = fit(x, y, rc.Nonlinear("c + (a + b)*x", {"a": 1, "b": 1, "c": 1}), "l2")
    assert "a and b cannot be told apart" in twins.summary()
    assert np.isinf(twins.stderr).tolist() == [True, True, False]
    assert np.isfinite(twins.derive(lambda p: p["a"] + p["b"]).stderr)
    assert np.isinf(twins.derive(lambda p: p["a"] - p["b"]).stderr)


def test_zero_error_bar():
    with pytest.raises(rc.SpecError, match="sigma has 0 in row 0"):
        fit(*line(), sigma=np.arange(60))


@pytest.mark.parametrize("loss", LOSSES)
def test_masked_rows(loss):
    x = np.arange(10.0)
    found = fit(x, np.ma.masked_equal(np.where(x == 3, -9999, 1 + 2 * x), -9999), loss=loss)
    close(found.coef, [1, 2], 1e-9)
    assert np.isnan(found.fitted).tolist() == (x == 3).tolist()


def test_dates():
    days = np.arange("2024-01-01", "2024-02-01", dtype="datetime64[D]").astype("datetime64[s]")
    y = 2.0 * np.arange(31)
    days[5] = np.datetime64("NaT")
    with pytest.raises(rc.SpecError, match="row 5"):
        fit(days, y)
    found = fit(days, y, nan_policy="omit", constraints=rc.Through(np.datetime64("2024-01-01"), 0))
    close(found.coef[1], 2, 1e-9)
    for unit in ("ns", "h", "s"):
        close(found.predict(np.datetime64("2024-01-11T12", unit)), 21, 1e-9)
    close(found.predict(days[0], derivative=1), 2, 1e-9)
    assert abs(found.invert(21) - np.datetime64("2024-01-11T12")) < np.timedelta64(1, "ms")


@pytest.mark.parametrize("solver", SOLVERS[:4])
def test_shape_between_points(solver):
    x = np.linspace(-1, 1, 12)
    y = (x > 0) + np.random.default_rng(0).normal(0, 0.02, 12)
    found = fit(x, y, "legendre:7", "l2", constraints="increasing", solver=solver)
    assert found.predict(np.linspace(-1, 1, 200_001), derivative=1).min() > -1e-6 * found.scale / 2
    assert 0.319146 <= 2 * found.objective < 0.319146 * (1 + 2e-5)


@pytest.mark.parametrize("loss", LOSSES)
def test_empty_knot_spans(loss):
    x = np.r_[np.linspace(0, 0.2, 30), np.linspace(0.8, 1, 30)]
    model = rc.BSpline(np.linspace(0.1, 0.9, 9))
    with pytest.raises(rc.SpecError, match="knot span from 0.2 to 0.8"):
        fit(x, 1 + 2 * x, model, loss)
    close(fit(x, 1 + 2 * x, model, loss, penalties="roughness:1e-3").predict([0.1, 0.5]), [1.2, 2])


def test_predicting_elsewhere():
    x, y = line()
    found = fit(x, y, "bspline:5")
    close(found.predict(x[:5]), found.fitted[:5], 1e-12)
    inside = x.max() - np.linspace(0, 0.5, 4)
    close(found.predict(10.3), np.polynomial.Polynomial.fit(inside, found.predict(inside), 3)(10.3), 1e-9)
