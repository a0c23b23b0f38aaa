import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import c2s_cvx as c2s
from c2s_cvx.files import read_arrays, write_arrays
from reference.benchmarks.hierarchical_workloads import draw
from tests.instances import ratings

FRAME, Y = ratings()
LABELS = np.where(Y.median() < Y, "yes", "no")
IDS = {"attribute": "topic", "user": "rater"}
FIXED = {**IDS, "lambdas": (3, 3, 3)}


def comparisons(seed=0, size=600):
    """Pairs of items on which two judges agree and a third holds the opposite view."""
    generator = np.random.default_rng(seed)
    items = pd.DataFrame(
        {"height": generator.normal(size=12), "make": list("abc") * 4}, [f"item{i}" for i in range(12)][::-1]
    )
    left, right = generator.integers(12, size=(2, size))
    judge = generator.integers(3, size=size)
    margin = np.where(judge == 2, -3, 3) * (items.height.to_numpy()[left] - items.height.to_numpy()[right])
    y = np.sign(margin + generator.logistic(size=size)) * (np.abs(margin) > 0.3)
    return pd.DataFrame({"judge": judge, "left": items.index[left], "right": items.index[right]}), y, items


PAIRS, OUTCOMES, ITEMS = comparisons()
RANKER = c2s.HierarchicalRanker(user="judge", first="left", second="right", items=ITEMS)
every_estimator = pytest.mark.parametrize(
    ("estimator", "X", "y"),
    [
        (c2s.HierarchicalRegressor(**IDS), FRAME, Y),
        (c2s.HierarchicalClassifier(**IDS), FRAME, LABELS),
        (RANKER, PAIRS, OUTCOMES),
    ],
    ids=["regressor", "classifier", "ranker"],
)


@pytest.mark.parametrize(
    "estimator", [c2s.HierarchicalRegressor(cv=2), c2s.HierarchicalClassifier(cv=2)], ids=str
)
def test_scikit_learns_checks(estimator):
    reason = "repeated rows fall in different folds, so cross-validation sees other data than with weights"
    expected = {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}
    check_estimator(estimator, expected_failed_checks=expected, on_skip=None)


@every_estimator
def test_pipelines_searches_clones_and_pickles(estimator, X, y):
    name = type(estimator).__name__.lower()
    folds = c2s.WithinTaskKFold(2, attribute=estimator.attribute, user=estimator.user)
    search = GridSearchCV(
        make_pipeline(clone(estimator)), {f"{name}__lambdas": [(1, 1, 1), (1e4, 1e4, 1e4)]}, cv=folds
    ).fit(X, y)
    assert search.best_params_ == {f"{name}__lambdas": (1, 1, 1)} and search.best_score_ > 0.7
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


@every_estimator
def test_a_saved_model_predicts_the_same(estimator, X, y, tmp_path):
    fitted = clone(estimator).fit(X, y)
    assert fitted.solution_.status == "optimal" and fitted.solution_.relative_gap <= 1e-8
    c2s.save_model(tmp_path / "model.npz", fitted)
    loaded = c2s.load_model(tmp_path / "model.npz")
    for method in ("predict", "predict_proba"):
        if hasattr(fitted, method):
            np.testing.assert_array_equal(getattr(loaded, method)(X), getattr(fitted, method)(X))
    pd.testing.assert_frame_equal(loaded.user_coef_, fitted.user_coef_)


def test_a_saved_model_predicts_the_same_in_a_new_process(tmp_path):
    fitted = c2s.HierarchicalRegressor(**FIXED).fit(FRAME, Y)
    c2s.save_model(tmp_path / "model.npz", fitted)
    FRAME.to_csv(tmp_path / "rows.csv", index=False)
    command = [sys.executable, "-m", "c2s_cvx", "predict", tmp_path / "model.npz", tmp_path / "rows.csv"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [float(line.split(",")[-1]) for line in lines[1:]] == fitted.predict(FRAME).tolist()


def test_a_model_file_of_format_1_still_opens():
    model = c2s.load_model(Path(__file__).parent / "model-format-1.npz")
    row = pd.DataFrame(
        {"topic": ["shiny"], "rater": ["u1"], "price": [40.0], "heel": [0.5], "colour": ["red"]}
    )
    assert model.predict_proba(row)[0, 1] == pytest.approx(0.034003734062624864, rel=1e-9)
    assert model.classes_.tolist() == ["no", "yes"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 4}, "Upgrade"),
        ({"description": "{}"}, "damaged"),
        ({"common": np.zeros(2)}, "do not match"),
    ],
)
def test_a_newer_or_damaged_model_file_is_refused(tmp_path, change, message):
    write_arrays(tmp_path / "model.npz", read_arrays(Path(__file__).parent / "model-format-1.npz") | change)
    with pytest.raises(ValueError, match=message):
        c2s.load_model(tmp_path / "model.npz")


