"""Loss × model × constraint × solver, each checked by optimality conditions that are worked out by hand.

The whole product is too large to run each time, so every pair of choices is met in turn.
"""

import itertools

import pytest

from benchmarks.long_run import LOSSES, MODELS, SIDES, outcome
from tests.support import SOLVERS

NOISES = ("spikes", "normal", "fanning", "cauchy", "bands", "rounded", "counts")


def pairs():
    """Every loss with every constraint or penalty, twice; the model and the solver go round."""
    for (i, loss), (j, side), turn in itertools.product(enumerate(LOSSES), enumerate(SIDES), (0, 1)):
        yield loss, MODELS[(i + j + 3 * turn) % len(MODELS)], side, SOLVERS[turn * (1 + (i + j // 2) % 4)]
    for loss, model in itertools.product(LOSSES[:6], MODELS[:5]):
        yield loss, model, "none", "native"


@pytest.mark.parametrize(
    ("seed", "case"), list(enumerate(pairs())), ids=lambda v: "-".join(v) if isinstance(v, tuple) else None
)
def test_a_fit_meets_its_optimality_conditions(seed, case):
    chosen = dict(zip(("loss", "model", "side", "solver"), case, strict=True))
    if chosen["model"] == "decay":  # an extreme quantile follows the spikes, and the best rate runs away
        chosen["tau"] = 0.25
    noise = NOISES[seed % len(NOISES)]
    verdict, details = outcome(5 * seed + 1, n=60, size=3, spacing="uniform", noise=noise, **chosen)
    assert verdict == "right", details


@pytest.mark.parametrize("seed", range(40))
def test_a_tiny_or_degenerate_fit_is_right_or_refused(seed):
    verdict, details = outcome(seed, n=(1, 2, 4, 8, 20)[seed % 5])
    assert verdict in ("right", "refused as ill-posed"), details


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(2610, id="a norm bound just touches an exact fit"),
        pytest.param(3802, id="a nonlinear fit ends on a norm bound"),
        pytest.param(3931, id="the fit is zero at all rows but one"),
        pytest.param(4393, id="a spline has a span with next to no data"),
        pytest.param(4569, id="a small coefficient of an ill-conditioned fit is not zero"),
        pytest.param(5342, id="a sharp bisquare under a norm bound"),
        pytest.param(5789, id="a pin breaks a fit through all rows"),
        pytest.param(6386, id="a penalised spline barely reaches its last span"),
        pytest.param(6545, id="the summary of a fit that ignores every row"),
        pytest.param(7839, id="a nonlinear minimax fit in a curved valley"),
        pytest.param(7922, id="a norm bound far from an exact fit"),
        pytest.param(12493, id="a minimax fit with no residual"),
        pytest.param(12973, id="a lasso on tall counts, most of them on the curve"),
    ],
)
def test_corners_of_the_long_run(seed):
    verdict, details = outcome(seed)
    assert verdict == "right", details
