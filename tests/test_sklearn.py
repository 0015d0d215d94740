import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import robustcvx as rc
from robustcvx.sklearn import RobustRegressor


@pytest.fixture
def plane():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 2))
    y = 1 + x @ [2, -3] + rng.normal(0, 0.1, 150)
    y[::10] += 50
    return x, y


def test_it_passes_the_estimator_checks():
    results = check_estimator(RobustRegressor(), on_skip=None, on_fail=None)
    assert [(each["check_name"], each["exception"]) for each in results if each["status"] == "failed"] == []
    assert sum(each["status"] == "passed" for each in results) > 40
    check_dataframe_column_names_consistency("RobustRegressor", RobustRegressor())


def test_it_equals_solve_and_names_the_parameters(plane):
    x, y = plane
    found = RobustRegressor().fit(pd.DataFrame(x, columns=["a", "b"]), y)
    expected = rc.solve(rc.ProblemSpec(x, y, model="linear", loss="huber"))
    assert_allclose([found.intercept_, *found.coef_], expected.coef, atol=1e-8)
    assert list(found.fit_.params) == ["intercept", "a", "b"]


def test_a_grid_search_over_a_pipeline_passes_the_weights_on(plane):
    x, y = plane
    weights = np.arange(150) % 4
    pipeline = make_pipeline(StandardScaler(), RobustRegressor())
    search = GridSearchCV(pipeline, {"robustregressor__loss": ["l2", "huber"]}, cv=3, error_score="raise")
    search.set_params(scoring="neg_median_absolute_error").fit(x, y, robustregressor__sample_weight=weights)
    assert search.best_params_ == {"robustregressor__loss": "huber"}
    copies = RobustRegressor().fit(x.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(search.predict(x), copies.predict(x), atol=1e-5)


def test_one_hot_columns_lose_their_last_level():
    frame = pd.DataFrame({"group": list("abcdefghij") * 8, "t": np.arange(80.0)})
    y = np.arange(80) % 10 + 0.5 * frame.t + np.random.default_rng(0).normal(0, 0.01, 80)
    encode = ColumnTransformer([("hot", OneHotEncoder(), ["group"])], remainder="passthrough")
    last = make_pipeline(encode, RobustRegressor()).fit(frame, y)[-1]
    assert last.columns_.tolist() == [*range(9), 10]
    assert_allclose(last.coef_, [*range(-9, 1), 0.5], atol=0.03)


def test_wide_data_are_interpolated_unless_a_penalty_settles_them():
    x = np.random.default_rng(0).normal(size=(6, 20))
    assert_allclose(RobustRegressor().fit(x, np.arange(6)).predict(x), np.arange(6), atol=1e-8)
    assert np.count_nonzero(RobustRegressor(loss="l2", penalties="ridge:1").fit(x, np.arange(6)).coef_) == 20


def test_constant_columns_leave_the_intercept():
    found = RobustRegressor(loss="l1").fit(np.full((5, 2), 0.1), [1, 2, 3, 4, 50])
    assert_allclose([found.intercept_, *found.coef_, *found.predict([[7, 8]])], [3, 0, 0, 3], atol=1e-8)


def test_neither_an_offset_nor_a_wild_row_drops_a_column(plane):
    x, y = plane
    assert_allclose(RobustRegressor().fit(x + 1e9, y).coef_, [2, -3], atol=0.05)
    x[0] = 1e8
    assert RobustRegressor().fit(x, y).columns_.tolist() == [0, 1]


def test_other_models_and_constraints(plane):
    x, y = plane
    assert_allclose(RobustRegressor(rc.Linear(intercept=False)).fit(x, y - 1).coef_, [2, -3], atol=0.05)
    assert RobustRegressor(constraints=lambda f: f["x2"] >= 0).fit(x, y).coef_[1] == pytest.approx(
        0, abs=1e-6
    )
    t = np.linspace(0, 3, 30)
    decay = RobustRegressor(rc.Nonlinear(lambda t, a, k: a * np.exp(-k * t), [1, 1]), "l2")
    assert_allclose(decay.fit(t[:, None], 5 * np.exp(-2 * t)).coef_, [5, 2], rtol=1e-6)


def test_without_scikit_learn_the_import_says_what_to_install():
    code = "import sys; sys.modules['sklearn'] = None; import robustcvx.sklearn"
    assert ".[sklearn]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
