import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import c2s_cvx as c2s
from reference.hierarchical import nest
from tests.instances import at_fraction, rows

X, Y, ATTRIBUTE, USER = rows()
LAMBDAS = (3.0, 2.5, 4.0)
ARGUMENTS = {"X": X, "y": Y, "attribute": ATTRIBUTE, "user": USER, "lambdas": LAMBDAS}


def solved(**changes):
    return c2s.solve(c2s.HierarchicalProblem(**ARGUMENTS | changes), tol=1e-12)


def spoiled(values, index, value):
    values = np.array(values, dtype=float if isinstance(value, float) else object)
    values[index] = value
    return values


@pytest.mark.parametrize(
    "relabel",
    [
        lambda ids: [f"id{i}" for i in ids],
        lambda ids: 1000 * ids**2 - 7,
        lambda ids: pd.Categorical(ids, [5, 2, 1, 0]),
        lambda ids: ids / 2,
        lambda ids: pd.Series(ids).astype("string"),
        lambda ids: [(i, "x") for i in ids],
        lambda ids: ids.astype("datetime64[D]"),
    ],
    ids=["text", "gapped", "categorical", "floats", "pandas text", "tuples", "dates"],
)
def test_shuffled_rows_and_any_ids_give_the_same_answer(relabel):
    order = np.random.default_rng(0).permutation(len(Y))
    solution = solved(X=X[order], y=Y[order], attribute=relabel(ATTRIBUTE[order]), user=relabel(USER[order]))
    np.testing.assert_allclose(solution.weights, solved().weights, atol=1e-7)
    np.testing.assert_allclose(solution.dual, solved().dual[order], atol=1e-7)


def test_one_user_under_two_attributes_is_two_tasks_in_sorted_order():
    problem = c2s.HierarchicalProblem(np.eye(3), [1, 2, 3], ["b", "a", "a"], [7, 9, 7], LAMBDAS)
    assert problem.attributes == ("a", "b")
    assert problem.tasks == (("a", 7), ("a", 9), ("b", 7))
    assert problem.task_index.tolist() == [2, 1, 0] and problem.attribute_index.tolist() == [1, 0, 0]


def read_only(values):
    values = values.astype(float)
    values.setflags(write=False)
    return values


@pytest.mark.parametrize(
    "convert",
    [
        lambda a: a,
        lambda a: a.astype(np.float32),
        np.asfortranarray,
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        read_only,
        pd.DataFrame,
        scipy.sparse.csr_array,
        scipy.sparse.coo_matrix,
        np.ndarray.tolist,
    ],
)
def test_any_array_type_gives_the_same_answer_and_is_left_alone(convert):
    whole = np.round(3 * X).astype(int)
    given = convert(whole)
    before = pickle.dumps(given)
    found, expected = solved(X=given, y=Y[:, None]), solved(X=whole.astype(float))
    assert scipy.sparse.issparse(found.problem.X) == (sparse := scipy.sparse.issparse(given))
    assert found.objective == pytest.approx(expected.objective, rel=2e-12 * sparse, abs=0)  # other sums
    assert pickle.dumps(given) == before


def test_later_edits_by_the_caller_do_not_reach_the_problem():
    mine = [array.copy() for array in (X, Y, ATTRIBUTE, USER)]
    problem = c2s.HierarchicalProblem(*mine, LAMBDAS)
    for array in mine:
        array[:] = 0
    assert c2s.solve(problem, tol=1e-12).objective == solved().objective


@pytest.mark.parametrize("clone", [lambda p: p, copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p))])
def test_a_problem_is_immutable(clone):
    problem = clone(c2s.HierarchicalProblem(**ARGUMENTS))
    with pytest.raises(AttributeError, match="replace"):
        problem.lambdas = (1, 1, 1)
    for array in (problem.X, problem.y, problem.task_index, problem.attribute_index):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1


def test_replace_forgets_what_depended_on_the_old_values():
    problem = c2s.HierarchicalProblem(**ARGUMENTS)
    largest = problem.lambda_max()
    doubled = problem.replace(y=2 * Y)
    assert doubled.lambda_max() == pytest.approx(2 * np.array(largest))
    assert doubled.X is problem.X


def test_ragged_lists_are_the_same_problem():
    weights = np.arange(len(Y)) % 3
    Xs, ys, nested = (nest(values, ATTRIBUTE, USER) for values in (X, Y, weights))
    problem = c2s.HierarchicalProblem.from_tasks(Xs, ys, LAMBDAS, sample_weight=nested)
    assert c2s.solve(problem, tol=1e-12).objective == solved(sample_weight=weights).objective