@pytest.mark.parametrize("scaling", ["standard", None])
@pytest.mark.parametrize("intercept", [True, False])
def test_labelled_coefficients_are_in_the_datas_units(scaling, intercept):
    model = c2s.HierarchicalRegressor(
        **IDS, lambdas=(0.3, 0.3, 0.3), scaling=scaling, fit_intercept=intercept
    ).fit(FRAME, Y)
    design = pd.get_dummies(FRAME[["price", "heel", "colour"]], prefix_sep="=").assign(**{"(intercept)": 1})
    weights = (
        model.common_coef_.to_numpy()
        + model.attribute_coef_.loc[FRAME.topic].to_numpy()
        + model.user_coef_.loc[list(zip(FRAME.topic, FRAME.rater, strict=True))].to_numpy()
    )
    expected = (design[model.feature_labels_].to_numpy(float) * weights).sum(axis=1)
    np.testing.assert_allclose(model.predict(FRAME), expected, atol=1e-10)
    np.testing.assert_allclose(expected, model.solution_.fitted + intercept * Y.mean(), atol=1e-10)


def test_without_penalties_or_ids_it_is_ordinary_regression():
    X, weights = FRAME[["price", "heel"]], 1 + np.arange(len(Y)) % 4
    for ours, theirs, y in (
        (c2s.HierarchicalRegressor(lambdas=(0, 0, 0)), LinearRegression(), Y),
        (
            c2s.HierarchicalClassifier(lambdas=(0, 0, 0)),
            LogisticRegression(C=1e12, tol=1e-12, solver="newton-cholesky"),
            LABELS,
        ),
    ):
        ours.fit(X, y, weights), theirs.fit(X, y, weights)
        np.testing.assert_allclose(
            [*ours.coef_, ours.intercept_], np.r_[theirs.coef_.ravel(), theirs.intercept_], rtol=1e-3
        )


def test_unseen_users_attributes_and_categories():
    model = c2s.HierarchicalRegressor(**IDS).fit(FRAME, Y)
    rows = pd.DataFrame(
        {"topic": ["shiny", "new"], "rater": ["new", "u1"], "price": 1.0, "heel": 2.0, "colour": "pink"}
    )
    x = np.array([1, 2, 0, 0, 0, 1])
    common = x @ model.common_coef_
    shared = model.group_coef_["rater"].reindex(columns=model.feature_labels_, fill_value=0).loc["u1"]
    expected = [common + x @ model.attribute_coef_.loc["shiny"], common + x @ shared]
    np.testing.assert_allclose(model.predict(rows), expected)
    assert model.count_unseen(rows) == {"topic": 1, "rater": 1, "colour": 2}


@pytest.mark.parametrize(("ids", "empty"), [({"attribute": "topic"}, 2), ({"user": "rater"}, 1)])
def test_either_id_may_be_left_out(ids, empty):
    model = c2s.HierarchicalRegressor(**ids, features=["price", "heel"]).fit(FRAME, Y)
    assert model.solution_.nonzeros[empty] == 0 < model.solution_.nonzeros[3 - empty]


def test_the_units_of_columns_targets_and_weights_do_not_matter():
    expected = c2s.HierarchicalRegressor(**IDS).fit(FRAME, Y).predict(FRAME)
    other = FRAME.assign(price=1e6 * FRAME.price + 1e9, heel=1e-7 * FRAME.heel, same=0.1)
    model = c2s.HierarchicalRegressor(**IDS).fit(other, 1e-6 * Y, sample_weight=np.full(len(Y), 1e3))
    np.testing.assert_allclose(1e6 * model.predict(other), expected, atol=1e-3)


def test_rows_of_zero_weight_have_no_say():
    weights = np.arange(len(Y)) % 5 > 0
    fits = [
        c2s.HierarchicalRegressor(**IDS).fit(FRAME, y, weights).predict(FRAME) for y in (Y, Y + 99 * ~weights)
    ]
    np.testing.assert_allclose(*fits, atol=1e-8)


def test_ids_match_across_types_and_arrays_work_by_position():
    frame = FRAME.assign(rater=FRAME.rater.str[1:].astype(int))
    model = c2s.HierarchicalRegressor(**FIXED).fit(frame, Y)
    for kind in (str, float, "category"):
        np.testing.assert_array_equal(
            model.predict(frame.astype({"rater": kind}).iloc[:, ::-1]), model.predict(frame)
        )
    by_position = c2s.HierarchicalRegressor(0, 1, lambdas=(3, 3, 3)).fit(frame.to_numpy(), Y)
    np.testing.assert_allclose(by_position.predict(frame.to_numpy().tolist()), model.predict(frame))


