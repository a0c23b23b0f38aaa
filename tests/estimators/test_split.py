import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifierCV, RidgeCV
from sklearn.metrics import f1_score, log_loss, r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import c2s_cvx as c2s
from c2s_cvx.datasets import planted_split
from c2s_cvx.estimators.split import SplitClassifier, SplitRegressor
from c2s_cvx.estimators.split.tuning import CrossValidation

SIZES = (6, 9, 12)
rng = np.random.default_rng(0)
Theta = planted_split(n_tasks=6, n_rows=1, view_sizes=SIZES, n_topics=2).Theta / 15
X, X_test = rng.standard_normal((90, 27)), rng.standard_normal((600, 27))
Y, Y_test = (rows @ Theta + 1.5 + 1.5 * rng.standard_normal((len(rows), 6)) for rows in (X, X_test))


# The regressor is checked with its search, and the classifier, whose search is the same code, without.
@parametrize_with_checks(
    [SplitRegressor(), SplitClassifier(penalty=1.0), SplitClassifier(loss="squared", penalty=1.0)]
)
def test_scikit_learn_accepts_them(estimator, check):
    check(estimator)


def test_the_default_regressor_beats_ridge_and_shows_its_search():
    model = SplitRegressor(SIZES).fit(X, Y)
    ridge = RidgeCV(np.logspace(-2, 3, 12)).fit(X, Y)
    assert model.score(X_test, Y_test) > r2_score(Y_test, ridge.predict(X_test))
    assert model.solution_.status == "stationary"
    results = model.cv_results_
    assert {"model", "penalty", "mean_loss", "std_loss"} <= set(results)
    assert results["penalty"].min() < model.penalty_ < results["penalty"].max()
    assert model.penalty_ == results["penalty"][results["mean_loss"].idxmin()]


def test_the_number_of_topics_is_tuned_when_asked():
    model = SplitRegressor(SIZES, n_topics="auto").fit(X, Y)
    assert list(model.cv_results_["model"].unique()) == ["1 topic", "2 topics", "4 topics", "6 topics"]
    assert model.n_topics_ > 1
    assert model.solution_.B.any(axis=0).sum() == 2


def test_noiseless_targets_drive_the_penalty_down():
    assert SplitRegressor(SIZES, n_topics=2).fit(X, X @ Theta).score(X_test, X_test @ Theta) > 1 - 1e-6


def test_the_default_classifier_gives_good_probabilities():
    model = SplitClassifier(SIZES).fit(X, (Y > 0).astype(int))
    ridge, truth = RidgeCV(np.logspace(-2, 3, 12)).fit(X, Y > 0), Y_test > 0
    probabilities = model.predict_proba(X_test)
    assert roc_auc_score(truth, probabilities) > roc_auc_score(truth, ridge.predict(X_test))
    assert log_loss(truth.ravel(), probabilities.ravel()) < 0.45
    assert probabilities.mean() == pytest.approx(truth.mean(), abs=0.05)
    np.testing.assert_array_equal(model.predict(X_test), probabilities > 0.5)
    assert not hasattr(SplitClassifier(loss="squared"), "predict_proba")


def test_labels_come_back_as_they_went_in():
    model = SplitClassifier(SIZES, penalty=1.0)
    assert set(model.fit(X, np.sign(Y)).predict(X).ravel()) == {-1, 1}
    names = np.array(["low", "middle", "high"])[np.digitize(Y[:, 0], [0, 3])]
    assert model.fit(X, names).score(X, names) > 0.7
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize(
    ("model", "y"), [(SplitRegressor(SIZES), Y), (SplitClassifier(SIZES, penalty=1.0), Y > 0)]
)
def test_units_containers_and_pickling_change_nothing(model, y):
    def scores(fitted, rows):
        return getattr(fitted, "decision_function", fitted.predict)(rows)

    expected = scores(pickle.loads(pickle.dumps(clone(model).fit(X, y))), X_test)
    for change in (
        lambda rows: rows * np.logspace(-8, 8, 27) + np.logspace(-5, 11, 27),
        pd.DataFrame,
        sparse.csr_array,
    ):
        np.testing.assert_allclose(
            scores(clone(model).fit(change(X), y), change(X_test)), expected, atol=0.02
        )


def test_a_constant_column_gets_no_weight():
    rows = np.c_[X[:, :-1], np.full(len(X), 0.1)]
    assert not SplitRegressor(SIZES, penalty=1.0).fit(rows, Y).coef_[:, -1].any()