def test_whole_weights_are_repeated_rows():
    weights = 1 + np.arange(len(Y)) % 3
    repeated = {name: np.repeat(ARGUMENTS[name], weights, axis=0) for name in ("X", "y", "attribute", "user")}
    assert solved(sample_weight=weights).objective == pytest.approx(solved(**repeated).objective, rel=1e-11)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": spoiled(X, (5, 2), np.nan)}, "X has nan at row 5, column 2"),
        ({"X": pd.DataFrame(spoiled(X, (5, 2), np.inf), columns=list("abcd"))}, "row 5, column 'c'"),
        ({"X": spoiled(X, (1, 0), "oops")}, "'oops' at row 1, column 0"),
        ({"X": spoiled(X, (1, 0), 1e200)}, "row 1, column 0.*at most"),
        ({"X": X[:, 0]}, "X must be 2-dimensional"),
        ({"X": X[:0]}, "no rows"),
        ({"X": X[:, :0]}, "no features"),
        ({"X": X + 0j}, "real numbers"),
        ({"X": np.ma.masked_less(X, -1)}, "nan at row"),
        ({"y": spoiled(Y, 3, -np.inf)}, "y has -inf at row 3"),
        ({"y": Y[1:]}, f"y has {len(Y) - 1} entries, but X has {len(Y)} rows"),
        ({"user": USER[1:]}, "user has"),
        ({"user": spoiled(USER, 4, None)}, "user is missing at row 4"),
        ({"user": spoiled(USER, 4, np.nan)}, "user is missing at row 4"),
        ({"user": ["a"] * (len(Y) - 1) + [np.nan]}, f"user is missing at row {len(Y) - 1}"),
        ({"attribute": pd.array([pd.NA] + ["a"] * (len(Y) - 1))}, "attribute is missing at row 0"),
        ({"attribute": spoiled(ATTRIBUTE, 0, "a")}, "cannot be sorted"),
        ({"lambdas": (1, -1, 1)}, r"lambdas\[1\]"),
        ({"lambdas": (1, 1, np.nan)}, r"lambdas\[2\]"),
        ({"lambdas": 1.0}, "three numbers"),
        ({"sample_weight": spoiled(np.ones(len(Y)), 2, -1.0)}, "sample_weight has -1.0 at row 2"),
        ({"sample_weight": 0 * Y}, "zero on every row"),
        ({"feature_scales": [1, 0, 1, 1]}, "feature 1"),
        ({"attribute_ridge": [1, 1]}, "attribute_ridge has 2 entries"),
        ({"user_ridge": -1}, "user_ridge"),
        ({"loss": "absolute"}, "loss must be one of"),
        ({"loss": "logistic"}, "row 0.*labels -1 and \\+1"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        c2s.HierarchicalProblem(**ARGUMENTS | changes)


@pytest.mark.parametrize(
    ("Xs", "ys", "message"),
    [
        (X, Y, "Xs must be a list over attributes"),
        ([X, X], [Y, Y], r"Xs\[0\] must be a list over users"),
        ([[X, X[:, :2]]], [[Y, Y]], r"Xs\[0\]\[1\] has 2 columns"),
        ([[X, X[:0]]], [[Y, Y[:0]]], r"Xs\[0\]\[1\] has no rows"),
        ([[X], [X]], [[Y], [Y[1:]]], r"ys\[1\]\[0\] has"),
        ([[X], [X, X]], [[Y], [Y]], r"entry \[1\]\[1\]"),
        ([[X], [spoiled(X, (2, 1), np.nan)]], [[Y], [Y]], r"Xs\[1\]\[0\] has nan at row 2"),
        ([], [], "no attributes"),
    ],
)
def test_bad_ragged_input_names_the_task(Xs, ys, message):
    with pytest.raises(ValueError, match=message):
        c2s.HierarchicalProblem.from_tasks(Xs, ys, LAMBDAS)


def test_a_huge_sparse_matrix_stays_sparse_but_its_weights_must_fit():
    X, ids = scipy.sparse.eye_array(10**5), np.arange(10**5)
    assert c2s.HierarchicalProblem(X, ids, ids % 2, ids % 3, LAMBDAS).X.nnz == 10**5
    with pytest.raises(c2s.TooLargeError, match=r"U.*GB"):
        c2s.HierarchicalProblem(X, ids, ids % 2, ids, LAMBDAS)


def test_blocks_of_the_wrong_shape_are_named():
    problem = c2s.HierarchicalProblem(**ARGUMENTS)
    theta, P, U = problem.zeros()
    with pytest.raises(ValueError, match=r"U has shape \(6, 4\), but this problem needs \(4, 6\)"):
        problem.objective(theta, P, U.T)


@pytest.mark.parametrize("seed", range(4))
def test_suggested_penalties_keep_every_block_in_play(seed):
    problem = at_fraction(*rows(seed, 6, attributes=3, users=5))
    assert all(c2s.solve(problem.replace(lambdas=c2s.suggest_lambdas(problem))).nonzeros)


def test_lambdas_are_suggested_only_for_the_papers_model():
    with pytest.raises(ValueError, match=r"must be a HierarchicalProblem, not c2s_cvx\.Problem"):
        c2s.suggest_lambdas(c2s.Problem([[1.0]], [1.0], {"w": c2s.Term()}))
