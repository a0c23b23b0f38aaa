"""Dask frames and folders whose rows must stay with their rows, and the cluster that we start."""

import json
import os
import stat
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import polars as pl
import psutil
import pytest

import c2s_cvx as c2s
from c2s_cvx._support import cluster
from c2s_cvx.cli import main
from c2s_cvx.tables import parquet
from tests.instances import LOOPBACK

ROLES = {"target": "y", "attribute": "topic", "user": "rater"}
FIT = ["--target", "y", "--attribute", "topic", "--user", "rater", "--lambdas", "1", "1", "1"]


def ratings(rows=1200):
    """The slope of price is 2."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.standard_normal((rows, 2)), columns=["price", "heel"])
    table = table.assign(topic=random.integers(2, size=rows), rater=random.integers(9, size=rows))
    return table.assign(y=2 * table.price + random.normal(0, 0.3, rows))


def regressor():
    return c2s.HierarchicalRegressor("topic", "rater", lambdas=(1, 1, 1))


def many_cells(frame):
    return c2s.HierarchicalProblem.from_frame(frame, **ROLES, lambdas=(500, 500, 60))


def wide_table():
    """Just past the threshold for many cells."""
    table = pd.DataFrame(np.random.default_rng(0).standard_normal((2200, 99))).add_prefix("x")
    return table.assign(y=table.x0 + table.x1, topic=0, rater=np.arange(2200) % 1100)


@pytest.fixture
def client():
    with distributed.Client(processes=False, **LOOPBACK) as started:
        yield started


GATES = [threading.Event() for _ in range(4)]


def gated(table, name):
    solving, first_is_reading, second_is_reading, first_is_over = GATES
    if solving.is_set() and name == "first":
        first_is_reading.set()
        second_is_reading.wait(10)
    elif solving.is_set():
        second_is_reading.set()
        first_is_over.wait(20)
    return table


def test_features_and_target_in_files_of_their_own_are_paired_by_position(tmp_path):
    table = ratings()
    for number in range(4):
        part = table[300 * number : 300 * (number + 1)]
        part.drop(columns="y").to_csv(tmp_path / f"x{number}.csv", index=False)
        part[["y"]].to_csv(tmp_path / f"y{number}.csv", index=False)
    model = regressor().fit(dd.read_csv(tmp_path / "x*.csv"), dd.read_csv(tmp_path / "y*.csv")["y"])
    assert model.common_coef_["price"] == pytest.approx(2, abs=0.1)


def test_persisted_features_and_target_are_paired_rightly_or_refused(tmp_path):
    dd.from_pandas(ratings(), 8).to_parquet(tmp_path, write_index=False)
    frame = dd.read_parquet(tmp_path)
    X, y = dask.persist(frame.drop(columns="y"), frame["y"])
    try:
        model = regressor().fit(X, y)
    except ValueError:
        return
    assert model.common_coef_["price"] == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("source", ["", "part.0.parquet"], ids=["folder", "one file"])
def test_the_row_number_that_dask_writes_is_not_a_feature(source, client, tmp_path):
    dd.from_pandas(ratings(), 2).to_parquet(tmp_path / "rows")
    assert main(["fit", str(tmp_path / "rows" / source), *FIT, "--out", str(tmp_path / "model.npz")]) == 0
    assert c2s.load_model(tmp_path / "model.npz").feature_labels_ == ["price", "heel", "(intercept)"]


def test_predictions_come_in_the_order_in_which_dask_wrote_the_rows(client, tmp_path):
    table, (model, rows, out) = ratings(), (str(tmp_path / name) for name in ("model.npz", "rows", "out"))
    c2s.save_model(model, fitted := regressor().fit(table.drop(columns="y"), table.y))
    dd.from_pandas(table, 12).to_parquet(rows, write_index=False)
    assert main(["predict", model, rows, "--out", out]) == 0
    np.testing.assert_allclose(dd.read_parquet(out).compute().prediction, fitted.predict(table))


def test_a_solve_in_another_thread_does_not_take_its_cluster_away():
    """The second solve begins during the first, and is still reading when the first ends."""
    table = wide_table()
    solving, first_is_reading, _, first_is_over = GATES
    for gate in GATES:
        gate.clear()
    first, second = (
        many_cells(dd.from_map(gated, [table], args=[name], meta=table[:0])) for name in ("first", "second")
    )
    solving.set()
    with dask.config.set(num_workers=2), ThreadPoolExecutor(2) as pool:
        one = pool.submit(c2s.solve, first)
        one.add_done_callback(lambda _: first_is_over.set())
        assert first_is_reading.wait(60)
        two = pool.submit(c2s.solve, second)
        assert (one.result().status, two.result().status) == ("optimal", "optimal")


def test_a_partition_that_kills_its_workers_gets_a_message(tmp_path, capsys):
    class OutOfMemory(distributed.WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if finish == "executing":
                os._exit(1)

    dd.from_pandas(ratings(), 2).to_parquet(tmp_path / "rows", write_index=False)
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.Client(**LOOPBACK) as own,
    ):
        own.register_plugin(OutOfMemory())
        assert main(["fit", str(tmp_path / "rows"), *FIT, "--out", str(tmp_path / "model.npz")]) != 0
    assert "error:" in capsys.readouterr().err


def test_lazy_text_predictions_can_be_written_to_parquet(tmp_path):
    table = ratings()
    model = c2s.HierarchicalClassifier("topic", "rater", lambdas=(1, 1, 1))
    model.fit(table.drop(columns="y"), np.where(table.y > 0, "good", "poor").astype(object))
    model.predict(dd.from_pandas(table, 2)).to_frame().to_parquet(tmp_path)
    assert set(pd.read_parquet(tmp_path).prediction) == {"good", "poor"}


def test_a_boolean_in_a_folder_name_means_what_it_meant_in_the_table(client, tmp_path):
    table = ratings().assign(sale=lambda rows: rows.heel > 0)
    c2s.save_model(model := tmp_path / "model.npz", regressor().fit(table.drop(columns="y"), table.y))
    table.to_parquet(tmp_path / "rows", partition_cols=["sale"])
    assert main(["predict", str(model), str(tmp_path / "rows"), "--out", str(tmp_path / "out")]) == 0


def test_a_polars_frame_is_read_or_refused_by_name():
    try:
        c2s.HierarchicalProblem.from_frame(pl.from_pandas(ratings()), **ROLES, lambdas=(1, 1, 1))
    except ValueError as error:
        assert "pandas" in str(error)


@pytest.mark.parametrize("sample_rows", [500, 5000], ids=["sampled", "whole"])
def test_targets_and_weights_are_paired_by_position_whatever_their_index(sample_rows, monkeypatch):
    monkeypatch.setattr("c2s_cvx.estimators.hierarchical.partitioned.SAMPLE_ROWS", sample_rows)
    table = ratings()
    is_sound = np.arange(len(table)) % 3 > 0
    X, y, weights = (
        dd.from_map(lambda part: part, [each[:600], each[600:]])
        for each in (
            table.drop(columns="y").set_axis([0] * len(table)),
            table.y.where(is_sound, -table.y),
            pd.Series(1.0 * is_sound, table.index[::-1]),
        )
    )
    assert regressor().fit(X, y, sample_weight=weights).common_coef_["price"] == pytest.approx(2, abs=0.1)


def test_partitions_that_differ_are_cut_alike_or_refused():
    table = ratings()
    X, y = dd.from_pandas(table.drop(columns="y"), 3), dd.from_pandas(table.y, 2)
    assert regressor().fit(X, y).common_coef_["price"] == pytest.approx(2, abs=0.1)
    alike = dd.from_pandas(table.y, 3)
    for unpaired in (y.clear_divisions(), alike[alike > 0], alike.map_partitions(lambda part: part[::-1])):
        with pytest.raises(ValueError, match="paired by position"):
            regressor().fit(X, unpaired)


def listening():
    return {each.laddr for each in psutil.Process().net_connections() if each.status == "LISTEN"}


@pytest.mark.skipif(os.name != "posix", reason="permissions")
def test_a_cluster_that_we_start_is_closed_to_other_users():
    before, opener = listening(), urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with cluster.client() as client:
        servers = [client.cluster.scheduler, *client.cluster.workers.values()]
        assert {server.address.partition(":")[0] for server in servers} == {"inproc"}
        pages = {("127.0.0.1", server.http_server.port) for server in servers}
        assert listening() - before == pages
        for host, port in pages:
            for page in ("health", "metrics", "json/identity.json"):
                with pytest.raises(urllib.error.HTTPError, match="404"):
                    opener.open(f"http://{host}:{port}/{page}")
        (scratch,) = {Path(server.local_directory).parents[1] for server in servers}
        assert stat.S_IMODE(scratch.stat().st_mode) == 0o700
    assert not scratch.exists() and listening() <= before


def test_a_small_folder_starts_no_cluster_and_gives_what_one_file_does(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cluster, "client", lambda *_: pytest.fail("a cluster"))
    # With the range as its first level, pyarrow 16 to 20 write a file that pandas cannot read back.
    table = ratings().rename_axis("visit").set_index("rater", append=True).swaplevel()
    table.to_parquet(tmp_path / "rows.parquet")
    (tmp_path / "rows").mkdir()
    table[:600].to_parquet(tmp_path / "rows" / "2.parquet")
    table[600:].to_parquet(tmp_path / "rows" / "10.parquet")
    reports, model = [], str(tmp_path / "model.npz")
    for source in ("rows.parquet", "rows"):
        assert main(["fit", str(tmp_path / source), *FIT, "--out", model, "--json"]) == 0
        reports.append(json.loads(capsys.readouterr().out))
    assert reports[0] == reports[1] and reports[0]["features"] == ["price", "heel", "(intercept)"]
    assert main(["predict", model, str(tmp_path / "rows"), "--out", str(tmp_path / "out")]) == 0

    table[:5].assign(heel=[1, 2, None, 4, 5]).to_parquet(tmp_path / "rows" / "3.parquet")
    assert main(["fit", str(tmp_path / "rows"), *FIT, "--out", model]) == 2
    assert f"'heel', row 3 of {tmp_path / 'rows' / '3.parquet'}" in capsys.readouterr().err


def test_empty_rows_and_a_range_as_index_do_not_depend_on_the_columns_read(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_PARTITION_CELLS", 4)
    table = pd.DataFrame({"a": [1, None, None, 4], "b": [1, 2, None, 4]}, pd.RangeIndex(10, 18, 2, name="id"))
    table.to_parquet(tmp_path / "0.parquet", row_group_size=2)
    frame = parquet.ParquetTable(tmp_path, []).on_dask()
    assert list(frame.columns) == ["a", "b"] and len(frame["a"].compute()) == len(frame.compute()) == 3
    assert parquet.ParquetTable(tmp_path, ["ID"]).on_dask()["ID"].compute().tolist() == [10, 12, 14, 16]


def test_true_among_other_words_in_folder_names_is_a_word(tmp_path, monkeypatch):
    table = ratings().assign(topic=np.resize(["true", "false", "unknown"], 1200))
    table.to_parquet(tmp_path / "rows", partition_cols=["topic"], index=False)
    expected = regressor().fit(table.drop(columns="y"), table.y).predict(table)
    assert main(["fit", str(tmp_path / "rows"), *FIT, "--out", str(tmp_path / "model.npz")]) == 0
    np.testing.assert_allclose(c2s.load_model(tmp_path / "model.npz").predict(table), expected, atol=1e-5)
    monkeypatch.setattr("c2s_cvx.estimators.hierarchical.partitioned.SAMPLE_ROWS", 500)
    frame = parquet.ParquetTable(tmp_path / "rows", []).on_dask()
    assert regressor().fit(frame.drop(columns="y"), frame["y"]).count_unseen(table) == {}


def test_an_empty_row_in_a_named_folder_is_dropped_whichever_columns_are_read(tmp_path):
    (tmp_path / "shop=7").mkdir()
    pd.DataFrame({"a": [1, None, 3]}).to_parquet(tmp_path / "shop=7" / "0.parquet")
    frame = parquet.ParquetTable(tmp_path, []).on_dask()
    assert [len(each.compute()) for each in (frame, frame["a"], frame["shop"])] == [2, 2, 2]
