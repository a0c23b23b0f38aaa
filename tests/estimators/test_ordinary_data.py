"""Ordinary data, with the right answer for each."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import clone, config_context
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    StratifiedKFold,
    cross_val_predict,
    cross_validate,
)

import c2s_cvx as c2s
from c2s_cvx.cli import main


def table(seed=0, n=600):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"who": np.arange(n) % 12, "x": rng.normal(size=n), "z": rng.normal(size=n)})
    return X, X.who / 4 + (1 + X.who % 3) * X.x + 0.3 * rng.normal(size=n), rng


def regressor(**options):
    return c2s.HierarchicalRegressor(user="who", **options)


def same(first, second):
    return np.allclose(first, second, atol=1e-4)


def test_a_constant_column_gets_no_weight():
    X, y, _ = table(n=8_000)
    model = c2s.SplitClassifier().fit(np.c_[X.x, X.z, np.full(len(X), 0.1)], y > -1)
    assert abs(np.ravel(model.coef_)[2]) < 1e-6


def test_rows_of_weight_zero_are_as_good_as_absent():
    X, y, _ = table()
    keep = X.index % 50 > 0
    fits = [
        regressor().fit(X.assign(x=X.x.where(keep, code)), y, sample_weight=1.0 * keep) for code in (0, -999)
    ]
    assert same(*(fit.predict(X) for fit in fits))


def test_the_targets_own_column_is_never_a_feature():
    X, y, _ = table()
    assert "y" not in regressor().fit(X.assign(y=y), y.to_numpy()).feature_labels_


def test_a_time_index_is_a_feature():
    X, y, _ = table()
    X, y = X.assign(t=X.index + 1), y + 0.05 * X.index
    assert regressor().fit(X[:500], y[:500]).score(X[500:], y[500:]) > 0.9


@pytest.mark.parametrize(
    "form", [lambda days: days.strftime("%Y-%m-%d"), lambda days: days, lambda days: days.date]
)
def test_dates_are_time(form):
    X, y, _ = table()
    X = X.assign(day=form(pd.Timestamp("2020-01-01") + pd.to_timedelta(X.index // 12 * 7, "D")))
    y = y + 0.5 * (X.index // 12)
    assert regressor().fit(X[:480], y[:480]).score(X[480:], y[480:]) > 0.9


@pytest.mark.parametrize("levels", [["10", "20", "30", "40"], ["0", "1", "2", "3+"], ["K", "1", "2", "3"]])
def test_codes_held_as_text_are_categories(levels):
    X, y, rng = table()
    code = rng.integers(4, size=len(X))
    X, y = X.assign(grade=np.array(levels)[code]), y + 5 * (code % 2)
    assert regressor().fit(X, y).score(X, y) > 0.95


def test_other_frames_give_the_same_model():
    X, y, rng = table()
    X = X.assign(
        grade=pd.Categorical(rng.choice(["1", "2", "3"], len(X))), colour=rng.choice(["red", "green"], len(X))
    )
    y = y + 5 * (X.grade == "2")
    wanted = regressor().fit(X, y).predict(X)
    for other in (pl.from_pandas(X), X.convert_dtypes(dtype_backend="pyarrow")):
        assert same(regressor().fit(other, y.to_numpy()).predict(other), wanted)


def test_an_array_follows_the_columns_of_the_frame_it_came_from():
    X, y, _ = table()
    X = pd.DataFrame(X.to_numpy())[[0, 2, 1]]
    model = c2s.HierarchicalRegressor(user=0).fit(X, y)
    assert same(model.predict(X.to_numpy()), model.predict(X))


def test_ids_keep_their_meaning(tmp_path):
    X, y, _ = table()
    wanted = regressor().fit(X, y).predict(X)
    joined = pd.concat([X[:300], X[300:].astype({"who": str})])
    assert same(regressor().fit(joined, y).predict(X), wanted)
    pairs = X.assign(who=[divmod(who, 4) for who in X.who])
    c2s.save_model(tmp_path / "m.npz", regressor().fit(pairs, y))
    assert same(c2s.load_model(tmp_path / "m.npz").predict(pairs), wanted)


def test_scikit_learn_selects_the_columns_that_matter_or_refuses():
    X, y, _ = table()
    for model in (c2s.HierarchicalRegressor(), c2s.SplitRegressor()):
        assert SelectFromModel(model, max_features=1).fit(X[["z", "x"]], y).get_feature_names_out() == ["x"]
    for model, rows in ((regressor(), X), (c2s.SplitRegressor(), X.astype({"who": str}))):
        with pytest.raises(ValueError, match="coef_"):
            SelectFromModel(model, max_features=1).fit(rows, y).get_feature_names_out()


def test_any_splitter_serves():
    X, y, _ = table()
    c2s.HierarchicalClassifier(user="who", cv=StratifiedKFold(3)).fit(X, y > 1)
    c2s.SplitClassifier(cv=StratifiedKFold(3)).fit(X[["x", "z"]], np.digitize(y, [0, 2]))
    c2s.SplitRegressor(cv=GroupKFold(3)).fit(X[["x", "z"]], np.c_[y, -y], groups=X.who)


def test_spent_folds_do_not_skip_the_tuning_in_silence():
    X, y, _ = table()
    model = regressor(cv=KFold(3).split(X)).fit(X, y)
    with pytest.raises(ValueError, match="cv gave no folds"):
        model.fit(X, y)


def test_scaling_within_tasks_is_refused():
    with pytest.raises(ValueError, match="scaling must be"):
        regressor(scaling="task").fit(*table()[:2])


def test_groups_reach_the_splitter_under_metadata_routing():
    X, y, _ = table()
    groups = X.index // 100
    for model in (
        regressor(cv=LeaveOneGroupOut()),
        c2s.SplitRegressor(cv=LeaveOneGroupOut(), penalty=[1, 9]),
    ):
        with config_context(enable_metadata_routing=True):
            run = cross_validate(
                model,
                X,
                y,
                cv=GroupKFold(2),
                params={"groups": groups},
                return_estimator=True,
                return_indices=True,
            )
        train = run["indices"]["train"][0]
        direct = model.fit(X.iloc[train], y.iloc[train], groups=groups[train])
        pd.testing.assert_frame_equal(run["estimator"][0].cv_results_, direct.cv_results_)


@pytest.mark.parametrize("model", ["auto", "paper"])
def test_the_chosen_parameters_refit_the_chosen_model(model):
    X, y, _ = table()
    tuned = regressor(model=model).fit(X, y)
    for again in (regressor(**tuned.best_params_), clone(regressor(lambdas=tuned.lambdas_))):
        assert same(again.fit(X, y).predict(X), tuned.predict(X))
        assert again.model_ == tuned.model_ and not hasattr(again, "cv_results_")


def test_ids_given_in_place_of_a_name_are_an_error_that_names_the_argument():
    X, y, _ = table()
    for ids in (X.who, list(X.who), X.who.to_numpy()):
        with pytest.raises(ValueError, match="user must be the name"):
            c2s.HierarchicalRegressor(user=ids).fit(X, y)


def test_a_date_is_the_same_id_as_its_timestamp(tmp_path):
    X, y, _ = table()
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(X.who, "D")
    c2s.save_model(tmp_path / "m.npz", model := regressor().fit(X.assign(who=days), y))
    for fitted in (model, c2s.load_model(tmp_path / "m.npz")):
        for form in (days, days.dt.date, days.astype(str)):
            assert fitted.score(X.assign(who=form), y) > 0.95


def test_split_does_not_depend_on_the_targets_units():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 6))
    Y = (X @ rng.normal(size=(6, 3)) + rng.normal(size=(400, 3))) * [1, 1, 1e4]
    assert r2_score(Y, c2s.SplitRegressor().fit(X, Y).predict(X), multioutput="raw_values").min() > 0.6


def pairs():
    rng = np.random.default_rng(0)
    items = pd.DataFrame({"size": rng.normal(size=30)})
    left, right = rng.integers(30, size=(2, 900))
    wins = 3 * (items["size"].to_numpy()[left] - items["size"].to_numpy()[right]) + rng.logistic(size=900) > 0
    return (
        c2s.HierarchicalRanker(first="left", second="right", items=items),
        pd.DataFrame({"left": left, "right": right}),
        wins,
    )


def test_false_is_a_loss_and_not_a_tie():
    ranker, X, wins = pairs()
    losses = [log_loss(wins, ranker.fit(X, y).predict_proba(X)[:, 1]) for y in (wins, 2 * wins - 1)]
    assert same(*losses)


def test_the_ranker_cross_validates_its_probabilities():
    ranker, X, wins = pairs()
    in_sample = log_loss(wins, ranker.fit(X, wins).predict_proba(X))
    for y in (wins, 2 * wins - 1):
        probabilities = cross_val_predict(ranker.set_params(zero="loss"), X, y, cv=3, method="predict_proba")
        assert probabilities.shape == (900, 2) and log_loss(wins, probabilities) < 1.1 * in_sample
    with pytest.raises(ValueError, match="y has 2"):
        cross_val_predict(ranker, X, np.where(X.left == X.right, 0, y), cv=3, method="predict_proba")


def test_cross_val_predict_does_not_turn_ties_into_losses():
    X = pd.DataFrame({"difference": np.random.default_rng(0).normal(size=300)})
    outcomes, folds = np.where(X.difference > 0, "win", "tie"), KFold(3)
    ranker = c2s.HierarchicalRanker(lambdas=(1, 1, 1))
    by_hand = [ranker.fit(X.iloc[a], outcomes[a]).predict_proba(X.iloc[b]) for a, b in folds.split(X)]
    with pytest.raises(ValueError, match="zero='tie'"):
        cross_val_predict(ranker, X, outcomes, cv=folds, method="predict_proba")
    found = cross_val_predict(ranker.set_params(zero="tie"), X, outcomes, cv=folds, method="predict_proba")
    np.testing.assert_allclose(found, np.vstack(by_hand), atol=1e-3)


def test_a_file_of_pairs_won_and_lost_as_one_and_zero(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = pd.DataFrame({"left": "p", "right": "q", "won": [1] * 700 + [0] * 300})
    X.to_csv("pairs.csv", index=False)
    words = ["fit", "pairs.csv", "--target", "won", "--first", "left", "--second", "right", "--out", "m.npz"]
    assert main(words) == 2 and main([*words, "--zero", "loss"]) == 0
    model = c2s.load_model("m.npz")
    assert model.predict_proba(X[["left", "right"]])[0, 1] == pytest.approx(0.7, abs=0.01)
    assert model.score(X[["left", "right"]], X.won) == 0.7


def test_zero_and_one_are_ambiguous_and_words_are_not():
    ranker, X, wins = pairs()
    with pytest.raises(ValueError, match=r"zero='loss'.*'tie'"):
        ranker.fit(X, wins.astype(int))
    assert same(
        ranker.fit(X, np.where(wins, "win", "loss")).predict_proba(X), ranker.fit(X, wins).predict_proba(X)
    )
    assert ranker.fit(X, np.where(wins, "win", "tie")).classes_.tolist() == [-1, 0, 1]
