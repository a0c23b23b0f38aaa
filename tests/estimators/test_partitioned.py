"""The estimators and the commands on Dask, on a real local cluster."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import c2s_cvx as c2s
from c2s_cvx._support import cluster
from c2s_cvx.cli import main
from c2s_cvx.estimators.hierarchical import sampling
from tests.instances import ratings

IDS = {"attribute": "topic", "user": "rater"}
OPTIONS = ["--target", "rating", "--attribute", "topic", "--user", "rater"]
pytestmark = pytest.mark.usefixtures("workers")


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_ROWS", 3000)


@pytest.fixture(scope="module")
def frames():
    """9,000 shuffled rows to fit, one of them in a category of its own, and 3,000 to predict."""
    frame, y = ratings(users=300, size=20)
    frame = frame.assign(rating=y).sample(frac=1, random_state=0).reset_index(drop=True)
    frame.loc[5, "colour"] = "gold"
    return frame[:9000], frame[9000:]


def fit(estimator, frame):
    return estimator.fit(frame.drop(columns="rating"), frame["rating"])


def write_folder(frame, folder):
    folder.mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(frame)), 3)):
        frame.iloc[rows].to_parquet(folder / f"{number}.parquet", index=False)
    return str(folder)


@pytest.mark.parametrize("few", [True, False], ids=["few cells", "many cells"])
def test_the_regressor_predicts_as_well_as_in_memory(frames, few, monkeypatch):
    if not few:
        monkeypatch.setattr("c2s_cvx.convex.partitioned.few_cells.MAX_GRAM_ENTRIES", 1000)
    train, test = frames
    lazy, eager = (fit(c2s.HierarchicalRegressor(**IDS), each) for each in (dd.from_pandas(train, 3), train))
    assert lazy.solution_.status == "optimal" and lazy.solution_.problem.n_rows == len(train)
    assert lazy.feature_labels_ == eager.feature_labels_ and len(lazy.user_coef_) == len(eager.user_coef_)
    predictions = lazy.predict(dd.from_pandas(test, 2))
    assert isinstance(predictions, dd.Series)
    errors = [
        np.sqrt(np.mean((each - test.rating) ** 2)) for each in (predictions.compute(), eager.predict(test))
    ]
    assert errors[0] <= 1.005 * errors[1]
    ends = lazy.predict_interval(dd.from_pandas(test, 2), level=0.9).compute()
    assert test.rating.between(ends.lower, ends.upper).mean() == pytest.approx(0.9, abs=0.02)
    with pytest.raises(ValueError, match="needs the training rows"):
        lazy.summary()


def test_the_classifier_predicts_as_well_as_in_memory(frames, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_ROWS", 6000)  # 3,000 labels are too few to learn the variances from
    train, test = (each.assign(rating=np.where(each.rating > 5, "good", "poor")) for each in frames)
    lazy, eager = (fit(c2s.HierarchicalClassifier(**IDS), each) for each in (dd.from_pandas(train, 3), train))
    assert lazy.solution_.status == "optimal"
    chances = lazy.predict_proba(dd.from_pandas(test, 2)).compute()["second"], eager.predict_proba(test)[:, 1]
    errors = [np.sqrt(np.mean((each - (test.rating == "poor")) ** 2)) for each in chances]
    assert errors[0] <= 1.005 * errors[1]
    assert lazy.predict(dd.from_pandas(test, 2)).compute().tolist() == lazy.predict(test).tolist()


def test_a_frame_no_larger_than_the_sample_is_fitted_in_memory(frames):
    train = frames[0][:600]
    lazy, eager = (fit(c2s.HierarchicalRegressor(**IDS), each) for each in (dd.from_pandas(train, 3), train))
    np.testing.assert_allclose(lazy.predict(train), eager.predict(train))


@pytest.mark.parametrize("row", [8998, 8999, 8997])
def test_a_bad_cell_is_named_whether_or_not_it_is_sampled(frames, row):
    train = frames[0].assign(heel=frames[0].heel.mask(frames[0].index == row))
    estimator = c2s.HierarchicalRegressor(**IDS, lambdas=(1, 1, 1))
    with pytest.raises(ValueError, match=r"(?=.*partition 2)(?=.*column 'heel')"):
        fit(estimator, dd.from_pandas(train, 3))
    assert not estimator.__sklearn_is_fitted__()


def test_the_commands_take_folders(frames, workers, tmp_path, capsys):
    train, test = (write_folder(each, tmp_path / name) for each, name in zip(frames, "ab", strict=True))
    model, out, scheduler = (
        str(tmp_path / "model.npz"),
        tmp_path / "out",
        ["--scheduler", workers.scheduler.address],
    )
    assert main(["fit", train, *OPTIONS, "--out", model, "--json", *scheduler]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["rows"], report["kind"], report["status"]) == (9000, "regressor", "optimal")
    predict = ["predict", model, test, "--out", str(out), "--interval", "0.9"]
    assert main(predict) == 0
    written = pd.read_parquet(out)
    assert list(written) == ["topic", "rater", "prediction", "lower", "upper"]
    np.testing.assert_allclose(written.prediction, c2s.load_model(model).predict(frames[1]))
    assert main(predict) == 2 and "new or empty folder" in capsys.readouterr().err

    frames[1][:5].assign(heel="high").to_parquet(tmp_path / "b" / "3.parquet", index=False)
    assert main(["predict", model, test, "--out", str(tmp_path / "other")]) == 2
    message = capsys.readouterr().err
    assert "3.parquet" in message and "'heel'" in message
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "model.npz", "out"]


def test_without_dask_the_command_says_how_to_install_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cluster, "find_spec", lambda name: None)
    assert main(["fit", str(tmp_path), *OPTIONS, "--out", str(tmp_path / "model.npz")]) == 2
    assert "pip install '.[dask]'" in capsys.readouterr().err
