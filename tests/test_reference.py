"""Answers computed elsewhere: NIST's certified values, and R's on the classic robust data sets."""

import numpy as np
import pytest

import robustcvx as rc
from tests.support import close, fit, reference

NONLINEAR = """Bennett5 BoxBOD Chwirut1 Chwirut2 DanWood ENSO Eckerle4 Gauss1 Gauss2 Gauss3 Hahn1 Kirby2
Lanczos1
Lanczos2 Lanczos3 MGH09 MGH10 MGH17 Misra1a Misra1b Misra1c Misra1d Nelson Rat42 Rat43 Roszman1 Thurber"""
LINEAR = "Filip Longley NoInt1 NoInt2 Norris Pontius Wampler1 Wampler2 Wampler3 Wampler4 Wampler5"
CLASSIC = ("engel", "hbk", "hills", "phones", "stackloss", "starsCYG")


@pytest.mark.parametrize(
    ("start", "unit"), [("start1", 1), ("start2", 1), ("start1", 1e-9), ("start2", 1e12)]
)
@pytest.mark.parametrize("name", NONLINEAR.split())
def test_nist_nonlinear(name, start, unit):
    case = reference(f"nist/nonlinear/{name}.json")
    model = rc.Nonlinear(
        f"{unit}*({case['model']})", {f"b{at + 1}": value for at, value in enumerate(case[start])}
    )
    found = fit(case["x"], unit * np.array(case["y"]), model, "l2")
    close(found.coef, case["certified"], 1e-6)
    if name != "Lanczos1":  # its residuals are the rounding of its data
        close(found.stderr, case["certified_sd"], 1e-4)


@pytest.mark.parametrize("name", LINEAR.split())
def test_nist_linear(name):
    case = reference(f"nist/linear/{name}.json")
    is_polynomial = case["degree"] and case["intercept"]
    found = fit(
        case["x"],
        case["y"],
        rc.Polynomial(case["degree"]) if is_polynomial else rc.Linear(case["intercept"]),
        "l2",
    )
    close(found.coef, case["certified"], 1e-12 if name == "Filip" else 1e-7)
    close(found.stderr, case["certified_sd"], 1e-6, atol=1e-8 * (case["residual_sd"] == 0))


def classic(name):
    table = reference(f"classic/{name}.csv")
    return table[:, :-1], table[:, -1], reference(f"classic/{name}.json")


@pytest.mark.parametrize("solver", [None, "native", "HIGHS", "SCS"])
@pytest.mark.parametrize("name", CLASSIC)
def test_ols_rq_and_rlm(name, solver):
    x, y, answers = classic(name)
    squares = fit(x, y, "linear", "l2", solver=solver)
    close(squares.coef, answers["ols"]["coef"], 1e-8)
    close(squares.stderr, answers["ols"]["se"], 1e-8)
    for tau, answer in answers["rq"].items():
        found = fit(x, y, "linear", f"quantile:{tau}", solver=solver)
        close(found.objective, answer["objective"], 1e-8)
        if answer["unique"]:
            close(found.coef, answer["coef"], 1e-6)
    huber = fit(x, y, "linear", "huber", solver=solver, covariance="iid")
    close(huber.coef, answers["rlm_huber"]["coef"])
    close(huber.f_scale, 1.345 * answers["rlm_huber"]["scale"])
    close(huber.stderr, answers["rlm_huber"]["se"], 1e-2)


@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.parametrize("name", CLASSIC)
def test_lmrob(name, seed):
    x, y, answers = classic(name)
    found, answer = fit(x, y, "linear", "mm", seed=seed), answers["lmrob"]
    close(found.f_scale, 4.685061 * answer["scale"], 2e-3)
    assert (np.abs(found.coef - answer["coef"]) < 0.005 * np.array(answer["se"])).all()


def test_nls_and_nlrob():
    x, y, answers = classic("DNase")
    model = rc.Nonlinear(answers["model"], dict(zip(["b1", "b2", "b3"], answers["start"], strict=True)))
    close(fit(x, y, model, "l2").coef, answers["nls"]["coef"], 1e-5)
    found, answer = fit(x, y, model, "huber"), answers["nlrob"]
    close(found.f_scale, 1.345 * answer["scale"], 2e-3)
    assert (np.abs(found.coef - answer["coef"]) < 0.005 * np.array(answer["se"])).all()
