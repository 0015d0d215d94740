import contextlib
import copy
import errno
import json
import pickle
from dataclasses import dataclass
from pathlib import Path

import cvxpy as cp
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import CLARABEL
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import robustcvx as rc
from robustcvx.data.lazy import SAMPLE
from robustcvx.files import write_whole
from robustcvx.storage import checksum

FIXTURES = Path(__file__).parent / "fixtures"
X = np.linspace(0.1, 4, 40)
Y = 5 * np.exp(-0.7 * X) + np.random.default_rng(0).normal(0, 0.05, 40) + 2 * (np.arange(40) == 11)
DAYS = pd.date_range("2024-03-01", periods=40, tz="Europe/Paris", name="day")


def decay(x, a, k):
    return a * np.exp(-k * x)


def powers(x):
    return np.column_stack([x**0, x, x**2])


def small(f):
    return cp.norm1(f.coef) <= 4


def log_rho(z):
    return np.log1p(z), 1 / (1 + z), -1 / (1 + z) ** 2


@dataclass(frozen=True, repr=False)
class Bump(rc.Model):
    centre: float | None = None

    def settle(self, setting):
        return self if self.centre is not None else self.replace(centre=setting.domain[0])

    def matrix(self, x, derivative=0):
        return np.column_stack([x**0, np.exp(self.centre - x)])


class MyHuber(rc.Huber):
    pass


class Positive(rc.Shape):
    def limits(self):
        return [(0, 0.0, None)]


def fit(**fields):
    return rc.solve({"x": X, "y": Y, "model": "legendre:3", "loss": "huber", **fields})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.json"


def reloaded(found, path, functions=None):
    found.save(path)
    return rc.load(path, functions)


def assert_same(loaded, found):
    assert loaded.summary() == found.summary()
    for name in (
        "coef",
        "fitted",
        "residuals",
        "outliers",
        "robust_weights",
        "scale",
        "f_scale",
        "objective",
    ):
        assert_array_equal(getattr(loaded, name), getattr(found, name), name)
    x = found.spec.x[5:9] if found.spec.data.x.dates else 1.1 * found.spec.x[5:9]
    assert_array_equal(loaded.predict(x), found.predict(x))
    if not isinstance(found.spec.loss, rc.Linf):
        assert_allclose(loaded.band(x, kind="prediction"), found.band(x, kind="prediction"), rtol=1e-12)
    np.testing.assert_equal(loaded.duals, found.duals)
    assert loaded.stats == found.stats


CASES = {
    "l1": {"loss": "l1", "model": "polynomial:2", "solver": "SCS", "solver_options": {"max_iters": 9000}},
    "linf": {"loss": "linf"},
    "quantile": {"loss": "quantile:0.8", "model": "bspline:2", "sigma": 1 + X, "weights": np.arange(40) % 3},
    "automatic": {"loss": "mm", "model": "legendre:auto", "seed": 2**64 - 1},
    "exact": {"y": np.where(X[3] == X, 50, 2 * X), "model": "linear"},
    "shapes": {"constraints": [rc.Decreasing(), rc.Bounded(0, 6), rc.Through([-1, 4], [6, 0.3])]},
    "penalties": {"model": "bspline:5", "penalties": [rc.Roughness(0.1), rc.Lasso(0.01)]},
    "sum": {"model": rc.Polynomial(2, name="trend") + rc.Fourier(1, 2.0), "covariance": "hac"},
    "text": {"model": rc.Nonlinear("a*exp(-k*t)+c", {"a": 1, "k": 1}, {"k": (0, None)}, {"c": 0})},
    "unidentified": {"model": rc.Nonlinear("a*b*exp(-t)", {"a": 1, "b": 2})},
    "frame": {"x": pd.DataFrame({"t": X, "é": X**2}), "model": "linear"},
    "dates": {"x": DAYS, "constraints": rc.Decreasing(on=("2024-02-25", "2024-03-20"))},
    "omitted": {"x": np.where(X[0] == X, np.nan, X), "y": np.ma.masked_greater(Y, 4), "nan_policy": "omit"},
}


@pytest.mark.parametrize("fields", CASES.values(), ids=CASES)
def test_a_loaded_fit_is_the_same(fields, path):
    found = fit(**fields)
    loaded = reloaded(found, path)
    assert_same(loaded, found)
    assert loaded.spec.settings == found.spec.settings
    assert rc.solve(loaded.spec).objective == pytest.approx(found.objective)
    text = path.read_text()
    json.loads(text, parse_constant=pytest.fail)
    loaded.save(path)
    assert path.read_text() == text


