import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import c2s_cvx as c2s
from c2s_cvx.testing import assert_optimal, assert_stationary, split_problems, split_subproblems
from c2s_cvx.testing.cases.catalogue import known_optimum_cases
from c2s_cvx.testing.cases.recipes import SplitRecipe, random_point, random_subproblem
from c2s_cvx.testing.cases.scopes import SplitScope

PROBLEM = SplitRecipe().build()
PENALTIES = np.array([PROBLEM.lambda1, PROBLEM.lambda2, PROBLEM.eta])


@given(split_problems())
def test_our_answers_are_stationary(problem):
    report = assert_stationary(problem, c2s.solve(problem), restarts=0)
    assert report.verdict == "stationary" and report.excess <= 1e-9


@given(st.sampled_from("ABH").flatmap(split_subproblems))
def test_our_blocks_are_optimal(subproblem):
    assert_optimal(subproblem, c2s.solve(subproblem))


@pytest.mark.parametrize("loss", ["squared", "logistic", "hinge"])
def test_the_gain_is_what_solving_a_block_gains(loss):
    problem = SplitRecipe(loss=loss).build()
    point = dict(zip("ABH", random_point(problem, 0, 0.0), strict=True))
    objective, gains = problem.objective(**point), {}
    for name in point:
        block = problem.subproblem(name, **{other: point[other] for other in point if other != name})
        gains[name] = 1 - problem.objective(**point | {name: c2s.solve(block, "cvxpy").x}) / objective
        assert c2s.check(block, point[name], explain=False).verdict == "suboptimal"
    report = c2s.check(problem, point)
    assert report.verdict == "suboptimal" and report.worst.block == max(gains, key=gains.get)
    assert report.suboptimality == pytest.approx((max(gains.values()),) * 2, rel=1e-6)


def test_zero_is_stationary_but_does_not_pass_where_it_can_be_beaten():
    zero = [np.zeros(PROBLEM.shape_of(name)) for name in "ABH"]
    report = c2s.check(PROBLEM, zero)
    assert report.verdict == "stationary" and not report.passed
    assert report.excess == pytest.approx(PROBLEM.null_objective / c2s.solve(PROBLEM).objective - 1)
    assert c2s.check(PROBLEM.with_penalties(*1e4 * PENALTIES), zero).passed


def test_b_may_be_negative_only_by_rounding():
    solution = c2s.solve(PROBLEM.with_topics(4))
    problem, idle = PROBLEM.with_topics(4), solution.B == 0
    assert idle.any()
    assert c2s.check(problem, (solution.A, solution.B - 1e-11 * idle, solution.H)).passed
    report = c2s.check(problem, (-solution.A, -solution.B, solution.H))
    assert report.verdict == "invalid" and "negative" in report.reason


@pytest.mark.parametrize(
    ("cause", "factors"),
    [("half loss", (2, 2, 2)), ("halved squares", (2, 1, 1)), ("other penalties", (1, 1.2, 1))],
)
def test_other_penalties_are_recognised(cause, factors):
    report = c2s.check(PROBLEM, c2s.solve(PROBLEM.with_penalties(*PENALTIES * factors)))
    assert report.diagnoses[0].cause == cause
    assert report.implied_lambdas == pytest.approx(PENALTIES * factors, rel=1e-3)


def test_a_forgotten_division_by_the_views_is_recognised():
    other = c2s.SplitProblem([2 * X for X in PROBLEM.Xs], PROBLEM.ys, PROBLEM.view_sizes, 2, *PENALTIES)
    assert c2s.check(PROBLEM, c2s.solve(other)).diagnoses[0].cause == "no 1/V"


def test_a_block_with_the_wrong_penalty():
    block, wrong = (
        random_subproblem(p, "H", 0) for p in (PROBLEM, PROBLEM.with_penalties(eta=1.3 * PROBLEM.eta))
    )
    assert c2s.check(block, c2s.solve(wrong)).implied_lambdas == pytest.approx(
        PENALTIES * (1, 1, 1.3), rel=1e-4
    )


