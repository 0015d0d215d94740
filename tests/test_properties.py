"""What must not change a fit. Objectives are compared, since an optimum need not be unique."""

import numpy as np
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import robustcvx as rc
from tests.support import LOSSES, close, spiky

CONVEX_LOSSES = ("l2", "l1", "quantile:0.8", "linf", "huber", "soft_l1")
quick = settings(
    derandomize=True, database=None, deadline=None, max_examples=20, phases=[Phase.explicit, Phase.generate]
)
seeds = st.integers(0, 2**16)


@st.composite
def cases(draw, losses=LOSSES):
    """The fields of a spec that names no x or y, so that it means the same in any units."""
    x, y = spiky(draw(st.integers(40, 150)), draw(seeds))
    return {
        "x": x,
        "y": y,
        "model": draw(st.sampled_from(["legendre:4", "polynomial:2", "bspline:2"])),
        "loss": draw(st.sampled_from(losses)),
        "constraints": draw(st.sampled_from([[], [], ["increasing"], ["concave"]])),
    }


def assert_same(found, expected, unit=1.0):
    power = 1 if isinstance(expected.spec.loss, rc.L1 | rc.Quantile | rc.Linf) else 2
    close(found.objective / unit**power, expected.objective, 1e-6)
    if expected.f_scale is not None:
        close(found.f_scale / unit, expected.f_scale, 1e-6)


@quick
@given(cases(), st.floats(-20, 20), st.floats(-20, 20))
def test_a_fit_follows_a_change_of_units(case, x_power, y_power):
    moved = case | {"x": case["x"] * 10**x_power, "y": case["y"] * 10**y_power}
    assert_same(rc.solve(moved), rc.solve(case), 10**y_power)


@quick
@given(cases(), st.floats(-1e7, 1e7), st.floats(-1e7, 1e7))
def test_a_fit_follows_a_change_of_origin(case, right, up):
    assert_same(rc.solve(case | {"x": case["x"] + right, "y": case["y"] + up}), rc.solve(case))


@quick
@given(cases(), seeds)
def test_the_order_of_rows_does_not_matter(case, seed):
    order = np.random.default_rng(seed).permutation(len(case["y"]))
    assert_same(rc.solve(case | {"x": case["x"][order], "y": case["y"][order]}), rc.solve(case))


@quick
@given(cases(), seeds)
def test_a_weight_of_three_is_three_rows(case, seed):
    weights = np.random.default_rng(seed).choice([1, 1, 3], len(case["y"]))
    weighted = rc.solve(case | {"weights": weights})
    repeated = rc.solve(case | {"x": case["x"].repeat(weights), "y": case["y"].repeat(weights)})
    assert_same(weighted, repeated)
    if np.allclose(weighted.coef, repeated.coef, atol=1e-6):
        close(weighted.scale, repeated.scale, 1e-4)


@quick
@given(cases(), st.floats(-1e9, 1e9), st.floats(-1e30, 1e30))
def test_a_weight_of_zero_is_no_row(case, x, y):
    weights = np.r_[0, np.ones(len(case["y"]))]
    padded = rc.solve(case | {"x": np.r_[x, case["x"]], "y": np.r_[y, case["y"]], "weights": weights})
    plain = rc.solve(case)
    assert_same(padded, plain)
    close(padded.scale, plain.scale, 1e-4)


@quick
@given(cases(), st.floats(3, 15), st.integers(0, 2))
def test_an_idle_constraint_changes_nothing(case, power, derivative):
    idle = rc.Bounded(-(10**power), 10**power, derivative)
    assert_same(rc.solve(case | {"constraints": [*case["constraints"], idle]}), rc.solve(case))


@quick
@given(cases(CONVEX_LOSSES), st.sampled_from([(), "ridge:0.5", "lasso:2", "roughness:0.1"]))
def test_presolve_changes_nothing(case, penalties):
    assert_same(*(rc.solve(case | {"penalties": penalties, "presolve": flag}) for flag in (True, False)))


@settings(quick, max_examples=8)
@given(st.lists(cases(), min_size=1, max_size=4))
def test_a_mixed_batch_equals_its_separate_calls(batch):
    for found, case in zip(rc.solve([rc.ProblemSpec(**case) for case in batch]), batch, strict=True):
        assert_same(found, rc.solve(case))


@quick
@given(cases(CONVEX_LOSSES), st.lists(seeds, min_size=8, max_size=12))
def test_a_batch_of_like_fits_equals_its_separate_calls(case, draws):
    like = rc.ProblemSpec(**case | {"constraints": (), "solver": "native"})
    specs = []
    for seed in draws:
        x, y = spiky(len(case["y"]), seed)
        specs.append(like.replace(x=x, y=y * 10.0 ** (seed % 13 - 6)))
    for found, spec in zip(rc.solve(specs), specs, strict=True):
        assert_same(found, rc.solve(spec))


@settings(quick, max_examples=8)
@given(cases())
def test_a_saved_fit_loads_the_same(tmp_path_factory, case):
    found, path = (
        rc.solve(case | {"covariance": "iid"} if case["loss"] != "linf" else case),
        tmp_path_factory.mktemp("fits") / "fit.json",
    )
    found.save(path)
    loaded, grid = rc.load(path), np.linspace(-1, 5, 9)
    assert (loaded.params, loaded.objective, loaded.scale) == (found.params, found.objective, found.scale)
    assert loaded.predict(grid).tolist() == found.predict(grid).tolist()
    assert loaded.outliers.tolist() == found.outliers.tolist()