def test_members_of_a_joint_keep_the_domain_that_it_gave_them(path):
    specs = [rc.ProblemSpec(X, Y, model="linear", loss=rc.Quantile(tau)) for tau in (0.4, 0.6)]
    for found in rc.solve(rc.Joint(specs, [rc.Ordered(on=(-5, 9)), lambda a, b: a(0) <= b(0)])):
        assert_same(loaded := reloaded(found, path), found)
        assert loaded.invert(found.predict(8)) == pytest.approx(8)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(100, 20, -2),
        pd.Index(np.arange(40) ** 2, name=7),
        pd.Index([f"row {at}" for at in range(40)], name="label"),
        pd.Index(DAYS.date),
        pd.MultiIndex.from_product([list("ab"), DAYS[:20]], names=["site", "day"]),
        DAYS,
        DAYS.tz_convert("+05:30"),
        DAYS.tz_localize(None).to_period("W"),
        DAYS - DAYS[0],
    ],
    ids=lambda index: str(index.dtype),
)
def test_the_index_is_kept(index, path):
    found = fit(y=pd.Series(Y, index))
    loaded = reloaded(found, path)
    pd.testing.assert_series_equal(loaded.outliers, found.outliers, check_freq=False)
    assert_same(loaded, found)


def test_tall_data_are_exact_and_lazy_data_keep_their_sample(path, tmp_path):
    x = np.linspace(0, 1, SAMPLE + 50_000)
    y = x + np.random.default_rng(0).normal(0, 0.1, len(x))
    assert_array_equal(reloaded(fit(x=x, y=y, loss="l2"), path).spec.y, y)
    np.save(tmp_path / "y.npy", y)
    for lazy in (da.from_array(y, 100_000), np.load(tmp_path / "y.npy", mmap_mode="r")):
        found = fit(x=x, y=lazy, model="bspline:2", loss="l2")
        loaded = reloaded(found, path)
        assert len(loaded.spec.y) == len(loaded.outliers) < SAMPLE + 100
        assert_array_equal(loaded.band(X), found.band(X))


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"model": rc.Nonlinear(decay, [1, 1])}, decay),
        ({"model": rc.Basis(powers)}, powers),
        ({"loss": rc.SmoothLoss(log_rho)}, log_rho),
        ({"loss": rc.ConvexLoss(cp.abs)}, cp.abs),
        ({"model": Bump()}, Bump),
        ({"loss": MyHuber()}, MyHuber),
        ({"solver": CLARABEL()}, CLARABEL),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_code_is_handed_back(fields, code, path):
    found, name = fit(**fields), code.__name__
    with pytest.raises(rc.SpecError, match=f"functions={{'{name}': {name}}}"):
        reloaded(found, path)
    code = code() if code is CLARABEL else code
    for functions in ({name: code}, [code], code() if code in (Bump, MyHuber) else code):
        assert_same(rc.load(path, functions), found)


def test_the_wrong_function_is_refused(path):
    fit(model=rc.Nonlinear(decay, [1, 1])).save(path)
    with pytest.raises(rc.SpecError, match="'decay' does not give the predictions"):
        rc.load(path, lambda x, a, k: a * np.exp(-1.001 * k * x))
    with pytest.raises(rc.SpecError, match="has 2 entries"):
        rc.load(path, [decay, powers])


def test_lambdas_go_by_their_order(path):
    functions = [lambda x: np.exp(-x), lambda x: x]
    found = fit(model=rc.Basis(functions[0]) + rc.Basis(functions[1]))
    assert_same(reloaded(found, path, functions), found)
    with pytest.raises(rc.SpecError, match="'<lambda>', '<lambda> 2' does not give"):
        rc.load(path, functions[::-1])


@pytest.mark.parametrize("loss", ["huber", "linf"])
def test_constraints_and_penalties_are_needed_only_to_fit_again(loss, path):
    penalty = lambda f: cp.sum_squares(f.coef)  # noqa: E731
    found = fit(loss=loss, constraints=[small, Positive()], penalties=penalty)
    assert_same(loaded := reloaded(found, path), found)
    with pytest.raises(rc.SpecError, match="functions="):
        rc.solve(loaded.spec)
    again = reloaded(loaded, path, [small, Positive, penalty])
    assert rc.solve(again.spec).objective == pytest.approx(found.objective)


@pytest.mark.parametrize("name", ["shapes", "text", "dates", "omitted", "automatic"])
def test_specs_and_fits_pickle(name):
    found = fit(**CASES[name])
    assert_same(pickle.loads(pickle.dumps(found)), found)
    assert_array_equal(rc.solve(pickle.loads(pickle.dumps(found.spec))).coef, found.coef)