def test_a_refit_carries_nothing_over():
    model = c2s.HierarchicalRegressor(**IDS).fit(FRAME, Y).set_params(lambdas=(3, 3, 3))
    np.testing.assert_array_equal(
        model.fit(FRAME, Y).predict(FRAME), clone(model).fit(FRAME, Y).predict(FRAME)
    )
    assert model.model_ == "paper" and not hasattr(model, "cv_results_")


def test_five_folds_with_tiny_tasks_in_sorted_rows():
    keep = np.r_[0:2, 12:13, 24 : len(Y)]
    frame = FRAME.iloc[keep]
    tests = [test for _, test in c2s.WithinTaskKFold(5, **IDS).split(frame)]
    assert sorted(np.concatenate(tests)) == list(range(len(keep)))
    counts = pd.DataFrame([frame.iloc[test].groupby(["topic", "rater"]).size() for test in tests]).fillna(0)
    assert (counts.max() - counts.min()).max() == 1
    assert c2s.HierarchicalRegressor(**IDS).fit(frame, Y.iloc[keep]).score(frame, Y.iloc[keep]) > 0.9
    assert (
        c2s.HierarchicalRegressor(**IDS, cv=KFold(3)).fit(frame, Y.iloc[keep]).solution_.status == "optimal"
    )


@pytest.mark.parametrize(
    ("step", "ids", "message"),
    [
        (StandardScaler(), {"user": "rater"}, "set_output"),
        (StandardScaler(), {"user": 0}, "scale or move"),
        (StandardScaler().set_output(transform="pandas"), {"user": "rater"}, "scale or move"),
        (
            make_column_transformer((StandardScaler(), ["heel"]), remainder="passthrough"),
            {"user": 0},
            "scale or move",
        ),
    ],
)
def test_ids_scaled_or_moved_by_an_earlier_step_are_an_error(step, ids, message):
    frame = FRAME[["rater", "heel"]].assign(rater=FRAME.rater.str[1:].astype(int))
    with pytest.raises(ValueError, match=message):
        make_pipeline(step, c2s.HierarchicalRegressor(**ids)).fit(frame, Y)


def test_ids_and_the_target_are_not_features():
    numbers = np.random.default_rng(0).permutation(len(Y))
    frame = FRAME.assign(n=numbers, code=[f"r{i}" for i in numbers], item_id=numbers % 7, rating=Y)
    with pytest.warns(UserWarning, match=r"\['code', 'item_id'\]"):
        model = c2s.HierarchicalRegressor(**FIXED).fit(frame, frame.rating)
    assert model.encoding_.names() == ["price", "heel", "colour", "n"]
    assert c2s.HierarchicalRegressor(**FIXED, features=["item_id"]).fit(frame, Y).feature_labels_ == [
        "item_id",
        "(intercept)",
    ]


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("price", "tbc", "column 'price', row 7 has 'tbc'"),
        ("price", np.nan, "column 'price', row 7 is empty"),
        ("price", np.inf, "row 7 has 'inf'"),
        ("rater", None, "column 'rater', row 7 is empty"),
    ],
)
def test_a_bad_cell_is_named(column, cell, message):
    frame = FRAME.astype({column: float if isinstance(cell, float) else object})
    frame.loc[7, column] = cell
    with pytest.raises(ValueError, match=message):
        c2s.HierarchicalRegressor(**FIXED).fit(frame, Y)


@pytest.mark.parametrize(
    ("y", "found"), [(np.ones(len(Y)), "1 class:"), (np.arange(len(Y)) % 3, "3 classes: 0, 1, 2")]
)
def test_a_classifier_needs_two_classes(y, found):
    with pytest.raises(ValueError, match=f"two classes, but has {found}"):
        c2s.HierarchicalClassifier(**IDS).fit(FRAME, y)


def test_probabilities_beat_a_pooled_model_and_need_the_logistic_loss():
    train, test = next(c2s.WithinTaskKFold(3, **IDS).split(FRAME))
    losses = [
        log_loss(LABELS[test], model.fit(FRAME.iloc[train], LABELS[train]).predict_proba(FRAME.iloc[test]))
        for model in (
            c2s.HierarchicalClassifier(**IDS),
            c2s.HierarchicalClassifier(features=["price", "heel"]),
        )
    ]
    assert losses[0] < 0.8 * losses[1]
    assert not hasattr(c2s.HierarchicalClassifier(loss="squared"), "predict_proba")