@pytest.mark.parametrize("block", ["B", "rho"])
def test_the_blocks_with_a_closed_form(block):
    subproblem = PROBLEM.subproblem(block, W=random_point(PROBLEM, 1, 0.0)[0])
    assert c2s.check(subproblem, subproblem.minimiser).passed
    assert c2s.check(subproblem, 1.1 * subproblem.minimiser).verdict == "suboptimal"
    assert c2s.check(subproblem, 0 * subproblem.minimiser).suboptimality == (np.inf, np.inf)


def test_the_group_lasso_in_w():
    problem = SplitRecipe(exponents=(2, 2)).build()
    subproblem = problem.subproblem("W", H=random_point(problem, 1, 0.0)[2])
    x = c2s.solve(subproblem).x
    assert c2s.check(subproblem, x).passed and c2s.check(subproblem, 0.9 * x).verdict == "suboptimal"


def one_topic(problem):
    solution, point = c2s.solve(problem.with_topics(1)), problem.zeros()
    point["A"][:, :1], point["B"][:, :1], point["H"][:1] = solution.A, solution.B, solution.H
    return point


def test_a_stationary_answer_far_above_a_known_point_fails_unless_that_is_allowed():
    report = c2s.check(PROBLEM, one_topic(PROBLEM))
    assert report.verdict == "stationary" and not report.passed and "max_excess = 0.1" in str(report)
    assert_stationary(PROBLEM, one_topic(PROBLEM), max_excess=1.01 * report.excess)


KNOWN = dict(known_optimum_cases(SplitScope(), {}, seed=0))


@pytest.mark.parametrize("name", KNOWN)
def test_a_known_optimum_is_the_best_of_many_starts_and_far_below_a_lost_topic(name):
    problem, optimum = KNOWN[name].build(), KNOWN[name].optimum
    assert c2s.solve(problem, restarts=3).objective == pytest.approx(optimum, rel=1e-9)
    assert c2s.solve(problem.with_topics(problem.n_topics - 1)).objective > 1.9 * optimum


@pytest.mark.parametrize("name", KNOWN)
def test_an_exact_alternation_from_a_random_start_passes_a_known_optimum(name):
    problem = KNOWN[name].build()
    point, before = dict(zip("ABH", random_point(problem, 5, 0.0), strict=True)), np.inf
    while before - (before := problem.objective(point)) > 5e-7 * before:
        for block in "ABH":
            fixed = {other: point[other] for other in "ABH" if other != block}
            point[block] = c2s.solve(problem.subproblem(block, **fixed)).x
    assert_stationary(problem, point, restarts=0)
    assert problem.objective(point) < 1.02 * KNOWN[name].optimum


def test_crosscheck_fails_a_local_minimum_only_where_the_optimum_is_known():
    result = c2s.crosscheck(one_topic, like=PROBLEM, examples=0, unit_orders=0, condition_orders=0)
    assert {finding.case[:15] for finding in result.failures if finding.outcome == "local minimum"} == {
        "a known optimum"
    }
    assert any(each.outcome == "passed" and each.report.excess > 0.1 for each in result.findings)
    assert "Excess over the best known point: median" in str(result)


def test_a_solver_that_ignores_sample_weights_is_caught_and_the_counterexample_keeps_them():
    example = SplitRecipe(weights="uneven").build()
    options = {"like": example, "catalogue": False, "examples": 10, "max_failures": 1}
    assert c2s.crosscheck(c2s.solve, **options).passed
    result = c2s.crosscheck(lambda problem: c2s.solve(problem.replace(sample_weight=None)), **options)
    exec(result.code, names := {})
    assert result.needs == ("sample_weight",) and names["problem"].sample_weight is not None


def test_a_tiny_negative_b_that_changes_the_fit_is_not_repaired():
    problem = c2s.SplitProblem([[1.0]], [4.0], [1], 1)
    block = problem.subproblem("B", A=[[-1e15]], H=[[1.0]])
    assert c2s.check(block, [[0.0]]).passed
    assert c2s.check(block, [[-1e-11]]).verdict == "invalid"
