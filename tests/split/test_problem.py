import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import c2s_cvx as c2s
from c2s_cvx.datasets import planted_split
from c2s_cvx.split.similarity import similarities, similarity
from reference import split as printed
from reference.benchmarks.split_workloads import Instance

seeds, exponents = st.integers(0, 2**31), st.sampled_from([1, 2])
losses = st.sampled_from(["squared", "logistic", "hinge"])


@given(seeds, exponents, exponents, losses)
def test_the_three_forms_agree_with_the_printed_objective(drawn, seed, p, q, loss):
    problem, A, B, H = drawn(seed, p, q, loss)
    penalty, W = problem.penalty, A * np.repeat(B, problem.view_sizes, axis=0)
    assert problem.objective(A, B, H) == pytest.approx(printed.objective(problem, A, B, H), rel=1e-12)
    reduced, rho = problem.reduced_objective(W, H), penalty.best_rho(W)
    assert reduced <= problem.objective(A, B, H)
    assert reduced == pytest.approx(problem.objective(*penalty.factor(W), H), rel=1e-12)
    assert reduced == pytest.approx(problem.variational_objective(W, rho, H), rel=1e-12)
    assert reduced < problem.variational_objective(W, 1.1 * rho + 0.01, H)


@given(seeds, exponents, exponents)
def test_the_balance_keeps_theta_and_no_rescaling_beats_it(drawn, seed, p, q):
    problem, A, _, H = drawn(seed, p, q)
    W, balanced = problem.penalty.balance(A, H)
    np.testing.assert_allclose(W @ balanced, A @ H, atol=1e-12)
    for scale in (0.999, 1.001):
        assert problem.reduced_objective(W, balanced) < problem.reduced_objective(W * scale, balanced / scale)


def test_the_printed_algorithm_goes_uphill():
    scalar = Instance([np.ones((1, 1))], [np.array([4.0])], [1], 1, 1.0, 1.0, 1.0)
    _, history = printed.algorithm_1(scalar, np.array([[3.5]]), np.ones((1, 1)), np.ones((1, 1)), 1)
    assert history == pytest.approx([5.75, 7.365], abs=1e-3)


def read_only(X):
    X = X.copy()
    X.setflags(write=False)
    return X


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.astype(int),
        lambda X: X.astype(np.float32),
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        lambda X: X.tolist(),
        np.asfortranarray,
        read_only,
        pd.DataFrame,
        sparse.csr_array,
    ],
)
def test_every_container_holds_the_same_problem(convert):
    rng = np.random.default_rng(0)
    X, Y = rng.integers(-3, 4, (2, 9, 3)).astype(float)
    for problem in (
        c2s.SplitProblem(convert(X), convert(Y), [1, 2]),
        c2s.SplitProblem([convert(X) for _ in range(3)], list(Y.T), [1, 2]),
    ):
        np.testing.assert_array_equal(problem.Xs, [X] * 3)
        np.testing.assert_array_equal(problem.ys, Y.T)


def test_later_edits_do_not_reach_the_problem():
    X, Y = np.random.default_rng(0).standard_normal((2, 20, 3))
    problem = c2s.SplitProblem(X, Y, [1, 2], 2, 0.1)
    before = c2s.solve(problem).objective
    X[:], Y[:] = 0, 0
    assert c2s.solve(pickle.loads(pickle.dumps(problem))).objective == before
    with pytest.raises(ValueError, match="read-only"):
        problem.Xs[0][0, 0] = 1


def test_copies_share_the_rows_and_leave_the_original(small):
    problem = small()
    other = problem.with_penalties(eta=7).with_topics(5)
    assert other.rows is problem.rows
    assert (other.lambda1, other.eta, other.n_topics, problem.eta, problem.n_topics) == (3, 7, 5, 3, 2)
    assert problem.with_combined_penalty(11).penalty.combined == pytest.approx(11)


