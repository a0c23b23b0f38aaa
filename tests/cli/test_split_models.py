"""`fit --model split` and `predict`."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import c2s_cvx as c2s
from c2s_cvx.cli import main

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.standard_normal((40, 3)).round(3), columns=["hue 1", "hue 2", "size"])
X["shape"] = rng.choice(["round", "flat"], 40)
Y = pd.DataFrame({"price": 2 * X["hue 1"] + (X["shape"] == "flat"), "rent": X["hue 1"] - X["size"]})
Y.loc[[3, 7], "rent"] = np.nan
VIEWS = ["--view", "colour=HUE*", "form=size,shape"]
FIT = ["fit", "rows.csv", "--model", "split", "--out", "model.npz", "--penalty", "0.5"]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.join(Y).assign(w=np.arange(40) % 3).to_csv("rows.csv", index=False)

    def command(*arguments, status=0):
        returned, captured = main(list(arguments)), capsys.readouterr()
        assert returned == status, captured.err
        return captured.err if status == 2 else captured.out

    return command


def test_the_command_fits_what_the_estimator_does(run):
    assert "colour" in run(*FIT, "--target", "price,rent", "--weight", "w", *VIEWS)
    model = c2s.SplitRegressor(views=[["hue 1", "hue 2"], ["size", "shape"]], penalty=0.5)
    expected = model.fit(X, Y, sample_weight=np.arange(40) % 3).predict(X)
    table = pd.read_csv(io.StringIO(run("predict", "model.npz", "rows.csv")))
    assert list(table) == ["price", "rent"]
    np.testing.assert_allclose(table, expected, atol=1e-6)


def test_labels_with_gaps_give_a_classifier(run):
    labels = pd.DataFrame(np.where(Y > 0, "yes", "no"), columns=Y.columns).mask(Y.isna())
    X.join(labels).to_csv("rows.csv", index=False, sep=";")
    assert json.loads(run(*FIT, "--target", "price,rent", *VIEWS, "--json"))["kind"] == "classifier"
    table = pd.read_csv(io.StringIO(run("predict", "model.npz", "rows.csv")))
    assert (table["price"] == labels["price"]).mean() > 0.9
    assert ((table["probability of rent"] > 0.5) == (table["rent"] == "yes")).all()


def test_one_column_of_classes(run):
    X.assign(band=np.array(["low", "mid", "top"])[np.digitize(Y.price, [-1, 1])]).to_csv(
        "rows.csv", index=False
    )
    run(*FIT, "--target", "band")
    document = json.loads(run("predict", "model.npz", "rows.csv", "--json"))
    assert document["tasks"] == ["low", "mid", "top"]
    np.testing.assert_allclose(np.sum(document["probabilities"], axis=1), 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--target must name"),
        (["--target", "price", "--view", "size"], "takes a name and columns"),
        (["--target", "price", "--view", "a=tint*"], "no feature column matches 'tint*'"),
        (["--target", "price", "--view", "a=price"], "'price' is given two roles"),
        (["--target", "price", "--view", "a=size", "a=shape"], "given twice"),
        (["--target", "price", "--user", "shape"], "--user does not apply to --model split"),
        (["--target", "price,shape"], "column 'shape'"),
    ],
)
def test_bad_options_are_named(run, arguments, message):
    assert message in " ".join(run(*FIT, *arguments, status=2).split())
