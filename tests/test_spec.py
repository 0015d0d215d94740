"""Specs and fits cannot be changed, travel between processes, and explain bad input."""

import contextlib
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import robustcvx as rc
from tests.support import close, line

X, Y = line()


def spec(**fields):
    return rc.ProblemSpec(**{"x": X, "y": Y, "model": "polynomial:1", "loss": "l1"} | fields)


def with_row_7(value):
    return np.where(np.arange(60) == 7, value, 1.0)


def test_fields_can_be_neither_set_nor_deleted():
    stated = spec(loss="huber", constraints="through:0,1")
    targets = [(stated, "loss"), (stated, "y"), (stated.model, "degree"), (stated.loss, "f_scale")]
    for target, name in [*targets, (stated.constraints[0], "y"), (rc.solve(stated), "coef")]:
        with pytest.raises(AttributeError):
            setattr(target, name, 1)
        with pytest.raises(AttributeError):
            delattr(target, name)


def test_arrays_are_read_only():
    found = rc.solve(spec(sigma=np.ones(60), weights=np.ones(60)))
    arrays = [getattr(found.spec, name) for name in ("x", "y", "sigma", "weights")]
    arrays += [getattr(found, name) for name in ("coef", "cov", "stderr", "fitted", "residuals", "outliers")]
    assert not any(array.flags.writeable for array in arrays)


def test_the_mappings_of_a_spec_cannot_be_changed():
    stated = spec(model=rc.Nonlinear("a*x", {"a": 1}), solver_options={"max_iter": 99})
    for mapping, key in [(stated.model.start, "a"), (stated.solver_options, "max_iter")]:
        with contextlib.suppress(TypeError):
            mapping[key] = 7
    assert (stated.model.start["a"], stated.solver_options["max_iter"]) == (1, 99)


def test_changing_what_was_passed_in_changes_nothing():
    def given():
        data = {"x": X.copy(), "y": Y.copy(), "sigma": 1 + X, "weights": np.ones(60)}
        knots, pinned = np.array([3.0, 6.0]), np.array([1.0, 5.0])
        rest = {"model": rc.BSpline(knots), "constraints": [rc.Through(pinned, 1 + 2 * pinned)]}
        return data | rest | {"solver_options": {"max_iter": 99}}, [*data.values(), knots, pinned]

    fields, arrays = given()
    stated = spec(**fields)
    for array in arrays:
        array[0] += 1
    fields["constraints"].append("decreasing")
    fields["solver_options"]["max_iter"] = 1
    assert rc.solve(stated).coef.tolist() == rc.solve(spec(**given()[0])).coef.tolist()


def test_a_read_only_view_of_a_writable_array_is_copied_too():
    y = Y.copy()
    view = y[:]
    view.flags.writeable = False
    stated = spec(y=view)
    y[:] = 0
    assert (stated.y == Y).all()


def test_replace_makes_another_spec_and_checks_it():
    first = spec(weights=np.arange(60))
    second = first.replace(loss="l2", x=2 * X, weights=None)
    assert first.loss == rc.L1() and (first.x == X).all() and first.weights is not None
    close(rc.solve(second).coef, np.polyfit(2 * X, Y, 1)[::-1])
    with pytest.raises(rc.SpecError, match="'los'.*Did you mean 'loss'"):
        first.replace(los="l2")
    with pytest.raises(rc.SpecError, match="y has 5 rows"):
        first.replace(y=Y[:5])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"y": with_row_7(np.nan)}, 'y .*NaN.*row 7.*nan_policy="omit"'),
        ({"y": with_row_7(np.inf), "nan_policy": "omit"}, "y .*inf.*row 7.*weight 0"),
        ({"x": np.c_[X, with_row_7(np.nan)], "model": "linear"}, "x .*row 7, column 1.*omit"),
        ({"sigma": with_row_7(-1)}, "sigma .*row 7.*positive"),
        ({"weights": with_row_7(-1)}, "weights .*row 7.*0 or more"),
        ({"weights": np.zeros(60)}, "no rows.*weight 0"),
        ({"y": Y[:-1]}, "y has 59 rows but x has 60"),
        ({"y": np.c_[Y, Y]}, r"y .*\(60, 2\).*list of specs"),
        ({"y": Y + 1j}, "y .*complex"),
        ({"y": [*Y[:7], "n/a", *Y[8:]]}, "y .*row 7"),
        ({"x": np.zeros((60, 2, 2))}, r"x .*\(n, k\)"),
        ({"x": np.c_[X, Y]}, "column="),
        ({"model": "legendre:60"}, "61 coefficients.*60 .*rows.*59"),
        ({"model": "legendr:3"}, "model.*Did you mean 'legendre'"),
        ({"model": "fourier:3"}, "fourier:harmonics,period"),
        ({"model": np.sin}, "Nonlinear.*Basis"),
        ({"model": "a*x + b"}, "Nonlinear.*start"),
        ({"loss": rc.Huber}, r"Huber\(\)"),
        ({"loss": "quantile:90"}, "tau.*below 1"),
        ({"loss": "huber:0"}, "f_scale.*above 0"),
        ({"penalties": "ridge:-1"}, "strength"),
        ({"model": "legendre:2+fourier:1,3", "constraints": "increasing"}, "term="),
        ({"solver": "clarabell"}, "solver.*Did you mean 'CLARABEL'"),
        ({"solver_options": [1]}, "solver_options must map"),
        ({"covariance": "robust"}, "covariance.*iid, sandwich, hac, bootstrap"),
        ({"nan_policy": "drop"}, "nan_policy.*raise, omit"),
        ({"presolve": "no"}, "presolve.*True or False"),
        ({"seed": -1}, "seed.*whole number"),
        ({"time_limit": 0}, "time_limit.*above 0"),
    ],
)
def test_bad_input_is_refused_at_once_by_field_row_and_remedy(fields, message):
    with pytest.raises(rc.SpecError, match=message) as caught:
        spec(**fields)
    assert isinstance(caught.value, ValueError) and isinstance(caught.value, rc.RobustCvxError)


def test_a_mapping_names_what_it_lacks():
    with pytest.raises(rc.SpecError, match="lacks model and loss"):
        rc.solve({"x": X, "y": Y})


def test_specs_fits_and_errors_pass_through_a_process_pool():
    specs = [
        spec(constraints="increasing"),
        spec(loss="mm", model="bspline:2"),
        spec(loss="cauchy", model=rc.Nonlinear("a + b*x", {"a": 1, "b": 1})),
    ]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        fits = list(pool.map(rc.solve, specs))
        error = pool.submit(rc.solve, spec(time_limit=1e-9)).exception()
    assert isinstance(error, rc.SolverError) and "time" in error.stats
    for stated, found in zip(specs, fits, strict=True):
        assert found.summary() == rc.solve(stated).summary()


def test_an_unpickled_spec_is_read_only_too():
    assert not pickle.loads(pickle.dumps(spec(), protocol=4)).y.flags.writeable
