"""Memory maps and Dask arrays give the optimum that arrays in memory give."""

import functools
import os
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import robustcvx as rc
from tests.support import close, fit, spiky

ROWS = 240_000  # more than the sample that is kept in memory
X, Y = spiky(ROWS)
CASES = {
    "l1": {},
    "l2": {"loss": "l2"},
    "linf": {"loss": "linf"},
    "automatic scale": {"loss": "huber"},
    "constraints": {"loss": "huber", "constraints": ["bounded:0,2", "through:2,1"]},
    "penalty": {"model": "bspline:8", "penalties": "roughness:10"},
    "highs": {"solver": "highs"},
    "native": {"loss": "soft_l1", "solver": "native"},
    "mm": {"loss": "mm"},
    "nonlinear": {"model": rc.Nonlinear("sin(w*x) + b*x", {"w": 1.4, "b": 0.5}), "loss": "cauchy:0.4"},
}


def solved(x, y, case):
    return fit(x, y, **{"model": "legendre:4"} | CASES[case])


@functools.cache
def in_memory(case):
    return solved(X, Y, case)


def assert_same_optimum(found, expected):
    close(found.f_scale or 0, expected.f_scale or 0, rtol=1e-6)
    close(found.objective, expected.objective, rtol=1e-6 if expected.f_scale else 1e-9)
    close(found.coef, expected.coef, atol=1e-5)


def chunked(values):
    return da.from_array(values, chunks=70_000)


@pytest.fixture
def mapped(tmp_path):
    def write(values):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"
        np.save(path, values)
        return np.load(path, mmap_mode="r")

    return write


@pytest.fixture(params=["memory map", "dask"])
def lazy(request, mapped):
    return chunked if request.param == "dask" else mapped


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@pytest.mark.parametrize("case", CASES)
def test_the_optimum_is_that_in_memory(lazy, case):
    assert_same_optimum(solved(lazy(X), lazy(Y), case), in_memory(case))


@pytest.mark.parametrize("tau", [0.01, 0.9])
def test_a_quantile_leaves_its_share_of_the_rows_below(lazy, tau):
    found = fit(lazy(X), lazy(Y), "legendre:4", rc.Quantile(tau))
    assert abs(int((found.residuals < 0).sum()) - tau * ROWS) <= 5


def test_weights_error_bars_missing_rows_and_ragged_chunks():
    x, y = spiky(3000)
    y[1000:1500] = np.nan
    fields = {"model": "legendre:4", "loss": "huber", "nan_policy": "omit", "weights": np.arange(3000) % 3}
    expected = fit(x, y, sigma=1 + x, **fields)
    ragged = da.from_array(x, chunks=((1, 0, 999, 500, 1500),))
    found = fit(ragged, da.from_array(y, chunks=700), sigma=1 + ragged, **fields)
    assert_same_optimum(found, expected)
    close(found.residuals.compute(), expected.residuals, atol=1e-5)


def test_a_bad_value_is_named_by_its_row_in_the_whole(lazy):
    y = Y.copy()
    y[200_001] = np.nan
    with pytest.raises(rc.SpecError, match="y .*row 200001.*omit"):
        fit(lazy(X), lazy(y))


def test_results_for_each_row_stay_lazy_and_equal_those_in_memory():
    found, expected = solved(chunked(X), chunked(Y), "automatic scale"), in_memory("automatic scale")
    for name in ("fitted", "residuals", "robust_weights", "outliers"):
        assert isinstance(getattr(found, name), da.Array)
    assert isinstance(found.predict(chunked(X)), da.Array)
    close(found.residuals.compute(), expected.residuals, atol=1e-5)
    close(found.robust_weights.compute(), expected.robust_weights, atol=1e-5)
    assert np.mean(found.outliers.compute() != expected.outliers) < 1e-3  # the threshold rests on the sample


@pytest.mark.parametrize("kind", ["iid", "sandwich", "hac", "bootstrap"])
def test_errors_are_those_of_all_the_rows_not_of_the_sample(kind):
    x, y = np.linspace(-1, 1, 2_000_000), np.random.default_rng(0).normal(size=2_000_000)
    found = fit(da.from_array(x, 250_000), da.from_array(y, 250_000), loss="l2", covariance=kind)
    close(found.stderr, np.sqrt(np.array([1, 3]) / len(x)), rtol=0.15)


def test_a_memory_map_is_never_loaded_whole(mapped):
    x, y = map(mapped, spiky(4_000_000))
    fit(X, Y, loss="l2")  # so that no import is counted
    tracemalloc.start()
    try:
        fit(x, y, loss="l2")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes + y.nbytes


def test_a_cluster_gives_the_same_fit(client):
    with client.as_current(), dask.config.set(scheduler="distributed"):
        found = solved(chunked(X), chunked(Y), "constraints")
        assert_same_optimum(found, in_memory("constraints"))
        close(found.fitted[-5:].compute(), in_memory("constraints").fitted[-5:], atol=1e-5)


def test_a_worker_that_dies_during_a_fit_changes_nothing(client, tmp_path):
    fuse, own_process = tmp_path / "fuse", os.getpid()

    def die_once(block):
        try:
            fuse.unlink()
        except FileNotFoundError:
            return block
        assert os.getpid() != own_process
        os._exit(1)

    with client.as_current(), dask.config.set(scheduler="distributed"):
        y = chunked(Y).map_blocks(die_once, meta=np.empty(0))
        spec = rc.ProblemSpec(chunked(X), y, model="legendre:4", loss="l1")
        fuse.touch()
        found = rc.solve(spec)
    client.wait_for_workers(2)  # a cluster that is closed while it restarts a worker can hang
    assert not fuse.exists()
    assert_same_optimum(found, in_memory("l1"))
