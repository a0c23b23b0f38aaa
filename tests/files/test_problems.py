import datetime
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st

import c2s_cvx as c2s
from c2s_cvx.files import read_arrays, write_arrays
from c2s_cvx.testing import hierarchical_problems, points, split_problems, split_subproblems
from c2s_cvx.testing.crosschecks.findings import as_code

BOTH = pytest.mark.parametrize("suffix", [".npz", ".mat"])
VERSION_1 = Path(__file__).parent / "version_1"
PLAIN = {
    "X": [[1.0], [1.0], [1.0]],
    "y": [2.0, 6, 10],
    "attribute": [1, 1, 1],
    "user": [1, 2, 3],
    "lambdas": [1, 100, 1],
}


@BOTH
@given(
    problem=st.one_of(
        hierarchical_problems(sample_weights=True, extensions=True, infinite_lambdas=True),
        hierarchical_problems(loss="logistic", max_features=1, max_rows=1, max_users=1),
        split_problems(loss="hinge"),
        split_subproblems("B"),
    )
)
def test_problems_come_back_to_the_last_digit(tmp_path_factory, suffix, problem):
    c2s.save_problem(path := tmp_path_factory.getbasetemp() / f"problem{suffix}", problem)
    assert as_code({"problem": c2s.load_problem(path)}) == as_code({"problem": problem})


@BOTH
@given(
    problem=st.one_of(hierarchical_problems(max_features=2), split_problems(max_features=2)), data=st.data()
)
def test_answers_come_back(tmp_path_factory, suffix, problem, data):
    point = data.draw(points(problem))
    c2s.save_answer(path := tmp_path_factory.getbasetemp() / f"answer{suffix}", point)
    for back in (c2s.load_answer(path), c2s.load_answer(path, problem)):
        assert all(map(np.array_equal, back, point))


@BOTH
def test_version_1_files_still_open(suffix):
    problem = c2s.load_problem(VERSION_1 / f"hierarchical{suffix}")
    assert problem.tasks == (("cute", "007"), ("cute", "é"), ("tall", "007")) and problem.loss == "logistic"
    assert problem.lambdas == (0.5, np.inf, 0.25) and problem.user_ridge == 0.125
    assert problem.sample_weight.tolist() == [1, 2, 1, 0.5] and problem.feature_scales.tolist() == [1, 2]
    assert c2s.check(problem, VERSION_1 / f"hierarchical_answer{suffix}").verdict == "optimal"
    problem = c2s.load_problem(VERSION_1 / f"split{suffix}")
    assert (problem.view_sizes, problem.p, problem.q, [len(y) for y in problem.ys]) == ((1, 1), 2, 1, [3, 1])
    assert c2s.check(problem, VERSION_1 / f"split_answer{suffix}").passed


@pytest.mark.parametrize("direction", ["row", "column"])
def test_hand_made_files_with_rows_or_columns(tmp_path, direction):
    scipy.io.savemat(
        tmp_path / "problem.mat", PLAIN | {"X": [1.0, 1, 1], "sample_weight": []}, oned_as=direction
    )
    scipy.io.savemat(tmp_path / "answer.mat", {"theta": 4, "P": 0, "U": [-1.5, 1.5, 5.5]}, oned_as=direction)
    report = c2s.check(tmp_path / "problem.mat", tmp_path / "answer.mat")
    assert report.passed and report.objective == 13.25


@BOTH
@pytest.mark.parametrize(
    ("Xs", "ys", "weights"),
    [
        ([[1.0], [2.0]], [[1.0, 2], [3, 4]], [[1.0, 0], [2, 3]]),
        ([[1.0]], [[1.0, 2]], [[1.0, 3]]),
        ([[[1.0]], [[2.0], [3.0]]], [[1.0], [2.0, 3]], [[4.0], [0.0, 5]]),
    ],
)
def test_split_keeps_its_sample_weights_in_a_format_that_older_releases_refuse(
    tmp_path, suffix, Xs, ys, weights
):
    problem = c2s.SplitProblem(Xs, ys, [1], sample_weight=weights)
    c2s.save_problem(path := tmp_path / f"problem{suffix}", problem)
    assert c2s.load_problem(path).rows.weights.tolist() == problem.rows.weights.tolist()
    assert read_arrays(path)["format_version"] == 2


def test_split_rows_may_come_in_any_order(tmp_path):
    numbers = dict.fromkeys(("n_topics", "lambda1", "lambda2", "eta", "p", "q", "view_sizes"), 1.0)
    np.savez(tmp_path / "split.npz", X=[[1], [2], [3]], y=[4, 5, 6], task=["b", "a", "b"], **numbers)
    assert [y.tolist() for y in c2s.load_problem(tmp_path / "split.npz").ys] == [[5], [4, 6]]


@BOTH
def test_labels_that_are_neither_numbers_nor_text_keep_their_order(tmp_path, suffix):
    days = [datetime.date(2020, 1, day) for day in (3, 1, 2)]
    problem = c2s.HierarchicalProblem(**PLAIN | {"user": days, "attribute": [(0, 1)] * 3})
    c2s.save_problem(tmp_path / f"problem{suffix}", problem)
    assert c2s.load_problem(tmp_path / f"problem{suffix}").task_index.tolist() == [2, 0, 1]
    assert read_arrays(tmp_path / f"problem{suffix}")["task_index"].ravel().tolist() == [2, 0, 1]


@BOTH
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"user": None}, "no variable named user. Save a hierarchical problem with the variables X, y,"),
        ({"format_version": 4}, "format version 4.*Upgrade c2s-cvx"),
        ({"format_version": "one"}, "format_version must be"),
        ({"y": [1, np.nan, 3]}, "y has nan at row 1"),
        ({"lambdas": [1, 2]}, "lambdas must be three numbers"),
        ({"loss": ["squared", "hinge"]}, "loss must be a single value"),
    ],
)
def test_errors_name_the_file_and_the_variable(tmp_path, suffix, changes, message):
    variables = {name: value for name, value in (PLAIN | changes).items() if value is not None}
    write_arrays(tmp_path / f"bad{suffix}", variables)
    with pytest.raises(ValueError, match=f"bad{suffix}: .*{message}"):
        c2s.load_problem(tmp_path / f"bad{suffix}")


def test_an_answer_with_a_missing_variable(tmp_path):
    np.savez(tmp_path / "answer.npz", theta=[1], P=[[1]], u=[[1]])
    with pytest.raises(
        ValueError, match=r"no variable named U\. Save an answer with the variables theta, P, U"
    ):
        c2s.load_answer(tmp_path / "answer.npz")


def test_a_mat_file_cut_between_variables_is_never_another_problem(tmp_path):
    problem = c2s.HierarchicalProblem([[1.0]], [1.0], [0], [0], (1, 1, 1), loss="logistic", user_ridge=2.0)
    c2s.save_problem(path := tmp_path / "problem.mat", problem)
    whole, end = path.read_bytes(), 128
    while (end := end + 8 + int.from_bytes(whole[end + 4 : end + 8], "little")) < len(whole):
        path.write_bytes(whole[:end])
        with pytest.raises(ValueError, match="no variable named X"):
            c2s.load_problem(path)
