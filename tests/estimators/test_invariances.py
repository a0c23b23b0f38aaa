"""Changes to a table that must not change what any estimator predicts, tuning included."""

import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import c2s_cvx as c2s

NAMES = ["regressor", "paper", "classifier", "ranker", "split regressor", "split classifier"]
every_estimator = pytest.mark.parametrize("name", NAMES)
seeds, few = st.integers(0, 10_000), settings(max_examples=3)


def case(name, seed, rows=120):
    """An estimator, a table with a column of each kind, and a target."""
    rng = np.random.default_rng(seed)
    who, day = rng.integers(6, size=rows), rng.integers(300, size=rows)
    X = pd.DataFrame(
        {
            "who": who,
            "x": rng.integers(-500, 500, rows) / 256,
            "count": rng.integers(9, size=rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
            "grade": rng.choice(["1", "2", "3"], rows),
        }
    )
    y = (X.x * (1 + who / 5) + who / 2 + day / 200 + (X.grade == "2") + rng.normal(size=rows)).to_numpy()
    above = y > np.median(y)
    return {
        "regressor": (c2s.HierarchicalRegressor(user="who"), X, y),
        "paper": (c2s.HierarchicalRegressor(user="who", model="paper", cv=2), X, y),
        "classifier": (c2s.HierarchicalClassifier(user="who"), X, above),
        "ranker": (c2s.HierarchicalRanker(user="who"), X[["who", "x", "count"]], above),
        "split regressor": (c2s.SplitRegressor(penalty=[1, 10, 100]), X, np.c_[y, y + X.x]),
        "split classifier": (c2s.SplitClassifier(penalty=[0.3, 3]), X, above),
    }[name]


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def assert_same(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-3 * np.std(expected))


@every_estimator
@few
@given(seeds)
def test_the_frame_library(name, seed):
    model, X, y = case(name, seed)
    expected = scores(model.fit(X, y), X)
    for other in (pl.from_pandas(X), pa.table(X), pa.table(X).to_pandas(types_mapper=pd.ArrowDtype)):
        assert_same(scores(model.fit(other, y), other), expected)


@every_estimator
@few
@given(seeds, st.data())
def test_the_dtype(name, seed, data):
    model, X, y = case(name, seed)
    expected = scores(model.fit(X, y), X)
    dtypes = {
        "who": [float, ">i4", "Int64", object, *[str, "category"] * ("split" not in name)],
        "x": ["float32", ">f8", "Float64", object, str],
        "count": ["uint8", ">i2", float, "int64[pyarrow]"],
        "day": [str, object, "datetime64[s]", "period[D]"],
        "grade": [object, "category", "string"],
    }
    other = X.astype({column: data.draw(st.sampled_from(dtypes[column])) for column in X})
    assert_same(scores(model, other), expected)
    assert_same(scores(model.fit(other, y), X), expected)


@every_estimator
@few
@given(seeds)
def test_the_order_of_rows_and_columns(name, seed):
    model, X, y = case(name, seed)
    rows, columns = map(np.random.default_rng(seed).permutation, X.shape)
    assert_same(scores(model.fit(X.iloc[rows, columns], y[rows]), X), scores(model.fit(X, y), X))


@every_estimator
@few
@given(seeds, st.integers(-8, 8), st.integers(-8, 8))
def test_units(name, seed, column_power, target_power):
    model, X, y = case(name, seed)
    expected = scores(model.fit(X, y), X)
    other = X.assign(x=(X.x + 1000 * (name != "ranker")) * 10.0**column_power)
    units = 1 if y.dtype == bool else 10.0**target_power if y.ndim == 1 else np.array([10.0**target_power, 3])
    assert_same(scores(model.fit(other, y if y.dtype == bool else y * units), other) / units, expected)


@every_estimator
@few
@given(seeds)
def test_rows_of_weight_zero(name, seed):
    model, X, y = case(name, seed)
    junk = X[:20].assign(x=-999.0, who=np.arange(20), **{"grade": "new"} if "grade" in X else {})
    padded = pd.concat([junk, X]), np.r_[y[20:40], y], np.arange(20 + len(y)) >= 20
    assert_same(scores(model.fit(*padded), X), scores(model.fit(X, y), X))


@every_estimator
@few
@given(seeds)
def test_saving_and_loading(name, seed):
    model, X, y = case(name, seed)
    model.fit(X, y)
    copies = [pickle.loads(pickle.dumps(model))]
    with tempfile.TemporaryDirectory() as folder:
        c2s.save_model(Path(folder) / "model.npz", model)
        copies.append(c2s.load_model(Path(folder) / "model.npz"))
    for copy in copies:
        np.testing.assert_array_equal(scores(copy, X), scores(model, X))
