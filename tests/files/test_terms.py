"""Problems of any terms, and their answers, as files and through `c2s-cvx solve`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

import c2s_cvx as c2s
from c2s_cvx import Term
from c2s_cvx.cli import main
from c2s_cvx.files import read_arrays, write_arrays
from c2s_cvx.losses import Huber
from c2s_cvx.penalties import L1, BlockL2, FeatureL2, FeatureMax, GroupL2, Nuclear

BOTH = pytest.mark.parametrize("suffix", [".npz", ".mat"])
VERSION_2 = Path(__file__).parent / "version_2"
LASSO = {"X": [[1.0], [1.0]], "y": [1.0, 5.0], "terms": ["w"], "term1_penalty": "L1", "term1_strength": 2.0}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def every_option(form=np.asarray):
    row = np.arange(12)
    X = (row[:, None] * [1, 2, 3] % 5 - 1) / 4
    region, user = np.array(["007", "é "])[row % 2], row % 3 * 2**60
    terms = {
        "intercept": Term(features=[0]),
        "common": Term(L1(0.3, [1, 0.5, 2]), nonnegative=True, scales=[1, 2, 3]),
        "per region!": Term(L1(0.2, [[1, 2], [3, 4]]), by=region, features=[2, 0], ridge=[0.1, 0.2]),
        "terms": Term(FeatureL2(np.inf, [0, 1, 1]), by=region, ridge=0.5),
        "term1": Term(GroupL2(0.4, np.arange(1, 7)), by=(region, user)),
        "x": Term(BlockL2(0.5, ["b", "a", "b"], [1, 2]), by=row // 4 / 2),
        "peak": Term(FeatureMax(0.6, [2]), by=user, features=[1]),
        "rank": Term(Nuclear(0.7), by=np.datetime64("2020-01-09") - row % 4),
    }
    return c2s.Problem(form(X), row % 5 - 1.5, terms, loss=Huber(0.75), sample_weight=1 + row % 2)


def assert_same(back, problem):
    assert type(back) is type(problem) and list(back.terms) == list(problem.terms)
    assert back.loss_function == problem.loss_function and back.column_names == problem.column_names
    assert scipy.sparse.issparse(back.X) == scipy.sparse.issparse(problem.X)
    random = np.random.default_rng(0)
    for name, term in problem.terms.items():
        point = problem.zero_point() | {name: term.feasible(random.standard_normal(term.shape))}
        assert back.objective(point) == problem.objective(point), name
        assert (back.terms[name].nonnegative, back.terms[name].strength) == (term.nonnegative, term.strength)
        assert name == "rank" or back.groups[name] == problem.groups[name]  # dates become their ranks


@BOTH
@pytest.mark.parametrize(
    "form", [np.asarray, scipy.sparse.csr_array, lambda X: pd.DataFrame(X, columns=["a", "b", "c"])]
)
def test_every_option_comes_back(suffix, form):
    c2s.save_problem(f"problem{suffix}", problem := every_option(form))
    assert_same(c2s.load_problem(f"problem{suffix}"), problem)


@BOTH
def test_version_2_files_still_open(suffix):
    problem = c2s.load_problem(VERSION_2 / f"terms{suffix}")
    assert_same(problem, every_option(scipy.sparse.csr_array))
    assert c2s.check(VERSION_2 / f"terms{suffix}", VERSION_2 / f"terms_answer{suffix}").verdict == "optimal"


@BOTH
def test_a_sparse_design_is_never_made_dense(suffix):
    rows = np.arange(40_000)
    X = scipy.sparse.csr_array((1.0 + rows, (rows, rows)), shape=(40_000, 50_000))  # 16 GB if dense
    for problem in (
        c2s.Problem(X, rows, {"w": Term(L1(1.0))}),
        c2s.HierarchicalProblem(X, rows, rows % 2, rows % 3, (1, 2, 3), loss=Huber(2.0)),
    ):
        c2s.save_problem(f"problem{suffix}", problem)
        assert_same(c2s.load_problem(f"problem{suffix}"), problem)
        assert read_arrays(f"problem{suffix}", ["format_version"])["format_version"] == 2


def test_what_format_1_can_hold_is_written_in_it():
    problem = c2s.HierarchicalProblem([[1.0]], [1.0], [0], [0], (1, 1, 1), sample_weight=[2.0])
    c2s.save_problem("problem.npz", problem)
    c2s.save_answer("answer.npz", c2s.solve(problem))
    assert np.load("problem.npz")["format_version"] == np.load("answer.npz")["format_version"] == 1


@BOTH
def test_answers_come_back_under_any_names_and_in_any_order(suffix):
    problem, random = every_option(), np.random.default_rng(0)
    point = {name: random.standard_normal(term.shape) for name, term in reversed(problem.terms.items())}
    c2s.save_answer(f"answer{suffix}", point)
    for back in (c2s.load_answer(f"answer{suffix}"), c2s.load_answer(f"answer{suffix}", problem)):
        assert back.keys() == point.keys() and all(np.array_equal(back[name], point[name]) for name in point)
    with pytest.raises(ValueError, match="it answers the terms rank, peak"):
        c2s.load_answer(f"answer{suffix}", problem.with_terms({"w": Term()}))


@pytest.mark.parametrize("direction", ["row", "column"])
@pytest.mark.parametrize("name", ["w", "term1", "x"])
def test_hand_made_files(direction, name):
    extra = {"X": np.eye(2), "term1_features": [1.0, 0.0], "term1_weights": [1.0, 0.5], "term1_by": []}
    scipy.io.savemat("problem.mat", LASSO | extra | {"eta": 3, "lambdas": {"a": 1}}, oned_as=direction)
    scipy.io.savemat("answer.mat", {name: [4.0, 0.5]}, oned_as=direction)
    problem = c2s.load_problem("problem.mat")
    assert problem.objective(c2s.load_answer("answer.mat", problem)) == 1 + 0.25 + 2 * (4 + 0.25)


def test_a_stray_variable_named_terms_leaves_format_1_alone():
    data = {"X": [[1.0]], "y": 1.0, "attribute": 1, "user": 1, "lambdas": [1, 2, 3]}
    for stray in (3.0, "quadratic", {"a": 1}):
        scipy.io.savemat("both.mat", data | {"theta": 1, "P": 2, "U": 3, "terms": stray})
        assert c2s.load_problem("both.mat").objective(c2s.load_answer("both.mat")) == 25 + 14


@BOTH
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": None}, "no variable named y"),
        ({"terms": ["w", "w"]}, "no name twice"),
        ({"term2_ridge": 1.0}, "term2_ridge, but terms has 1"),
        ({"term1_rigde": 1.0}, "term 'w': 'rigde' is not one of"),
        ({"term1_by2": [1, 2]}, "term 'w': 'by2' is not one of"),
        ({"term1_penalty": "lasso"}, "term 'w': its penalty must be one of 'L1',"),
        ({"term1_penalty": None}, "term 'w': a term with no penalty takes no strength"),
        ({"term1_strength": None}, "term 'w': L1: missing a required argument: 'strength'"),
        ({"term1_strength": -1.0}, "term 'w': strength"),
        (
            {"term1_penalty": "Nuclear", "term1_weights": 1.0},
            "term 'w': Nuclear: got an unexpected keyword argument 'weights'",
        ),
        ({"term1_features": 1.0}, "term 'w': unknown feature 1: X has columns 0 to 0"),
        ({"term1_features": 0.5}, "term 'w': unknown feature 0.5"),
        ({"term1_by": [1, 2, 3]}, "term 'w': by has 3"),
        ({"loss_threshold": 2.0}, "the squared loss has none"),
        ({"X": scipy.sparse.eye_array(3)}, "y has 2 entries, but X has 3 rows"),
    ],
)
def test_errors_name_the_file_and_the_term(suffix, changes, message):
    write_arrays(
        f"bad{suffix}", {name: value for name, value in (LASSO | changes).items() if value is not None}
    )
    with pytest.raises(ValueError, match=f"bad{suffix}: .*{message}"):
        c2s.load_problem(f"bad{suffix}")


@pytest.mark.parametrize("indices", [[0, 7], [0, -1], [0.0, 0.5]])
def test_a_sparse_matrix_with_a_bad_index_is_refused(indices):
    parts = {"X.data": [1.0, 1.0], "X.indices": indices, "X.indptr": [0, 1, 2], "X.shape": [2, 1]}
    np.savez("bad.npz", **{name: value for name, value in LASSO.items() if name != "X"}, **parts)
    with pytest.raises(ValueError, match="'X' is not a valid CSR matrix"):
        c2s.load_problem("bad.npz")


def test_a_users_own_penalty_or_loss_is_not_saved_as_its_parent():
    class Mine(L1):
        pass

    class Robust(Huber):
        pass

    with pytest.raises(ValueError, match="term 'w': Mine is not a built-in penalty"):
        c2s.save_problem("a.npz", c2s.Problem([[1.0]], [1.0], {"w": Term(Mine(1.0))}))
    with pytest.raises(ValueError, match="Robust is not a built-in loss"):
        c2s.save_problem("a.npz", c2s.Problem([[1.0]], [1.0], {"w": Term()}, loss=Robust()))
    assert not list(Path().iterdir())


def test_the_command_solves_and_writes_any_problem(capsys):
    terms = {"common": Term(), "own": Term(L1(9.0), by=(["a", "a", "a"], ["=ann", "bo", "cy"]))}
    c2s.save_problem("problem.mat", c2s.Problem(pd.DataFrame({"one": [1.0] * 3}), [1, 5, 9], terms))
    assert main(["solve", "problem.mat", "--strength", "own=2", "--out", "answer.mat", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["objective"], report["nonzeros"]) == (pytest.approx(14), [1, 2])
    assert report["terms"]["own"]["strength"] == 2
    assert c2s.load_answer("answer.mat")["own"] == pytest.approx(np.array([[-3, 0, 3]]), abs=1e-3)

    assert main(["solve", "problem.mat", "--strength", "own=2", "--out", "w.csv", "--method", "all"]) == 0
    printed = capsys.readouterr().out
    assert "1 × 3 L1(2.0)" in " ".join(printed.split()) and printed.count("optimal") == 3
    assert max(map(len, printed.splitlines())) <= 80
    assert pd.read_csv("w.csv").fillna("").round(2).to_numpy().tolist() == [
        ["common", "", "", "one", 5],
        ["own", "a", "'=ann", "one", -3],
        ["own", "a", "cy", "one", 3],
    ]


@pytest.mark.parametrize(
    ("saved", "arguments", "method", "objective"),
    [
        ({"loss": "huber", "loss_threshold": 9.0}, ["--loss", "huber"], "fast", 13.5),
        ({}, ["--loss", "huber", "--threshold", "0.25"], "fast", 2.875),
        ({"y": [1.0, 1.0]}, ["--loss", "hinge", "--strength", "w=0.5"], "cvxpy", 0.5),
        ({"y": [1.0, 1.0]}, ["--loss", "poisson"], "fast", 0),
    ],
)
def test_the_command_takes_every_loss(capsys, saved, arguments, method, objective):
    write_arrays("problem.npz", LASSO | saved)
    assert main(["solve", "problem.npz", *arguments, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["method"], report["objective"]) == (method, pytest.approx(objective))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--lambdas", "1", "2", "3"], "use --strength"),
        (["--strength", "v=1"], "must be one of 'w'"),
        (["--strength", "w"], "TERM=VALUE"),
        (["--threshold", "2"], "does not apply to the squared loss"),
        (["--topics", "2"], "--topics does not apply"),
    ],
)
def test_the_command_refuses_options_that_do_not_apply(capsys, arguments, message):
    write_arrays("problem.npz", LASSO)
    assert main(["solve", "problem.npz", *arguments]) == 2
    assert message in capsys.readouterr().err


def several_outputs(rows=6, form=np.asarray, **options):
    random = np.random.default_rng(0)
    terms = {"common": Term(FeatureL2(0.5)), "own": Term(GroupL2(0.7), by=np.resize(["b", "a"], rows))}
    return c2s.Problem(form(random.normal(size=(rows, 3))), random.normal(size=(rows, 3)), terms, **options)


@BOTH
@pytest.mark.parametrize(
    "problem",
    [
        several_outputs(),
        several_outputs(form=scipy.sparse.csr_array, offset=np.arange(6.0), sample_weight=1 + np.eye(6, 3)),
        several_outputs(rows=3, offset=np.tri(3)),
        several_outputs(rows=1, offset=[[1.0, 2, 3]]),
        c2s.Problem([[1.0], [2.0]], [1, 3], {"w": Term(L1(0.1))}, loss="poisson", offset=[0.5, -1]),
        c2s.HierarchicalProblem([[1.0], [2.0]], [1, 3], [0, 0], [0, 1], (1, 1, 1), offset=[0.5, -1]),
    ],
)
def test_offsets_and_outputs_come_back_in_a_format_that_older_releases_refuse(suffix, problem):
    c2s.save_problem(f"problem{suffix}", problem)
    assert_same(c2s.load_problem(f"problem{suffix}"), problem)
    stored = read_arrays(f"problem{suffix}")
    assert stored["format_version"] == 3 and stored["X"].shape == problem.X.shape
    assert main(["solve", f"problem{suffix}", "--out", f"answer{suffix}"]) == 0
    answer = c2s.load_answer(f"answer{suffix}", problem)
    assert problem.objective(answer) == pytest.approx(c2s.solve(problem).objective)
    assert main(["check", f"problem{suffix}", f"answer{suffix}"]) == 0


@BOTH
def test_an_offset_in_an_older_workspace_changes_nothing(suffix):
    write_arrays(f"old{suffix}", LASSO | {"offset": 2.0})
    with pytest.warns(UserWarning, match="offset is ignored"):
        assert c2s.load_problem(f"old{suffix}").offset is None
    write_arrays(f"new{suffix}", LASSO | {"offset": 2.0, "format_version": 3})
    assert c2s.load_problem(f"new{suffix}").offset.tolist() == [2, 2]


@BOTH
def test_an_offset_beside_several_outputs_needs_no_version(suffix):
    variables = {name: value for name, value in LASSO.items() if name != "y"}
    write_arrays(f"outputs{suffix}", variables | {"Y": np.eye(2), "offset": [2.0, 3.0]})
    assert c2s.load_problem(f"outputs{suffix}").offset.tolist() == [2, 2, 3, 3]


def test_the_command_runs_the_inner_solver_that_it_is_given(capsys):
    write_arrays("problem.npz", LASSO | {"term1_penalty": "Nuclear"})
    assert main(["solve", "problem.npz", "--solver", "splitting", "--method", "all"]) == 0
    assert main(["solve", "problem.npz", "--solver", "three-level"]) == 2
    assert "'three-level' cannot take this problem" in capsys.readouterr().err
    assert main(["solve", "problem.npz", "--solver", "ECOS"]) == 2
    assert "without --method cvxpy" in capsys.readouterr().err
