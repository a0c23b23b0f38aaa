"""The estimators and the commands on Dask, on a real local cluster."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import c2s_cvx as c2s
from c2s_cvx._support import cluster
from c2s_cvx.cli import main
from c2s_cvx.cli.options import Reading
from c2s_cvx.convex.partitioned import solver
from c2s_cvx.convex.partitioned.frames import Cells
from c2s_cvx.estimators.hierarchical import partitioned
from c2s_cvx.tables import parquet
from c2s_cvx.tables.formats import read_table
from tests.instances import ratings

IDS = {"attribute": "topic", "user": "rater"}
OPTIONS = ["--target", "rating", "--attribute", "topic", "--user", "rater"]
pytestmark = pytest.mark.usefixtures("workers")


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(partitioned, "SAMPLE_ROWS", 3000)


@pytest.fixture
def independent_modes(monkeypatch):
    """Fit in memory the model that Dask fits: posterior modes, of weights that are not correlated."""
    monkeypatch.setattr("c2s_cvx.estimators.hierarchical.models.Models.gives_means", lambda *_: False)
    monkeypatch.setattr("c2s_cvx.estimators.hierarchical.mixed._MOST_CORRELATED", 1)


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


@pytest.mark.usefixtures("independent_modes")
def test_the_classifier_predicts_as_well_as_in_memory(frames, monkeypatch):
    monkeypatch.setattr(partitioned, "SAMPLE_ROWS", 6000)  # with 3,000 labels, chance moves the error by 0.5%
    train, test = (each.assign(rating=np.where(each.rating > 5, "good", "poor")) for each in frames)
    lazy, eager = (fit(c2s.HierarchicalClassifier(**IDS), each) for each in (dd.from_pandas(train, 3), train))
    assert lazy.solution_.status == "optimal"
    chances = lazy.predict_proba(dd.from_pandas(test, 2)).compute()["second"], eager.predict_proba(test)[:, 1]
    errors = [np.sqrt(np.mean((each - (test.rating == "poor")) ** 2)) for each in chances]
    assert errors[0] <= 1.005 * errors[1]
    assert lazy.predict(dd.from_pandas(test, 2)).compute().tolist() == lazy.predict(test).tolist()


@pytest.mark.parametrize("topics", [2, 30])
def test_short_tasks_are_sampled_whole(topics):
    task = np.arange(9000) % 600
    frame = dd.from_pandas(pd.DataFrame({"topic": task % topics, "rater": task // topics}), 3)
    sample, _ = partitioned.draw_sample(frame, Cells(frame, ["topic", "rater"]), "topic", "rater", 0)
    assert sample.value_counts().tolist() == [15] * 200


@pytest.mark.parametrize(
    ("estimator", "rows"), [(c2s.HierarchicalRegressor, 1), (c2s.HierarchicalClassifier, 3)]
)
@pytest.mark.usefixtures("independent_modes")
def test_with_many_cells_a_user_keeps_an_effect_across_attributes(estimator, rows, monkeypatch):
    """With every row sampled, the optimum must be that in memory. With one row a task, U is absent."""
    random, (rater, topic) = np.random.default_rng(0), np.divmod(np.arange(600 * rows) % 600, 6)
    frame = pd.DataFrame({"topic": topic, "rater": rater, "x": random.normal(size=len(rater))})
    y = frame.x * (1 + random.normal(size=100)[rater]) + random.normal(size=100)[rater] + topic / 3
    y += random.normal(size=len(y))
    frame = frame.assign(rating=y if rows == 1 else y > 1)[7:]
    monkeypatch.setattr(solver, "has_few_cells", lambda *_: False)
    monkeypatch.setattr(partitioned, "SAMPLE_ROWS", 10)
    monkeypatch.setattr(partitioned, "choose_groups", lambda _, sizes, *__: (sizes > 0, 1.0))
    lazy, eager = (fit(estimator(**IDS), each) for each in (dd.from_pandas(frame, 3), frame))
    assert lazy.solution_.status == "optimal" and "rater" in lazy.group_coef_
    assert lazy.solution_.objective == pytest.approx(eager.solution_.objective, rel=1e-8)
    np.testing.assert_allclose(lazy.user_coef_, eager.user_coef_, atol=1e-3)


def test_a_frame_no_larger_than_the_sample_is_fitted_in_memory(frames):
    train = frames[0][:600]
    lazy, eager = (fit(c2s.HierarchicalRegressor(**IDS), each) for each in (dd.from_pandas(train, 3), train))
    np.testing.assert_allclose(lazy.predict(train), eager.predict(train))
    ends = lazy.predict_interval(dd.from_pandas(train, 3)).compute()
    np.testing.assert_allclose(ends, eager.predict_interval(train))


@pytest.mark.parametrize("column", ["heel", "rating"])
@pytest.mark.parametrize("rows", [[8999], range(8900, 9000)], ids=["one row", "some sampled"])
def test_a_bad_cell_is_named_whether_or_not_it_is_sampled(frames, column, rows):
    train = frames[0].assign(**{column: frames[0][column].mask(frames[0].index.isin(rows), np.inf)})
    estimator = c2s.HierarchicalRegressor(**IDS, lambdas=(1, 1, 1))
    with pytest.raises(ValueError, match=f"(?=.*partition 2)(?=.*column '{column}')"):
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

    frames[1][:5].assign(heel=[1, 2, None, 4, 5]).to_parquet(tmp_path / "b" / "3.parquet", index=False)
    assert main(["predict", model, test, "--out", str(tmp_path / "other")]) == 2
    message = capsys.readouterr().err
    assert "3.parquet: column 'heel', row 3" in message
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "model.npz", "out"]


def test_a_folder_as_people_save_it_is_read_as_the_clean_table(frames, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_PARTITION_CELLS", 60)
    clean = (
        frames[0][:90].sort_values("topic", ignore_index=True).assign(price=lambda rows: rows.price.round())
    )
    bright, shiny = (rows.drop(columns="topic") for _, rows in clean.groupby("topic"))
    files = {
        "topic=bright/0.parquet": bright[:0][["heel"]],
        "topic=bright/1.PQ": bright[:20].iloc[:, ::-1].astype({"price": "int32", "colour": "category"}),
        "topic=bright/2": bright[20:].rename(columns=str.upper).set_index("RATER"),
        "topic=shiny/0.parquet": shiny.assign(colour=" " + shiny.colour).set_axis(shiny.index.tolist()[::-1]),
        "topic=shiny/.0.parquet": shiny,
        "_temporary/0.parquet": shiny,
    }
    for name, rows in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        rows.to_parquet(tmp_path / name, row_group_size=10)
    for name, text in {"_SUCCESS": "", "empty.parquet": "", "README.md": "Ratings"}.items():
        (tmp_path / name).write_text(text)
    frame = parquet.ParquetTable(tmp_path, list(clean)).on_dask()
    assert frame.npartitions > 3 and frame.compute().to_dict("list") == clean.to_dict("list")
    assert frame["topic"].compute().tolist() == clean.topic.tolist()

    for rows, message in (
        (clean.drop(columns="heel"), r"z\.parquet has no column 'heel'"),
        (clean.assign(toe=1), r"1\.PQ has no column 'toe'"),
        (clean.assign(heel="high"), r"'heel' holds numbers in .*, but text in .*z\.parquet"),
    ):
        rows.to_parquet(tmp_path / "z.parquet")
        with pytest.raises(ValueError, match=message):
            parquet.ParquetTable(tmp_path, [])


def test_a_column_of_lists_is_left_out_unless_it_is_named(frames, tmp_path):
    frames[0][:9].assign(tags=[[1, 2]] * 9).to_parquet(path := tmp_path / "rows.parquet")
    for read in (
        lambda names: parquet.ParquetTable(tmp_path, names).on_dask(),
        lambda names: read_table(path, Reading(), names),
    ):
        with pytest.warns(UserWarning, match="'tags' holds lists"):
            assert list(read([]).columns) == list(frames[0].columns)
        with pytest.raises(ValueError, match="'tags' holds lists"):
            read(["tags"])


def test_without_dask_the_command_says_how_to_install_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cluster, "find_spec", lambda name: None)
    assert main(["fit", str(tmp_path), *OPTIONS, "--out", str(tmp_path / "model.npz")]) == 2
    assert "pip install '.[dask]'" in capsys.readouterr().err