@pytest.mark.parametrize(("kind", "y"), [(SplitRegressor, Y), (SplitClassifier, (Y > 0).astype(int))])
def test_a_pipeline_in_a_grid_search_and_a_refit(kind, y):
    pipeline, step = make_pipeline(StandardScaler(), kind(SIZES)), kind.__name__.lower()
    search = GridSearchCV(pipeline, {f"{step}__penalty": [1e9, 1.0]}, cv=2).fit(X, y)
    assert search.best_params_ == {f"{step}__penalty": 1.0}
    refitted = kind(SIZES, penalty=[5.0, 50.0]).fit(X, y).set_params(penalty=1.0).fit(X, y)
    assert refitted.cv_results_.empty
    np.testing.assert_array_equal(refitted.coef_, kind(SIZES, penalty=1.0).fit(X, y).coef_)


def test_two_jobs_on_read_only_data_give_the_serial_result():
    rows = X.copy()
    rows.setflags(write=False)
    model = SplitRegressor(SIZES, penalty=[3.0, 30.0], cv=ShuffleSplit(2, random_state=0))
    serial, parallel = (clone(model).set_params(n_jobs=jobs).fit(rows, Y) for jobs in (None, 2))
    pd.testing.assert_frame_equal(serial.cv_results_, parallel.cv_results_)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (SplitRegressor([3, 4]), Y, "view_sizes add up to 7, but X has 27 columns"),
        (SplitRegressor(penalty=-1), Y, "penalty must be"),
        (SplitRegressor(penalty=[]), Y, "at least one candidate"),
        (SplitRegressor(n_topics="many"), Y, "n_topics"),
        (SplitRegressor([27], views=[[0]]), Y, "views or view_sizes, not both"),
        (SplitRegressor(views={"a": [0, 1], "b": [1]}), Y, "column 1 is in 'a' and again in 'b'"),
        (SplitRegressor(views={"a": [0], "b": ["size"]}), Y, "views: 'b': .*'size'"),
        (SplitRegressor(views={"a": []}), Y, "'a' has no columns"),
        (SplitRegressor(views="size"), Y, "views must map names"),
        (SplitRegressor(), np.c_[Y, np.full(90, np.nan)], "task 'y6' has no target"),
        (SplitRegressor(), np.c_[Y, np.full(90, np.inf)], "y has inf at row 0, column 6"),
        (SplitRegressor(cv=1), Y, "cv must be"),
        (SplitClassifier(loss="hinge"), Y > 0, "loss must be one of 'auto', 'squared', 'logistic'"),
        (SplitClassifier(), np.digitize(Y, [0, 3]), "has 3 classes"),
        (SplitClassifier(), np.ones(90), "only one class"),
    ],
)
def test_bad_settings_are_named(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


def test_a_stray_cell_is_named_and_a_row_number_is_left_out():
    frame = pd.DataFrame({"size": X[:, 0], "age": X[:, 1].astype(object), "id": np.arange(90)})
    with pytest.warns(UserWarning, match=r"left out .*\['id'\]"):
        assert not SplitRegressor(penalty=1.0).fit(frame, Y).coef_[:, 2].any()
    frame.loc[7, "age"] = "3,5"
    with pytest.raises(ValueError, match="column 'age', row 7 has '3,5'"):
        SplitRegressor().fit(frame, Y)


FRAME = pd.DataFrame(X).add_prefix("x")
VIEWS = {"first": list(FRAME)[:6], "second": list(FRAME)[6:15], "third": list(FRAME)[15:]}


def test_views_by_name_find_their_columns_in_any_order():
    expected = SplitRegressor(SIZES, penalty=3.0).fit(X, Y)
    shuffled = FRAME.sample(frac=1, axis=1, random_state=0).assign(unused="text")
    model = SplitRegressor(views=VIEWS, penalty=3.0).fit(shuffled, Y)
    np.testing.assert_allclose(model.predict(FRAME), expected.predict(X), atol=1e-8)
    np.testing.assert_allclose(model.coef_ @ shuffled.assign(unused=1.0).T, expected.coef_ @ X.T, atol=1e-8)


def test_a_text_column_widens_its_view_and_shows_in_the_summary():
    frame = FRAME.assign(side=np.where(X_test[:90, 0] > 0, "left", "right\x1b[2J"))
    y = pd.DataFrame(Y + 50 * (frame[["side"]].to_numpy() == "left"), columns=list("abcdef"))
    summary = SplitRegressor(views={**VIEWS, "seat": "side"}, penalty=0.3).fit(frame, y).summary()
    assert summary.views["features"].to_dict() == {"first": 6, "second": 9, "third": 12, "seat": 2}
    assert summary.views[summary.topics.index[0]]["seat"] > 0.9
    assert list(summary.tasks.index) == list("abcdef")
    assert "side=" in str(summary)
    assert "\x1b" not in str(summary)


@pytest.mark.parametrize(("kind", "y"), [(SplitRegressor, Y), (SplitClassifier, Y > 0)])
def test_whole_weights_are_repeated_rows(kind, y):
    counts = np.random.default_rng(1).integers(0, 4, 90)
    weighted = kind(SIZES, n_topics=2, penalty=3.0).fit(X, y, sample_weight=counts)
    repeated = clone(weighted).fit(np.repeat(X, counts, axis=0), np.repeat(y, counts, axis=0))
    assert weighted.solution_.objective == pytest.approx(repeated.solution_.objective, rel=1e-6)
    np.testing.assert_allclose(weighted.coef_, repeated.coef_, atol=2e-3)


def test_a_missing_target_leaves_the_row_to_the_other_tasks():
    # Which rows are missing depends on X, so centring alone would leave the intercepts wrong.
    missing = X[:, :6] > 0.5
    assert missing.any(axis=1).mean() > 0.8
    model = SplitRegressor(SIZES).fit(X, np.where(missing, np.nan, Y))
    assert model.score(X_test, Y_test) > SplitRegressor(SIZES).fit(X, Y).score(X_test, Y_test) - 0.1
    np.testing.assert_allclose(((Y - model.predict(X)) * ~missing).sum(axis=0), 0, atol=1e-8)

    labels = pd.DataFrame(Y > 0).astype("boolean").mask(missing)
    classifier = SplitClassifier(SIZES, penalty=1.0).fit(X, labels)
    assert roc_auc_score(Y_test > 0, classifier.decision_function(X_test)) > 0.85
    assert classifier.predict(X).dtype == bool
    names = np.where(missing[:, 0], None, np.where(Y[:, 0] > 0, "yes", "no"))
    dropped = clone(classifier).fit(X[~missing[:, 0]], names[~missing[:, 0]])
    np.testing.assert_allclose(classifier.fit(X, names).predict_proba(X), dropped.predict_proba(X))


@pytest.mark.parametrize("winner", ["logistic", "squared"])
def test_on_nearly_separable_classes_either_loss_gives_good_probabilities(monkeypatch, winner):
    rng = np.random.default_rng(0)
    classes = rng.integers(8, size=1200)
    rows, labels = (
        0.8 * rng.standard_normal((8, 90))[classes] + rng.standard_normal((1200, 90)),
        np.eye(8)[classes],
    )
    if winner == "squared":  # it wins on real digits, but not on Gaussian clusters
        monkeypatch.setattr(CrossValidation, "log_loss", lambda search: 0.01 * (search.calibration is None))
    model = SplitClassifier([15] * 6).fit(rows[:200], labels[:200])
    ridge = RidgeClassifierCV(np.logspace(-2, 5, 15)).fit(rows[:200], labels[:200])
    ours, theirs = (
        f1_score(labels[200:], each.predict(rows[200:]), average="macro") for each in (model, ridge)
    )
    assert model.loss_ == winner
    assert ours >= theirs - 0.005
    assert log_loss(labels[200:].ravel(), model.predict_proba(rows[200:]).ravel()) < 0.02


@pytest.mark.parametrize(
    ("kind", "y"),
    [
        (SplitRegressor, Y[:, 0]),
        (SplitClassifier, Y > 0),
        (SplitClassifier, np.digitize(Y[:, 0], [0, 3]).astype(str)),
    ],
)
def test_a_saved_model_predicts_and_summarises_alike(tmp_path, kind, y):
    model = kind(views=VIEWS, penalty=3.0).fit(FRAME, y)
    c2s.save_model(path := tmp_path / "model.npz", model)
    loaded = c2s.load_model(path)
    np.testing.assert_array_equal(loaded.predict(FRAME), model.predict(FRAME))
    assert (str(loaded.summary()), loaded.get_params()) == (str(model.summary()), model.get_params())
    np.savez(path, **{**np.load(path), "slopes": np.ones((2, 2))})
    with pytest.raises(ValueError, match="weights do not match"):
        c2s.load_model(path)


def test_the_table_of_views_shows_every_topic():
    random = np.random.default_rng(0)
    features = random.normal(size=(200, 24))
    model = c2s.SplitRegressor(view_sizes=[12, 12], n_topics=10, penalty=0.01, p=2)
    text = str(model.fit(features, features @ random.normal(size=(24, 10))).summary())
    views, tasks = (
        next(line for line in text.splitlines() if line.split()[:1] == [word]) for word in ("view", "task")
    )
    assert views.count("topic") == tasks.count("topic") or any(mark in text for mark in ("…", "...", "more"))


@pytest.mark.parametrize("kind", [SplitRegressor, SplitClassifier])
def test_a_list_of_designs_is_pointed_to_stacked_rows(kind):
    with pytest.raises(ValueError, match="stack the designs"):
        kind().fit([np.ones((4, 3)), np.ones((5, 3))], [np.ones(4), np.ones(5)])