def test_the_ranker_finds_the_contrary_judge_and_is_antisymmetric():
    ranker = clone(RANKER).fit(PAIRS, OUTCOMES)
    assert (
        ranker.score_items(user=0).corr(ITEMS.height) > 0.95
        and ranker.score_items(user=2).corr(ITEMS.height) < -0.95
    )
    swapped = PAIRS.rename(columns={"left": "right", "right": "left"})
    np.testing.assert_allclose(ranker.predict_proba(swapped), ranker.predict_proba(PAIRS)[:, ::-1])
    assert ranker.summary().users.index[0][1] == 2
    with pytest.raises(ValueError, match="column 'left', row 0 has 'other', an item that items lacks"):
        ranker.predict(PAIRS.assign(left="other"))
    with pytest.raises(ValueError, match="labelled -1, 0 or"):
        ranker.fit(PAIRS, 2 * OUTCOMES)


def test_a_tie_is_a_win_and_a_loss_of_half_weight_and_differences_need_no_items():
    heights = [ITEMS.height[PAIRS[side]].to_numpy() for side in ("left", "right")]
    frame, ties = pd.DataFrame({"judge": PAIRS.judge, "height": heights[0] - heights[1]}), OUTCOMES == 0
    options = {"user": "judge", "lambdas": (1, 1, 1)}
    tied = c2s.HierarchicalRanker(**options, first="left", second="right", items=ITEMS[["height"]]).fit(
        PAIRS, OUTCOMES
    )
    y, weights = np.r_[OUTCOMES + ties, -np.ones(ties.sum())], np.r_[1 - ties / 2, np.full(ties.sum(), 0.5)]
    doubled = c2s.HierarchicalRanker(**options).fit(pd.concat([frame, frame[ties]]), y, weights)
    assert ties.any() and tied.solution_.objective == pytest.approx(doubled.solution_.objective, rel=1e-7)


def test_the_search_picks_the_model_that_fits_how_users_differ():
    assert c2s.HierarchicalRegressor(**IDS).fit(FRAME, Y).model_ == "scaled"
    sparse = draw(0, 3, 40, (15, 40), 20, 0.5, 12, 0.02)
    X = np.c_[sparse.attribute, sparse.user, sparse.X]
    solution = c2s.HierarchicalRegressor(0, 1).fit(X, sparse.y).solution_
    assert not solution.problem.terms["U"].has_ridge and solution.nonzeros[2] < solution.U.shape[1]
    terms = c2s.HierarchicalRegressor(**IDS, model="paper").fit(FRAME, Y).solution_.problem.terms
    assert list(terms) == ["theta", "P", "U"] and not any(term.has_ridge for term in terms.values())


def test_users_who_differ_far_more_than_noise_are_not_shrunk():
    generator = np.random.default_rng(0)
    user, age = np.repeat(np.arange(25), 8), generator.uniform(-1, 1, 200)
    truth = generator.normal(150, 8, 25)[user] + generator.normal(6, 2, 25)[user] * age
    X = np.c_[user, age]
    fitted = c2s.HierarchicalRegressor(user=0).fit(X, truth + generator.normal(0, 0.1, 200)).predict(X)
    assert np.std(fitted - truth) < 0.06  # least squares per user leaves 0.05


@pytest.mark.parametrize("backend", ["loky", "threading", "multiprocessing"])
def test_parallel_folds_on_read_only_data_give_the_serial_result(backend):
    serial = c2s.HierarchicalRegressor(**IDS, model="paper", cv=2).fit(FRAME, Y)
    with joblib.parallel_config(backend, max_nbytes=1, mmap_mode="r"):
        parallel = c2s.HierarchicalRegressor(**IDS, model="paper", cv=2, n_jobs=2).fit(FRAME, Y)
    pd.testing.assert_frame_equal(parallel.cv_results_, serial.cv_results_)
    np.testing.assert_array_equal(parallel.predict(FRAME), serial.predict(FRAME))


def test_the_summary_finds_what_is_shared_and_who_deviates():
    odd = (FRAME.topic == "shiny") & (FRAME.rater == "u3")
    summary = c2s.HierarchicalRegressor(**IDS, lambdas=(30, 40, 30)).fit(FRAME, Y + 20 * odd).summary()
    assert summary.users.index[0] == ("shiny", "u3") and summary.users.mostly_in.iloc[0] == "(intercept)"
    assert summary.features.shared[["price", "heel"]].tolist() == [True, False]
    assert "u3" in repr(summary)
