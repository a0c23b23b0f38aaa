"""Cross-checks of models that fit one shape."""

import cvxpy as cp
import numpy as np
from scipy.optimize import brentq

import c2s_cvx as c2s
from c2s_cvx.penalties import FeatureL2, Penalty

random = np.random.default_rng(0)
X, task = random.normal(size=(60, 6)), np.arange(60) % 4
y = X[:, 0] * (1 + task) + random.normal(size=60)
joint = c2s.Problem(X, y, {"w": c2s.Term(FeatureL2(10.0), by=task)})


def loss_of(problem, W):
    return cp.sum_squares(
        problem.y - cp.sum(cp.multiply(problem.X, W.T[problem.terms["w"].grouping.index]), axis=1)
    )


class SparseGroupLasso(Penalty):
    """Simon et al. 2013, on the user's own blocks of features."""

    def __init__(self, strength, labels):
        super().__init__(strength)
        object.__setattr__(self, "labels", np.asarray(labels))

    def lengths(self, W):
        return np.sqrt(np.bincount(self.labels, (W**2).sum(axis=1)))

    def norm(self, W):
        return np.abs(W).sum() + self.lengths(W).sum()

    def prox(self, Z, threshold):
        S = c2s.prox.soft_threshold(Z, threshold)
        return S * np.maximum(1 - threshold / np.maximum(self.lengths(S), 1e-300), 0)[self.labels, None]

    def dual_norm(self, G):
        def excess(threshold):
            return self.lengths(c2s.prox.soft_threshold(G, threshold)).max() - threshold

        return brentq(excess, 0, np.abs(G).max(), xtol=1e-300) if G.any() else 0.0

    def expression(self, W):
        return cp.sum(cp.abs(W)) + sum(cp.norm(W[self.labels == b], "fro") for b in np.unique(self.labels))


def test_a_failure_on_my_own_problem_is_reported_when_the_penalty_has_a_fixed_shape():
    problem = c2s.Problem(X, y, {"w": c2s.Term(SparseGroupLasso(5.0, [0, 0, 1, 1, 2, 2]))})
    only = {"problems": [problem], "catalogue": False, "examples": 0}
    assert c2s.crosscheck(c2s.solve, **only).passed
    result = c2s.crosscheck(
        lambda p: 0.9 * c2s.solve(p).coefficients["w"], **only
    )  # shrinking must not raise
    assert not result.passed and len(result.failures) == 1


def test_a_failure_on_my_own_problem_is_reported_when_the_reference_has_a_fixed_graph():
    edges = np.array([[1.0, -1, 0, 0], [0, 1, -1, 0], [0, 1, 0, -1]])

    def graph(problem):
        W = cp.Variable((problem.n_features, 4), name="w")
        penalty = problem.strengths["w"] * cp.sum(cp.norm(W, 2, axis=1)) + 5 * cp.sum_squares(W @ edges.T)
        return cp.Problem(cp.Minimize(loss_of(problem, W) + penalty))

    assert not c2s.check(joint, c2s.solve(joint), reference=graph).passed
    result = c2s.crosscheck(c2s.solve, problems=[joint], reference=graph, catalogue=False, examples=0)
    assert not result.passed and len(result.failures) == 1


def test_named_and_drawn_cases_take_the_shape_that_a_penalty_needs():
    penalty = SparseGroupLasso(5.0, [0, 0, 1, 1, 2, 2])
    example = c2s.Problem(X, y, {"w": c2s.Term(penalty)})
    result = c2s.crosscheck(c2s.solve, like=example, examples=3, unit_orders=0, condition_orders=0)
    assert result.passed and "shapes that the model does not fit" in result.untested
    problems = [finding.arguments["problem"] for finding in result.findings]
    assert {problem.n_features for problem in problems} == {6}
    assert len({problem.strengths["w"] for problem in problems}) > 10

    def prox(z, threshold):
        return penalty.prox(z[:, None], threshold)[:, 0]

    assert c2s.crosscheck(prox, like=example, target="prox-w", examples=3)
    assert c2s.crosscheck(lambda z, t: prox(z, t / 2), like=example, target="prox-w", examples=0).failures


def test_drawn_cases_take_the_shape_that_a_reference_needs():
    def four_tasks(problem):
        W = cp.Variable((problem.n_features, 4), name="w")
        return cp.Problem(
            cp.Minimize(loss_of(problem, W) + problem.strengths["w"] * cp.sum(cp.norm(W, 2, axis=1)))
        )

    result = c2s.crosscheck(c2s.solve, like=joint, reference=four_tasks, catalogue=False, examples=6)
    assert not result.failures
    assert {finding.arguments["problem"].terms["w"].shape[1] for finding in result.findings} == {4}
