"""Answers judged against the user's own CVXPY model."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import nnls

import c2s_cvx as c2s
from tests.testing.fista import EXAMPLES

LASSO = EXAMPLES["lasso"]
FREE = LASSO.with_terms({"w": c2s.Term()})
FEW = {"examples": 10, "catalogue": False, "max_failures": 2}


def sum_to_zero(problem):
    w = cp.Variable(problem.n_features, name="w")
    return cp.Problem(cp.Minimize(cp.sum_squares(problem.y - problem.X @ w)), [cp.sum(w) == 0])


def solve_sum_to_zero(problem):
    basis = np.eye(problem.n_features)[:, 1:] - np.eye(problem.n_features)[:, :1]
    return basis @ np.linalg.lstsq(problem.X @ basis, problem.y)[0]


def test_a_right_answer_is_proven_optimal():
    report = c2s.check(FREE, solve_sum_to_zero(FREE), reference=sum_to_zero)
    assert report.verdict == "optimal" and report.suboptimality[1] < 1e-6
    result = c2s.crosscheck(solve_sum_to_zero, like=FREE, reference=sum_to_zero, **FEW)
    assert [finding.report.verdict for finding in result.findings] == ["optimal"] * 10, str(result)
    assert result.summary.startswith("passed: 10 right")


def test_agreement_is_never_called_proof(monkeypatch):
    monkeypatch.setattr("c2s_cvx.conic.model.MAX_VARIABLES", 2)
    report = c2s.check(FREE, solve_sum_to_zero(FREE), reference=sum_to_zero)
    assert report.passed and report.verdict == "agrees" and report.suboptimality[1] == np.inf
    assert "not proof" in str(report) and "a proof can take 2" in report.reason
    assert c2s.check(FREE, 0.5 * solve_sum_to_zero(FREE), reference=sum_to_zero).verdict == "suboptimal"
    result = c2s.crosscheck(solve_sum_to_zero, like=FREE, reference=sum_to_zero, **FEW | {"examples": 3})
    assert result.summary.startswith("passed: 3 agree with the reference"), str(result)


def test_variables_that_no_term_names_are_minimised_over():
    def epigraph(problem):
        w, size = cp.Variable(problem.n_features, name="w"), cp.Variable(problem.n_features)
        loss = cp.sum_squares(problem.y - problem.X @ w)
        return cp.Problem(cp.Minimize(loss + problem.strengths["w"] * cp.sum(size)), [cp.abs(w) <= size])

    best = c2s.solve(LASSO).coefficients["w"]
    assert c2s.check(LASSO, best, reference=epigraph).verdict == "optimal"
    assert c2s.check(LASSO, 0.9 * best, reference=epigraph).verdict == "suboptimal"


def test_a_broken_constraint_proves_an_answer_wrong():
    report = c2s.check(FREE, c2s.solve(FREE), reference=sum_to_zero)
    assert report.verdict == "invalid" and "breaks constraint 0" in report.reason
    result = c2s.crosscheck(c2s.solve, like=FREE, reference=sum_to_zero, **FEW)
    assert result.smallest.outcome == "invalid" and result.counterexample.n_rows <= 3


def test_a_better_feasible_point_proves_an_answer_wrong():
    best, worse = solve_sum_to_zero(FREE), 0.5 * solve_sum_to_zero(FREE)
    report = c2s.check(FREE, worse, reference=sum_to_zero)
    assert report.verdict == "suboptimal"
    assert report.suboptimality[0] == pytest.approx(
        FREE.objective(worse) / FREE.objective(best) - 1, rel=1e-4
    )


def test_a_sign_declared_on_the_variable_counts_as_a_constraint():
    def positive(problem):
        w = cp.Variable(problem.n_features, name="w", nonneg=True)
        return cp.Problem(cp.Minimize(cp.sum_squares(problem.y - problem.X @ w)))

    assert c2s.check(FREE, nnls(FREE.X, FREE.y)[0], reference=positive).passed
    assert c2s.check(FREE, c2s.solve(FREE), reference=positive).verdict == "invalid"


def test_a_fused_penalty_tells_a_fused_solver_from_a_lasso():
    def fused(problem):
        w = cp.Variable(problem.n_features, name="w")
        penalty = cp.norm1(w) + cp.norm1(cp.diff(cp.hstack([w[:1], w])))
        return cp.Problem(
            cp.Minimize(cp.sum_squares(problem.y - problem.X @ w) + problem.strengths["w"] * penalty)
        )

    result = c2s.crosscheck(c2s.solve, like=LASSO, reference=fused, **FEW)
    assert result.smallest.outcome == "suboptimal" and result.counterexample.n_features == 2


def test_a_model_with_no_solution_is_undecided():
    def impossible(problem):
        w = cp.Variable(problem.n_features, name="w")
        return cp.Problem(cp.Minimize(cp.norm1(w)), [w >= 1, w <= 0])

    report = c2s.check(FREE, np.zeros(3), reference=impossible)
    assert report.verdict == "undecided" and not report.passed


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda problem: None, "must return a cvxpy.Problem"),
        (lambda problem: cp.Problem(cp.Minimize(cp.norm1(cp.Variable(3)))), "named after it"),
        (lambda problem: cp.Problem(cp.Minimize(cp.norm1(cp.Variable(2, name="w")))), "has shape"),
        (lambda problem: cp.Problem(cp.Maximize(-cp.norm1(cp.Variable(3, name="w")))), "minimises"),
        ("model", "must be a function"),
    ],
)
def test_bad_models(build, message):
    with pytest.raises(ValueError, match=message):
        c2s.check(FREE, np.zeros(3), reference=build)
