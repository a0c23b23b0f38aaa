"""90% intervals on seeded simulations, within each kind of row."""

import numpy as np
import pandas as pd
import pytest

import c2s_cvx as c2s

SUBJECTS, VISITS = 900, 12
NOISES = {
    "normal": lambda random, signal: signal + random.normal(size=len(signal)),
    "growing": lambda random, signal: signal + np.exp(signal / 4) * random.normal(size=len(signal)),
    "t": lambda random, signal: signal + random.standard_t(3, len(signal)),
    "poisson": lambda random, signal: random.poisson(np.exp(6 + signal / 2)),
    "linear": lambda random, signal: random.poisson(random.gamma(np.exp(6 + signal / 2) / 9, 9)),
    "square": lambda random, signal: random.poisson(
        np.exp(6 + signal / 2) * random.gamma(6, 1 / 6, len(signal))
    ),
}


def visits(seed=0):
    """Subjects with correlated intercepts and slopes, seen never, once, often, or in their first visits."""
    random = np.random.default_rng(seed)
    subject, visit = np.divmod(np.arange(SUBJECTS * VISITS), VISITS)
    X = pd.DataFrame({"subject": subject, "visit": visit, "x": random.normal(size=len(visit))})
    own = random.multivariate_normal([0, 0], [[1, 0.1], [0.1, 0.03]], SUBJECTS)[subject]
    kind = np.array(["never", "once", "often", "forecast"])[subject % 4]
    train = np.select(
        [kind == "once", kind == "often", kind == "forecast"],
        [visit == subject // 4 % VISITS, random.random(len(X)) < 0.6, visit < 5],
        False,
    )
    return X, own[:, 0] + own[:, 1] * visit + X.x.to_numpy(), kind, train, random


def covers(noise, seed=0, **options):
    X, signal, kind, train, random = visits(seed)
    y = NOISES[noise](random, signal)
    model = c2s.HierarchicalRegressor(user="subject", **options).fit(X[train], y[train])
    lower, upper = model.predict_interval(X[~train]).T
    held = pd.Series((lower <= y[~train]) & (y[~train] <= upper))
    fifths = held.groupby(pd.qcut(model.predict(X[~train]), 5, labels=False)).mean()
    return dict(held.groupby(kind[~train]).mean(), first=fifths[0], last=fifths[4], all=held.mean())


@pytest.mark.parametrize(
    ("noise", "loss"),
    [
        ("normal", "squared"),
        ("growing", "squared"),
        ("normal", "huber"),
        ("poisson", "poisson"),
        ("linear", "poisson"),
        ("square", "poisson"),
    ],
)
def test_intervals_cover_within_each_kind_of_row(noise, loss):
    found = covers(noise, loss=loss)
    assert found == pytest.approx(dict.fromkeys(found, 0.9), abs=0.04)


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_intervals_cover_heavy_tails(loss):
    assert covers("t", loss=loss)["all"] == pytest.approx(0.9, abs=0.04)


def test_intervals_cover_where_the_variances_come_from_a_sample(monkeypatch):
    monkeypatch.setattr("c2s_cvx.estimators.hierarchical.models._MIXED_WORK", 1)
    monkeypatch.setattr("c2s_cvx.estimators.hierarchical.models._SAMPLE_WORK", 1)
    monkeypatch.setattr("c2s_cvx.estimators.folds._LEAST_ROWS", 1_500)
    found = covers("normal")
    assert found == pytest.approx(dict.fromkeys(found, 0.9), abs=0.04)


def test_forecasts_are_covered_where_the_default_chooses_the_papers_model():
    X, _, kind, train, random = visits()
    own = random.multivariate_normal([0, 0], [[10, 1], [1, 0.3]], SUBJECTS)
    own = (own * (random.random((SUBJECTS, 1)) < 0.1))[X.subject]
    y = NOISES["normal"](random, own[:, 0] + own[:, 1] * X.visit + X.x)
    model = c2s.HierarchicalRegressor(user="subject").fit(X[train], y[train])
    assert model.lambdas_[2] > 0
    ahead = (kind == "forecast") & ~train
    assert y[ahead].between(*model.predict_interval(X[ahead]).T).mean() == pytest.approx(0.9, abs=0.04)


def test_intervals_allow_for_a_rows_weight():
    X, signal, _, train, random = visits()
    weight = random.choice([1, 25], len(X))
    y = signal + 5 * random.normal(size=len(X)) / np.sqrt(weight)
    model = c2s.HierarchicalRegressor(user="subject").fit(X[train], y[train], weight[train])
    lower, upper = model.predict_interval(X, sample_weight=weight).T
    held = pd.Series((lower <= y) & (y <= upper))[~train]
    np.testing.assert_allclose(held.groupby(weight[~train]).mean(), 0.9, atol=0.03)


def test_the_origin_of_time_changes_nothing():
    X, signal, _, train, random = visits()
    y = NOISES["normal"](random, signal)
    found = [
        c2s.HierarchicalRegressor(user="subject").fit(rows[train], y[train]).predict_interval(rows)
        for rows in (X, X.assign(visit=X.visit + 1990))
    ]
    np.testing.assert_allclose(*found, atol=1e-5)
