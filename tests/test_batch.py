"""A list of specs gives what separate calls give, in order."""

import numpy as np
import pytest

import robustcvx as rc
from tests.support import LOSSES, close, line, spiky


def curves(count, **fields):
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 81) ** 1.1
    ys = rng.normal(size=(count, 1)) * np.sin(4 * x) + 0.1 * rng.standard_t(2, (count, 81))
    return [rc.ProblemSpec(x, y, model="legendre:3", **fields) for y in ys]


def assert_same_as_alone(specs, step=1):
    fits = rc.solve(specs)
    assert len(fits) == len(specs)
    for spec, found in zip(specs[::step], fits[::step], strict=True):
        alone = rc.solve(spec)
        assert (found.solver, found.status) == (alone.solver, alone.status)
        slack = 1e-5 * alone.scale + 1e-10 * np.abs(alone.coef).max()
        close(found.coef, alone.coef, rtol=0, atol=slack)
        close(found.objective, alone.objective, rtol=1e-7, atol=1e-9 * (alone.scale == 0))
        close([found.scale, found.f_scale or 0], [alone.scale, alone.f_scale or 0], rtol=1e-4)
        assert (found.outliers == alone.outliers).all()


@pytest.mark.parametrize("solver", [None, "native"])
@pytest.mark.parametrize("loss", ["l2", "l1", "quantile:0.8", "huber", "huber:0.2", "soft_l1"])
def test_curves_on_one_x(loss, solver):
    assert_same_as_alone(curves(5, loss=loss, solver=solver))


@pytest.mark.parametrize("loss", ["l1", "huber"])
def test_many_curves_with_weights_and_error_bars(loss):
    shared = {"weights": np.arange(81) % 4, "sigma": np.linspace(1, 2, 81)}
    assert_same_as_alone(curves(700, loss=loss, solver="native", **shared), step=41)


@pytest.mark.parametrize("solver", [None, "native"])
@pytest.mark.parametrize("loss", ["l1", "huber"])
def test_awkward_curves_do_not_disturb_each_other(loss, solver):
    spec = curves(1, loss=loss, solver=solver)[0]
    x, y = spec.x, spec.y
    ys = [y, 1e-9 * y, 1e9 * y, 0 * y, 2 * x, np.r_[y[:40], 1e30, y[41:]], np.r_[x[:40], 9, x[41:]], y + 1e6]
    assert_same_as_alone([spec.replace(y=each) for each in ys])


def test_mixed_losses_models_and_data():
    spec = rc.ProblemSpec(*spiky(), model="legendre:4", loss="l1")
    changes = [
        *({"loss": loss} for loss in LOSSES),
        {"model": "bspline:4"},
        {"constraints": "increasing"},
        {"penalties": "ridge:1"},
        {"solver": "highs"},
        {"weights": np.arange(200) % 3},
        {"sigma": 1 + spec.x},
        {"x": np.r_[spec.x[:-1], 2.0]},
        {"y": np.r_[np.nan, spec.y[1:]], "nan_policy": "omit"},
        {"model": rc.Nonlinear("sin(w*x) + b*x", {"w": 1, "b": 1}), "loss": "huber"},
    ]
    assert_same_as_alone([spec.replace(**change) for change in changes])


@pytest.mark.parametrize(("solver", "rows"), [(None, 1000), ("native", 1000), ("native", 30_000)])
def test_ninety_nine_quantiles(solver, rows):
    spec = rc.ProblemSpec(*spiky(rows), model="legendre:3", loss="l1", solver=solver)
    specs = [spec.replace(loss=rc.Quantile(percent / 100)) for percent in range(1, 100)]
    for at, found in enumerate(rc.solve(specs)):
        assert abs((found.residuals < 0).sum() - (at + 1) * rows / 100) <= 4
        if at % 14 == 0:
            close(found.objective, rc.solve(specs[at]).objective, rtol=1e-9)


def test_mappings_tuples_generators_and_nothing():
    x, y = line()
    given = [{"x": x, "y": factor * y, "model": "linear", "loss": "l1"} for factor in (1, 2)]
    for container in (list, tuple, iter):
        first, second = rc.solve(container(given))
        close(second.coef, 2 * first.coef)
    assert rc.solve([]) == []


def test_one_bad_fit_loses_no_other():
    good = {"x": line()[0], "y": line()[1], "model": "linear", "loss": "l1"}
    clash = {"constraints": ["through:0,0", "through:0,1"]}
    given = [good, good | {"loss": "l3"}, good | clash, None, good | {"time_limit": 1e-9}, good]
    found = rc.solve(given, errors="return")
    kinds = [rc.Fit, rc.SpecError, rc.InfeasibleError, rc.SpecError, rc.SolverError, rc.Fit]
    assert list(map(type, found)) == kinds
    close(found[-1].coef, rc.solve(good).coef)


def test_by_default_a_bad_fit_raises_and_is_named():
    first, second = curves(2, loss="l1")
    with pytest.raises(rc.InfeasibleError, match="Spec 1 "):
        rc.solve([first, second.replace(constraints=["through:0,0", "through:0,1"])])
    with pytest.raises(rc.SpecError, match="raise, return"):
        rc.solve([first], errors="ignore")
