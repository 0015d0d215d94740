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
    ],
)
def test_corners_of_the_long_run(seed):
    verdict, details = outcome(seed)
    assert verdict == "right", details
