"""Constraints and penalties that users write as functions of the curve."""

import cvxpy as cp
import numpy as np
import pytest

import robustcvx as rc
from tests.support import close, fit
from tests.terms.written_out import WrittenOut, X, Y

POINTS = np.array([0.5, 1.5, 3.0])


def hankel(f):
    return cp.bmat([[f.coef[i + j] for j in range(3)] for i in range(3)])


CONSTRAINTS = {
    "norm1": lambda f: [cp.norm1(f.coef) <= 1],
    "norm2": lambda f: [cp.norm2(f.coef[1:]) <= 0.3],
    "squares": lambda f: [cp.sum_squares(f(POINTS, 1)) <= 0.1],
    "several": lambda f: [f.coef[1:] >= 0, cp.sum(f.coef) == 2],
    "exponential": lambda f: [cp.log_sum_exp(f(POINTS)) <= 1],
    "logarithm": lambda f: [cp.sum(cp.log(f(POINTS))) >= 2],
    "power": lambda f: [cp.pnorm(f.coef, 3) <= 0.5],
    "semidefinite": lambda f: [hankel(f) >> 0],
    "eigenvalue": lambda f: [cp.lambda_max(hankel(f)) <= 0.5],
}
PENALTIES = {
    "variation": lambda f: 3 * cp.tv(f(POINTS)),
    "group": lambda f: 4 * cp.norm2(f.coef[2:]),
    "linear": lambda f: 2 * cp.sum(f(POINTS)) + 100,
    "barrier": lambda f: -cp.sum(cp.log(1 - f(POINTS))),
    "entropy": lambda f: -5 * cp.sum(cp.entr(f(POINTS))),
    "nuclear": lambda f: 2 * cp.normNuc(hankel(f)),
}


@pytest.mark.parametrize("loss", ["l1", "huber"])
@pytest.mark.parametrize("name", CONSTRAINTS)
def test_a_constraint_of_any_cone_equals_its_hand_written_form(name, loss):
    f, function = WrittenOut(loss=loss), CONSTRAINTS[name]
    close(f.fit(constraints=function).objective, f.minimum(function(f)))


@pytest.mark.parametrize("loss", ["l1", "huber"])
@pytest.mark.parametrize("name", PENALTIES)
def test_a_penalty_of_any_cone_equals_its_hand_written_form(name, loss):
    f, function = WrittenOut(loss=loss), PENALTIES[name]
    close(f.fit(penalties=function).objective, f.minimum(penalty=function(f)))


@pytest.mark.parametrize("name", ["exponential", "semidefinite"])
def test_scs_takes_the_rarer_cones(name):
    f = WrittenOut()
    close(f.fit(constraints=CONSTRAINTS[name], solver="SCS").objective, f.minimum(CONSTRAINTS[name](f)))


def test_the_curves_parts_mean_what_the_fit_reports():
    pins = [lambda f: f["c1"] == 0.25, lambda f: f.integral(3, 1) == -2, lambda f: f(2, derivative=2) == 1]
    found = fit(X, Y, "polynomial:4", constraints=pins)
    curve = np.polynomial.Polynomial(found.coef)
    close([found.params["c1"], curve.integ(lbnd=3)(1), curve.deriv(2)(2)], [0.25, -2, 1], 1e-9)


def test_a_variable_can_be_shared_by_a_constraint_and_a_penalty():
    f, top = WrittenOut(loss="huber"), cp.Variable()
    found = f.fit(constraints=lambda f: f(POINTS) <= top, penalties=lambda f: 3 * top)
    close(found.value(top), found.predict(POINTS).max())
    close(found.objective, f.minimum(penalty=3 * cp.max(f(POINTS))))


def test_variables_keep_their_shapes_and_attributes():
    f, parts, gram = WrittenOut(), cp.Variable((2, 6), nonneg=True), cp.Variable((3, 3), PSD=True)
    found = f.fit(constraints=lambda f: [f.coef == parts[0] - parts[1], cp.sum(parts) <= 1])
    close(found.objective, f.minimum([cp.norm1(f.coef) <= 1]))
    close([1, -1] @ found.value(parts), found.coef, atol=1e-7)
    assert found.value(parts).min() > -1e-8
    found = f.fit(constraints=lambda f: gram == hankel(f))
    close(found.objective, f.minimum([hankel(f) >> 0]))
    close(found.value(gram), found.coef[np.add.outer(range(3), range(3))], atol=1e-6)


@pytest.mark.parametrize("loss", ["l1", "cauchy"])
def test_each_fit_keeps_its_own_value_of_a_variable(loss):
    level = cp.Variable()
    fits = [fit(X, Y + up, "legendre:3", loss, constraints=lambda f: f(1) == level) for up in (0, 10)]
    close([each.value(level) for each in fits], [each.predict(1) for each in fits])
    with pytest.raises(rc.SpecError, match="variable"):
        fits[0].value(cp.Variable())


def test_a_cvxpy_parameter_is_read_at_each_solve():
    level = cp.Parameter()
    spec = rc.ProblemSpec(X, Y, model="legendre:3", loss="l1", constraints=lambda f: f(1) == level)
    for level.value in (0.5, 2.0):
        close(rc.solve(spec).predict(1), level.value)


def too_large(f):
    return cp.norm2(f.coef) >= 1


def concave(f):
    return -cp.norm1(f.coef)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"constraints": ["increasing", too_large]}, r"(?=.*too_large)(?=.*constraints\[1\]).*not convex"),
        ({"penalties": ["ridge:1", "lasso:1", concave]}, r"(?=.*concave)(?=.*penalties\[2\]).*not convex"),
        ({"constraints": concave}, "concave"),
        ({"penalties": too_large}, "too_large"),
        ({"constraints": lambda f: None}, r"constraints\[0\]"),
        ({"penalties": lambda f: cp.abs(f.coef)}, r"penalties\[0\]"),
        ({"constraints": lambda f: 1 / 0}, "ZeroDivisionError"),
        ({"constraints": lambda f: f["slope"] >= 0}, "slope.*c0, c1"),
        ({"constraints": lambda f: f["c0"] == cp.Variable(integer=True)}, "(?i)integer|convex"),
    ],
)
def test_an_unsound_function_is_refused_by_name_and_position(fields, message):
    with pytest.raises(rc.SpecError, match=message):
        fit(X, Y, **fields)


def test_a_penalty_that_outweighs_the_loss_without_end_is_reported():
    with pytest.raises(rc.RobustCvxError, match="(?i)unbounded|no minimum|without (limit|end|bound)"):
        fit(X, Y, penalties=lambda f: 1e4 * f["c0"])
