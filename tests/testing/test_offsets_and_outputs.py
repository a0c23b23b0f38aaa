"""The kit on problems with an offset or a matrix Y."""

from functools import partial

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import c2s_cvx as c2s
from c2s_cvx.losses import SMOOTH_LOSSES
from c2s_cvx.penalties import L1, FeatureL2, GroupL2
from c2s_cvx.testing import assert_optimal, assert_same_fit, assert_solver_correct, points, problems

RANDOM = np.random.default_rng(0)
X, OFFSET = RANDOM.normal(size=(30, 4)), RANDOM.normal(size=(30, 3))
Y = 2 + X @ RANDOM.normal(size=(4, 3)) + RANDOM.normal(size=(30, 3))
JOINT = c2s.Problem(X, Y, {"w": c2s.Term(FeatureL2(5.0))}, offset=OFFSET)
GROUPED = JOINT.with_terms({**JOINT.terms, "own": c2s.Term(GroupL2(3.0, np.arange(1, 7)), by=X[:, 0] > 0)})
COUNTS = c2s.Problem(
    X, np.round(np.abs(Y[:, 0])), {"w": c2s.Term(L1(1.0))}, loss="poisson", offset=OFFSET[:, 0]
)
PAPER = c2s.HierarchicalProblem(X, Y[:, 0], X[:, 0] > 0, X[:, 1] > 0, (1, 2, 3), offset=OFFSET[:, 0])


def ignores_the_offset(problem):
    return c2s.solve(problem.replace(offset=None))


def mixes_up_the_outputs(problem):
    return {name: W[:, ::-1] for name, W in c2s.solve(problem).coefficients.items()}


@pytest.mark.parametrize(
    ("example", "solver", "cause"),
    [
        (COUNTS, ignores_the_offset, "offset ignored"),
        (PAPER, ignores_the_offset, "offset ignored"),
        (GROUPED, ignores_the_offset, "offset ignored"),
        (JOINT, mixes_up_the_outputs, "permuted columns"),
    ],
)
def test_wrong_solvers_are_caught_explained_and_shrunk(example, solver, cause):
    assert c2s.check(example, solver(example)).diagnoses[0].cause == cause
    result = c2s.crosscheck(solver, like=example, max_failures=2)
    assert result.diagnosis.cause == cause and ("offset" in result.needs) == (solver is ignores_the_offset)
    exec(result.code, names := {})
    small = names["problem"]
    assert small.n_outputs == min(example.n_outputs, 2) and len(small.y) <= 3
    assert not c2s.check(small, solver(small), explain=False) and c2s.check(small, c2s.solve(small))


def test_a_right_solver_passes():
    result = assert_solver_correct(c2s.solve, problems=[GROUPED], examples=10)
    seen = [finding.arguments["problem"] for finding in result.findings]
    assert all(problem.y.ndim == 2 and problem.offset.any() for problem in seen)


@given(problems(losses=list(SMOOTH_LOSSES), offset=True, max_outputs=3, max_terms=2, max_rows=4), st.data())
def test_any_model_gets_true_bounds(problem, data):
    solution = c2s.solve(problem)
    assert_optimal(problem, solution)
    assert_same_fit(problem, solution, solution)
    report = c2s.check(problem, data.draw(points(problem)), explain=False)
    assert report.verdict != "undecided" and report.optimum[0] <= solution.objective * (1 + 1e-12)


def test_proof_mode():
    assert c2s.check(GROUPED, c2s.solve(GROUPED), exact=True).passed
    for solver in (ignores_the_offset, mixes_up_the_outputs):
        assert c2s.check(GROUPED, solver(GROUPED), exact=True, explain=False).verdict == "suboptimal"


def test_an_intercept_for_each_output_is_recognised_beside_an_offset():
    centred = Y - OFFSET - (Y - OFFSET).mean(axis=0)
    answer = c2s.solve(c2s.Problem(X - X.mean(axis=0), centred, {"w": c2s.Term(FeatureL2(5.0))}))
    assert c2s.check(JOINT, answer).diagnoses[0].cause == "fitted intercept"


def test_the_parts_of_a_solver():
    def gradient(problem, point, share=1):
        offset = share * problem.offset.reshape(problem.y.shape)
        return 2 * problem.X.T @ (problem.X @ point["w"] + offset - problem.y)

    few = {"like": JOINT, "catalogue": False, "examples": 6, "max_shrinks": 0}
    assert c2s.crosscheck(gradient, target="gradient", **few)
    assert not c2s.crosscheck(partial(gradient, share=0), target="gradient", **few)
    assert c2s.crosscheck(FeatureL2(1).prox, target="prox-w", **few)
    assert not c2s.crosscheck(GroupL2(1).prox, target="prox-w", **few)


def test_a_reference():
    def reference(problem):
        W = cp.Variable(problem.terms["w"].shape, name="w")
        loss = cp.sum_squares(problem.y - problem.offset.reshape(problem.y.shape) - problem.X @ W)
        return cp.Problem(cp.Minimize(loss + problem.strengths["w"] * cp.sum(cp.norm(W, 2, axis=1))))

    assert c2s.check(JOINT, c2s.solve(JOINT), reference=reference).passed
    assert not c2s.check(JOINT, ignores_the_offset(JOINT), reference=reference).passed