def test_the_verbs_of_a_convex_problem(drawn):
    problem, *factors = drawn(3, 1, 2, "logistic")
    point = dict(zip("ABH", factors, strict=True))
    assert problem.objective(point) == problem.objective(*factors)
    assert problem.objective(problem.zeros()) == problem.null_objective
    for name, gradient in problem.gradient(point).items():
        moved = {**point, name: point[name] + 1e-7}
        slope = (problem.terms(moved)[0] - problem.terms(point)[0]) / 1e-7
        assert gradient.sum() == pytest.approx(slope, rel=1e-4)
    other = problem.replace(loss="squared", strengths={"A": 0.01})
    assert (other.loss, other.lambda1, other.eta) == ("squared", 0.01, problem.eta)
    solution = c2s.solve(other)
    np.testing.assert_allclose(solution.fitted, other.fitted(solution.coefficients))
    assert solution.objective == pytest.approx(other.objective(solution.coefficients))
    with pytest.raises(ValueError, match="not 'topics'"):
        problem.replace(topics=2)


X, y = np.ones((4, 3)), np.ones(4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"view_sizes": [1, 1]}, "view_sizes add up to 2, but X has 3 columns"),
        ({"view_sizes": [3, 0]}, r"view_sizes\[1\] must be a whole number"),
        ({"view_sizes": [1.5, 1.5]}, r"view_sizes\[0\] must be a whole number"),
        ({"Xs": [X, np.where(np.eye(4, 3, -1), np.nan, 1)]}, r"Xs\[1\] has nan at row 1, column 0"),
        ({"ys": [y, y * np.inf]}, r"ys\[1\] has inf at row 0"),
        ({"ys": [y, y[:3]]}, r"ys\[1\] has 3 entries, but Xs\[1\] has 4 rows"),
        ({"Xs": [X, X[:, :2]]}, r"Xs\[1\] has 2 columns"),
        ({"Xs": [X, X[:0]], "ys": [y, y[:0]]}, r"Xs\[1\] has no rows"),
        ({"Xs": []}, "Xs is empty"),
        ({"ys": [y]}, "one vector for each of the 2 designs"),
        ({"Xs": X}, r"must be \(4, tasks\)"),
        ({"sample_weight": [y]}, "sample_weight must be a list with one vector for each of the 2"),
        ({"sample_weight": [y, y[:3]]}, r"sample_weight\[1\] has 3 entries"),
        ({"sample_weight": [y, -y]}, r"sample_weight\[1\] has -1.0 at row 0"),
        ({"sample_weight": [0 * y, 0 * y]}, "zero on every row"),
        ({"lambda1": -1}, "lambda1 must be"),
        ({"lambda2": 0}, "lambda2 must be above 0"),
        ({"eta": np.inf}, "eta must be a finite"),
        ({"n_topics": 0}, "n_topics must be"),
        ({"n_topics": 10**6}, "n_topics would have shape"),
        ({"p": 3}, "p must be one of 1, 2"),
        ({"loss": "huber"}, "loss must be one of"),
        ({"loss": "logistic", "ys": [y, 0 * y]}, r"ys\[1\] has 0 at row 0"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        c2s.SplitProblem(**{"Xs": [X, X], "ys": [y, y], "view_sizes": [1, 2], **changes})


def test_bad_points_and_blocks_are_named(small):
    problem = small()
    A, B, H = (np.ones(problem.shape_of(name)) for name in "ABH")
    for call, message in [
        (lambda: problem.objective(A, -B, H), "B has -1.0 at row 0, column 0"),
        (lambda: problem.subproblem("A", B=-B, H=H), "must not be negative"),
        (lambda: problem.objective(A.T, B, H), r"A must have shape \(12, 2\)"),
        (lambda: problem.subproblem("A", B=B), r"takes \(B, H\) as fixed"),
        (lambda: problem.subproblem("W", H=H), "convex only for p = q = 2"),
        (lambda: c2s.cvxpy_model(problem), "not convex"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_similarity_can_be_negative_and_ignores_the_order_and_sign_of_topics():
    assert similarity([[0, 1]], [[1, 0]]) == -1
    truth, order, signs = planted_split(n_rows=2), [2, 0, 3, 1], np.array([1, -1, -1, 1])
    shuffled = SimpleNamespace(
        A=truth.A[:, order] * signs,
        B=truth.B[:, order],
        W=truth.W[:, order] * signs,
        H=truth.H[order] * signs[:, None],
        Theta=truth.Theta,
    )
    assert set(similarities(shuffled, truth).values()) == {1.0}


def test_the_planted_model_is_recovered():
    truth = planted_split(3)
    scores = similarities(c2s.solve(truth.problem()), truth)
    assert min(scores["W"], scores["H"], scores["Theta"]) > 0.97
