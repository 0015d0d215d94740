"""Naming a solver changes the time, not the answer; one that cannot do the job says who can."""

import cvxpy as cp
import pytest
from cvxpy.reductions.solvers.conic_solvers.scs_conif import SCS

import robustcvx as rc
from tests.support import SOLVERS, close, fit, line, spiky

STRAIGHT = rc.Nonlinear("a + b*x", {"a": 1, "b": 1})


@pytest.mark.parametrize(
    ("given", "name"), [("clarabel", "CLARABEL"), ("HiGHS", "HIGHS"), ("Scs", "SCS"), ("NATIVE", "native")]
)
def test_a_name_may_be_in_any_letter_case(given, name):
    assert fit(*line(), solver=given).solver == name


def test_an_instance_of_a_stock_solver_is_taken():
    found = fit(*line(), solver=SCS())
    assert found.solver == "SCS"
    close(found.coef, fit(*line()).coef)


def test_a_solver_of_ones_own_gives_the_final_answer():
    calls = []

    class Counting(SCS):
        def name(self):
            return "COUNTING"

        def solve_via_data(self, *args, **kwargs):
            calls.append(1)
            return super().solve_via_data(*args, **kwargs)

    found = fit(*line(), loss="huber", solver=Counting())
    assert calls
    assert found.solver == "COUNTING"
    close(found.coef, fit(*line(), loss="huber").coef)


@pytest.mark.parametrize(
    ("solver", "fields", "able"),
    [
        ("SCIPY", {"loss": "l2"}, "OSQP"),
        ("OSQP", {"loss": "soft_l1"}, "SCS"),
        ("HIGHS", {"constraints": lambda f: cp.norm2(f.coef) <= 1}, "SCS"),
        ("OSQP", {"constraints": lambda f: cp.norm2(f.coef) <= 1e9}, "SCS"),
        ("OSQP", {"penalties": lambda f: cp.log_sum_exp(f.coef)}, "SCS"),
        ("native", {"constraints": "increasing"}, "CLARABEL"),
        ("native", {"penalties": "ridge:1"}, "CLARABEL"),
        ("trf", {"loss": "l1"}, "CLARABEL"),
        ("trf", {"loss": "cauchy", "constraints": "increasing"}, "CLARABEL"),
        ("lm", {"loss": "cauchy", "model": STRAIGHT}, "trf"),
        ("lm", {"loss": "l2", "model": STRAIGHT.replace(bounds=(0, 9))}, "trf"),
    ],
)
def test_a_refusal_names_a_solver_that_can(solver, fields, able):
    with pytest.raises(rc.SpecError, match=f"(?s){solver}.*{able}"):
        fit(*line(), solver=solver, **fields)
    assert fit(*line(), solver=able, **fields).solver == able


@pytest.mark.parametrize(("given", "message"), [("clarabell", "Did you mean 'CLARABEL'"), (3, "solver must")])
def test_an_unknown_solver_is_refused(given, message):
    with pytest.raises(rc.SpecError, match=message):
        fit(*line(), solver=given)


def test_every_listed_solver_fits_something():
    listed = rc.solvers()
    assert {*SOLVERS, "native", "trf", "dogbox", "lm"} <= set(listed)
    assert [row.split()[0] for row in str(listed).splitlines()] == list(listed)
    for name, ability in listed.items():
        fields = {"loss": "l2", "model": STRAIGHT} if "nonlinear" in ability else {}
        close(fit(*line(), solver=name, **fields).objective, fit(*line(), **fields).objective)


@pytest.mark.parametrize(
    ("solver", "options"),
    [("CLARABEL", {"max_iter": 1}), ("SCS", {"max_iters": 1}), ("OSQP", {"max_iter": 1})],
)
def test_a_solver_that_is_stopped_early_gives_no_fit(solver, options):
    with pytest.raises(rc.SolverError, match=solver) as raised:
        fit(*spiky(), "legendre:5", solver=solver, solver_options=options)
    assert raised.value.stats["time"] > 0


@pytest.mark.parametrize("solver", ["CLARABEL", "SCS", "OSQP", "HIGHS"])
def test_an_unknown_option_is_named(solver):
    with pytest.raises(rc.SpecError, match="solver_options.*no_such_option"):
        fit(*line(), solver=solver, solver_options={"no_such_option": 1})


def test_a_time_limit_that_runs_out_is_named():
    with pytest.raises(rc.SolverError, match="time_limit"):
        fit(*spiky(), "legendre:5", time_limit=1e-9)
