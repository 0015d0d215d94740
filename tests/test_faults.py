"""A failing solver, a failing function of the user's and Ctrl-C each end a fit cleanly."""

import itertools

import numpy as np
import pytest
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import CLARABEL

import robustcvx as rc
from tests.support import SOLVERS, close, fit, line, spiky

WAVE = rc.Nonlinear("sin(w*x) + b*x", {"w": 1, "b": 1})


class Broken(CLARABEL):
    def name(self):
        return "BROKEN"

    def solve_via_data(self, *arguments, **options):
        raise RuntimeError("the licence ran out")


def raising(error, after=0):
    calls = itertools.count()

    def model(x, a, b):
        if next(calls) >= after:
            raise error
        return a + b * x

    return rc.Nonlinear(model, [1, 1])


@pytest.mark.parametrize("fields", [{}, {"loss": "huber"}, {"loss": "mm"}, {"model": WAVE}])
def test_a_solver_that_fails_is_named_with_its_reason(fields):
    with pytest.raises(rc.SolverError, match="BROKEN.*licence") as caught:
        fit(*spiky(), solver=Broken(), **fields)
    assert "time" in caught.value.stats


@pytest.mark.parametrize(
    "fields",
    [
        {"solver": "clarabel", "solver_options": {"max_iter": 1}},
        {"solver": "scs", "solver_options": {"max_iters": 2}},
        {"solver": "osqp", "solver_options": {"max_iter": 1}},
        {"solver": "trf", "solver_options": {"max_nfev": 1}, "loss": "l2", "model": WAVE.replace(starts=1)},
    ],
)
def test_a_solver_that_is_stopped_early_gives_the_optimum_or_no_answer(fields):
    fields = {"model": "legendre:5", "presolve": False} | fields
    try:
        found = fit(*spiky(), **fields)
    except rc.SolverError as error:
        assert fields["solver"] in str(error).lower()
    else:
        close(found.objective, fit(*spiky(), **fields | {"solver_options": None}).objective)


@pytest.mark.parametrize(
    "fields",
    [
        *({"solver": solver} for solver in (*SOLVERS, "native")),
        {"loss": "mm"},
        {"model": WAVE, "loss": "cauchy"},
        {"model": "legendre:auto"},
        {"constraints": "increasing"},
    ],
)
def test_a_time_limit_that_runs_out_is_named(fields):
    with pytest.raises(rc.SolverError, match="time_limit") as caught:
        fit(*spiky(), time_limit=1e-9, **fields)
    assert caught.value.stats["time"] > 0


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_generous_time_limit_changes_nothing(solver):
    close(fit(*spiky(), solver=solver, time_limit=1e6).coef, fit(*spiky(), solver=solver).coef)


@pytest.mark.parametrize("solver", [*SOLVERS, "trf"])
def test_an_unknown_solver_option_is_named(solver):
    with pytest.raises(rc.SpecError, match="no_such_option"):
        fit(
            *line(),
            loss="cauchy" if solver == "trf" else "l1",
            solver=solver,
            solver_options={"no_such_option": 1},
        )


@pytest.mark.parametrize(
    ("solver", "options"),
    [
        ("clarabel", {"max_iter": "many"}),
        ("clarabel", {"max_iter": -1}),
        ("trf", {"ftol": "tight"}),
        ("native", {"max_iter": 9}),
    ],
)
def test_a_bad_value_of_a_solver_option_is_named(solver, options):
    with pytest.raises(rc.SpecError, match="solver_options"):
        fit(*line(), loss="cauchy" if solver == "trf" else "l1", solver=solver, solver_options=options)


@pytest.mark.parametrize("after", [0, 10])
@pytest.mark.parametrize("loss", ["l2", "l1", "mm"])
def test_an_error_in_a_model_is_reported_with_its_cause(loss, after):
    with pytest.raises(rc.SpecError, match="model.*KeyError.*gain") as caught:
        fit(*line(), raising(KeyError("gain"), after), loss)
    assert isinstance(caught.value.__cause__, KeyError)


@pytest.mark.parametrize(
    "state",
    [
        lambda f: {"model": rc.Basis(f)},
        lambda f: {"model": rc.Nonlinear(lambda x, a: a * x, [1], jac=f), "loss": "l2"},
        lambda f: {"loss": rc.ConvexLoss(f)},
        lambda f: {"loss": rc.SmoothLoss(f, 1.0)},
        lambda f: {"constraints": f},
        lambda f: {"penalties": f},
    ],
)
def test_an_error_in_any_other_function_is_reported(state):
    def fail(*arguments):
        raise KeyError("gain")

    with pytest.raises(rc.SpecError, match="KeyError.*gain"):
        fit(*line(), **state(fail))


@pytest.mark.parametrize("loss", ["l2", "l1", "mm"])
@pytest.mark.parametrize(
    "model",
    [
        rc.Nonlinear(lambda x, a: a * x * np.nan, [1]),
        rc.Nonlinear(lambda x, a: a * np.log(x - 1), [1]),
        rc.Basis(lambda x: np.c_[x, np.log(x - 1)]),
    ],
)
def test_a_model_that_gives_no_number_is_refused(model, loss):
    with pytest.raises(rc.RobustCvxError, match="(?i)nan|finite"):
        fit(*line(), model, loss)


@pytest.mark.parametrize("loss", ["l2", "l1", "mm"])
def test_nan_away_from_the_minimum_is_stepped_around(loss):
    x, y = line()
    found = fit(x, y / 1000, rc.Nonlinear(lambda x, a, b: a + np.sqrt(b) * x, [1, 1]), loss)
    close(1000 * found.fitted, fit(x, y, loss=loss).fitted, atol=1e-3)


@pytest.mark.parametrize("after", [0, 3, 10])
@pytest.mark.parametrize("loss", ["l1", "mm"])
def test_ctrl_c_passes_through_and_leaves_other_fits_whole(loss, after):
    earlier = fit(*line())
    spec = rc.ProblemSpec(*line(), model=raising(KeyboardInterrupt(), after), loss=loss, time_limit=1e3)
    with pytest.raises(KeyboardInterrupt):
        rc.solve([earlier.spec, spec], errors="return")
    assert earlier.summary() == fit(*line()).summary()
