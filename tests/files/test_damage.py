"""Damaged files, and output that could mislead."""

import contextlib
import io
import itertools
import os
import struct
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.io

import c2s_cvx as c2s
from c2s_cvx import Problem, Term
from c2s_cvx.cli import main

_random = np.random.default_rng(0)
X = _random.normal(size=(30, 3))
y = X @ [1, 2, -1] + _random.normal(size=30)
TABLE = pd.DataFrame({"shop": ["North", "South", "East"] * 10, "user": list("abcde") * 6, "x": X[:, 0]})
SCORE = y + 5 * (TABLE.shop == "North") + 3 * (TABLE.user == "a")
ROLES = ["--target", "score", "--attribute", "shop", "--user", "user"]


def command(*arguments, **options):
    words = [sys.executable, "-m", "c2s_cvx", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, timeout=60, **options)


def flip_in_directory(path, member):
    """Flip one bit of a member's name in the archive's directory. Its own header keeps the right name."""
    data = bytearray(path.read_bytes())
    data[data.rindex(member) + len(member) - 1] ^= 1
    path.write_bytes(data)


@pytest.fixture
def predicting(tmp_path):
    pytest.importorskip("openpyxl")
    c2s.save_model(tmp_path / "model.npz", c2s.HierarchicalRegressor("shop", "user").fit(TABLE, SCORE))
    TABLE.assign(user="#N/A").to_csv(tmp_path / "new.csv", index=False)
    return "predict", tmp_path / "model.npz", tmp_path / "new.csv", "--out", tmp_path / "out.xlsx"


def test_a_flipped_bit_does_not_drop_a_problems_sample_weights(tmp_path):
    c2s.save_problem(path := tmp_path / "problem.npz", Problem(X, y, {"w": Term()}, sample_weight=1 + y**2))
    flip_in_directory(path, b"sample_weight.npy")
    with pytest.raises(ValueError):
        c2s.load_problem(path)


def test_a_flipped_bit_does_not_drop_a_models_term(tmp_path):
    c2s.save_model(
        path := tmp_path / "model.npz", c2s.HierarchicalRegressor("shop", "user").fit(TABLE, SCORE)
    )
    flip_in_directory(path, b"weights_1.npy")
    with pytest.raises(ValueError):
        c2s.load_model(path)


@pytest.mark.parametrize("memory_rows", [100, 10], ids=["in memory", "over Dask"])
@pytest.mark.parametrize("form", ["upper case", "bytes"])
def test_a_folder_does_not_split_ids_silently(tmp_path, form, memory_rows, monkeypatch, capsys):
    monkeypatch.setattr("c2s_cvx.tables.parquet._MEMORY_ROWS", memory_rows)
    pytest.importorskip("distributed")
    table, folder = TABLE.assign(score=SCORE), tmp_path / "rows"
    folder.mkdir()
    table[:15].to_parquet(folder / "0.parquet")
    shop = table.shop.str.upper() if form == "upper case" else table.shop.str.encode("utf8")
    table.assign(shop=shop)[15:].to_parquet(folder / "1.parquet")
    main(["fit", str(folder), *ROLES, "--out", str(tmp_path / "model.npz")])
    if (
        "shop" not in capsys.readouterr().err
    ):  # with neither warning nor refusal, the ids must have been matched
        north = TABLE[:1]
        predicted = c2s.load_model(tmp_path / "model.npz").predict(north)
        assert predicted == pytest.approx(
            c2s.HierarchicalRegressor("shop", "user").fit(TABLE, SCORE).predict(north)
        )


def test_an_id_like_an_excel_error_stays_text(predicting):
    import openpyxl

    assert main(list(map(str, predicting))) == 0
    assert openpyxl.load_workbook(predicting[-1]).active["B2"].data_type == "s"


def test_a_full_disk_under_excel_output_gives_no_traceback(predicting):
    resource = pytest.importorskip("resource")
    done = command(*predicting, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048)))
    assert done.returncode == 2 and "Traceback" not in done.stderr


def test_a_workspace_with_a_matlab_object_is_read(tmp_path):
    """SciPy 1.18 names objects differently."""

    def tagged(kind, payload):
        return struct.pack("<II", kind, len(payload)) + payload + bytes(-len(payload) % 8)

    scipy.io.savemat(numbers := io.BytesIO(), {"x": [1.0, 2.0]})
    scipy.io.savemat(handle := io.BytesIO(), {"a": np.uint32([1, 2])})
    names = b"".join(tagged(1, text) for text in (b"when", b"MCOS", b"datetime"))
    date = tagged(14, tagged(6, struct.pack("<II", 17, 0)) + names + handle.getvalue()[128:])
    (path := tmp_path / "workspace.mat").write_bytes(numbers.getvalue() + date)
    assert c2s.files.read_arrays(path, ["x"])["x"].tolist() == [[1, 2]]


def test_a_greeting_at_start_up_does_not_make_mat_files_look_damaged(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('Welcome')")
    c2s.files.write_arrays(path := tmp_path / "a.mat", {"x": [1.0]})
    code = "import sys, c2s_cvx; c2s_cvx.files.read_arrays(sys.argv[1])"
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "PYTHONUNBUFFERED": "1"}
    run = subprocess.run([sys.executable, "-c", code, path], env=environment, capture_output=True, timeout=60)
    assert run.returncode == 0


@pytest.mark.parametrize("rows", [3, 600], ids=["within one read", "longer"])
def test_no_flipped_bit_of_a_header_or_the_directory_changes_what_is_read(tmp_path, rows):
    arrays = {"first": np.arange(float(rows)), "second": np.arange(3)}
    c2s.files.write_arrays(path := tmp_path / "a.npz", arrays)
    whole = path.read_bytes()
    places = range(whole.index(b"PK\x01\x02"), len(whole)) if rows == 3 else range(140)
    with path.open("r+b", buffering=0) as stream:
        for place, bit in itertools.product(places, range(8)):
            stream.seek(0)
            stream.write(whole[:place] + bytes([whole[place] ^ 1 << bit]) + whole[place + 1 :])
            with contextlib.suppress(ValueError):
                np.testing.assert_equal(c2s.files.read_arrays(path), arrays)


@pytest.mark.parametrize("rows", [3, 40_000], ids=["within one read", "longer"])
def test_a_flipped_bit_in_the_numbers_or_labels_of_our_mat_file_is_refused(tmp_path, rows):
    arrays = {"X": np.full((rows, 2), np.pi), "user": np.array(["ann", "bo"])}
    c2s.files.write_arrays(path := tmp_path / "a.mat", arrays)
    whole = path.read_bytes()
    number = struct.pack("=d", np.pi)
    for place in (whole.index(number), whole.rindex(number), whole.index(b"ann")):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(ValueError, match="damaged"):
            c2s.files.read_arrays(path)