def test_fits_with_named_functions_pickle():
    found = fit(
        model=rc.Nonlinear("a*exp(-k*t)", {"a": 1, "k": 1}) + rc.Basis(np.sin), loss=rc.ConvexLoss(cp.abs)
    )
    assert_same(pickle.loads(pickle.dumps(found)), found)


def test_a_file_of_format_1_opens_whole():
    """Never rewrite these files: every release must open the first, and find what the second lists."""
    loaded = rc.load(FIXTURES / "format1.json")
    expected = json.loads((FIXTURES / "format1_expected.json").read_text())
    x = pd.to_datetime(expected["x"])
    assert loaded.params == pytest.approx(expected["params"], rel=1e-9)
    assert_allclose(loaded.predict(x), expected["predict"], rtol=1e-9)
    assert_allclose(loaded.band(x), expected["band"], rtol=1e-9)
    assert loaded.outliers[loaded.outliers].index.tolist() == expected["outliers"]
    assert "Increasing(" in loaded.summary()


DOCUMENT = json.loads((FIXTURES / "format1.json").read_text())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a saved fit"),
        ("x,y\n1,2\n", "not a saved fit"),
        ('{"format": 1}', "not a saved fit"),
        ('{"a":' * 100_000, "damaged"),
        (json.dumps(DOCUMENT)[:-200], "cut short"),
        (json.dumps(DOCUMENT | {"format": 2}), "newer release"),
        (json.dumps(DOCUMENT).replace('"optimal"', '"optimel"'), "checksum"),
    ],
    ids=range(7),
)
def test_bad_files(text, message, path):
    path.write_text(text)
    with pytest.raises(rc.SpecError, match=f"fit.json.*{message}"):
        rc.load(path)


def test_bad_paths(path):
    for given_path in (path, path.parent, None):
        with pytest.raises(rc.SpecError):
            rc.load(given_path)


def places(node, route=()):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield (*route, key)
            yield from places(node[key], (*route, key))


ROUTES = list(places(DOCUMENT["fit"]))
STRANGE = [
    None,
    True,
    -1,
    0,
    10**9,
    10**400,
    1e308,
    "",
    "auto",
    "os.system",
    "|O",
    "Sum",
    [],
    {},
    [10**12, 0],
]
STRANGE += [
    {"type": "array", "dtype": "<f8", "shape": [10**12, 0], "base64": ""},
    {"type": "float", "text": "nan"},
    {"type": "code", "name": "eval", "shown": ""},
]


def part(node, route):
    return part(node[route[0]], route[1:]) if route else node


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(
    st.sampled_from(ROUTES),
    st.sampled_from(STRANGE) | st.sampled_from(ROUTES).map(lambda route: part(DOCUMENT["fit"], route)),
)
def test_a_forged_file_is_refused_or_works(tmp_path_factory, route, value):
    contents, path = copy.deepcopy(DOCUMENT["fit"]), tmp_path_factory.getbasetemp() / "forged.json"
    part(contents, route[:-1])[route[-1]] = value
    path.write_text(json.dumps(DOCUMENT | {"fit": contents, "crc32": checksum(contents)}))
    with contextlib.suppress(rc.SpecError):
        loaded = rc.load(path)
        assert np.isfinite(loaded.fitted).any()
        with np.errstate(all="ignore"):
            assert "Objective" in loaded.summary()


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.integers(0, len(json.dumps(DOCUMENT))), st.binary(max_size=4), st.integers(0, 4))
def test_damaged_bytes_never_change_the_fit(tmp_path_factory, at, inserted, removed):
    raw, path = json.dumps(DOCUMENT).encode(), tmp_path_factory.getbasetemp() / "damaged.json"
    path.write_bytes(raw[:at] + inserted + raw[at + removed :])
    with contextlib.suppress(rc.SpecError):
        assert rc.load(path).summary() == rc.load(FIXTURES / "format1.json").summary()


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(OSError(errno.ENOSPC, "No space left"), rc.RobustCvxError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_write_leaves_the_old_file(fault, raised, path):
    path.write_text("old")
    with pytest.raises(raised), write_whole(path) as temporary:
        temporary.write_text("half")
        raise fault
    assert {file.name: file.read_text() for file in path.parent.iterdir()} == {"fit.json": "old"}


def test_writing_follows_links_and_keeps_permissions(path, tmp_path):
    (tmp_path / "plain").touch()
    (link := tmp_path / "link.json").symlink_to(path)
    fit().save(link)
    assert link.is_symlink() and path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    path.chmod(0o600)
    fit().save(link)
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_path_that_cannot_be_written_is_named(tmp_path):
    for target in (tmp_path / "nowhere" / "fit.json", tmp_path):
        with pytest.raises(rc.RobustCvxError, match=f"{target.name}: .*folder"):
            fit().save(target)
