"""What a column means, and the standardisation."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from c2s_cvx.tables.encoding import Encoding
from c2s_cvx.tables.frames import SparseTable, to_pandas
from c2s_cvx.tables.labels import as_ids, look_up
from c2s_cvx.tables.standardisation import Standardisation


def design(cells):
    frame = to_pandas(pd.DataFrame({"c": cells}))
    return Encoding.learn(frame).design(frame)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1970-01-02", "1970-01-03T12:00"], [1, 2.5]),
        (["1970-01-02T01:00+01:00", "1970-01-03T00:00Z"], [1, 2]),
        ([datetime.date(1970, 1, 2), datetime.date(1970, 2, 1)], [1, 31]),
        (pd.period_range("1970Q1", periods=2, freq="Q"), [0, 90]),
        (pd.Series(pd.to_datetime(["1970-01-02", "1970-01-04"])).astype("timestamp[s][pyarrow]"), [1, 3]),
        (pd.to_timedelta([12, 48], "h"), [0.5, 2]),
        (["1.5", " 2"], [1.5, 2]),
        ([Decimal("1.5"), Decimal(2)], [1.5, 2]),
        (pd.array([True, False], "boolean"), [1, 0]),
        (np.array([1, 2], ">i4"), [1, 2]),
        (np.arange(50), np.arange(50)),
    ],
)
def test_numbers_and_time_are_one_feature(cells, numbers):
    np.testing.assert_array_equal(design(cells), np.c_[numbers])


@pytest.mark.parametrize(
    "levels",
    [
        ["10", "20"],
        ["1", "2", "K"],
        ["10 mg", "5 mg"],
        ["1984", "Brazil", "Up"],
        ["no", "yes", None],
        [str(code) for code in range(100, 140)],
        ["2018-19", "2019-20"],
    ],
)
def test_other_text_is_categories(levels):
    np.testing.assert_array_equal(design(levels * 2), np.tile(np.eye(len(levels)), (2, 1)))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "n/a"], "row 2 has 'n/a'"),
        ([*map(str, range(20)), "K"], "row 20 has 'K'"),
        (["1", "2,5"], "row 1 has '2,5'.*--decimal"),
        (["$1", "$2"], r"row 0 has '\$1'"),
        (["2020-01-01", "2020-01-02", "soon"], "row 2 has 'soon', which is not a date"),
        (["01/02/2024", "02/02/2024"], "row 0 has '01/02/2024', which is not a date"),
        (["1 Feb 2024", "2 Feb 2024"], "row 0 has '1 Feb 2024', which is not a date"),
        (pd.to_datetime(["2020-01-01", None]), "row 1 is empty"),
    ],
)
def test_a_stray_cell_is_named(cells, message):
    with pytest.raises(ValueError, match=message):
        design(cells)


def test_only_a_name_or_text_that_never_repeats_leaves_a_column_out():
    rows = np.arange(12)
    frame = pd.DataFrame({"id": rows % 3, "t": rows, "name": list("abcdefghijkl"), "index": rows / 7})
    assert Encoding.learn(frame).names("left out") == ["id", "name"]


def test_a_copy_of_the_target_is_left_out_and_a_near_copy_is_not():
    y = 1e9 + np.arange(100) / 7
    frame = pd.DataFrame({"same": y, "single": y.astype(np.float32), "next": y + 1})
    assert Encoding.learn(frame, targets=y).names("left out") == ["same", "single"]
    with pytest.raises(ValueError, match="'same', which equals the target"):
        Encoding.learn(frame, ["same"], targets=y)


def test_spellings_of_one_id_are_one_and_sort_as_numbers():
    labels, codes = as_ids(pd.Series([10, "7", 7.0, "007", "7.0", (1, "2"), (1.0, 2)], dtype=object))
    assert len(labels) == 4 and codes.tolist() == [1, 0, 0, 3, 0, 2, 2]
    assert look_up(pd.Series([7, 8]), ["007", "7"]).tolist() == [1, -1]


@pytest.mark.parametrize("rows", [3, 8_000, 1_000_001])
def test_a_constant_column_is_known_at_any_size_and_weights_count(rows):
    X = np.c_[np.full(rows, 0.1), np.where(np.arange(rows) % 2, 0.3, 0.1 + 0.2), 1e9 + np.arange(rows) % 3]
    X[0], weight = -999, np.minimum(np.arange(rows), 2.0)
    found = Standardisation.learn(X, weight)
    assert found.factors[:2].tolist() == [0, 0]
    standardised = found.apply(X)[:, 2]
    assert np.average(standardised**2, weights=weight) == pytest.approx(1)
    assert np.average(standardised, weights=weight) == pytest.approx(0, abs=1e-6)


def test_a_bad_cell_of_a_sparse_table_is_named_in_single_precision_too():
    table = SparseTable(scipy.sparse.csr_array(np.float32([[1, 0], [0, np.inf]])))
    with pytest.raises(ValueError, match="column 1, row 1 has 'inf'"):
        Encoding.learn(table).design(table)
