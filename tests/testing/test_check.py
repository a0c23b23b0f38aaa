import subprocess
import sys
from fractions import Fraction
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import c2s_cvx as c2s
from c2s_cvx.testing import assert_optimal, assert_same_fit, assert_stationary, hierarchical_problems, points
from c2s_cvx.testing.cases.recipes import HierarchicalRecipe
from c2s_cvx.testing.verdicts import exact
from c2s_cvx.testing.verdicts.diagnosis import worst_violation
from reference import hierarchical as oracle

EVERYTHING = {"sample_weights": True, "extensions": True, "infinite_lambdas": True}
PROBLEMS = st.one_of(
    hierarchical_problems(**EVERYTHING), hierarchical_problems(**EVERYTHING, loss="logistic")
)
PROBLEM = HierarchicalRecipe(features=5).build()


def blocks_of(problem, **changes):
    solution = c2s.solve(problem.replace(**changes), tol=1e-11)
    return solution.theta.copy(), solution.P.copy(), solution.U.copy()


def three_users():
    """Its optimum is 13.25, reached at every θ in [2.5, 5.5]."""
    return c2s.HierarchicalProblem(np.ones((3, 1)), [2, 6, 10], [0, 0, 0], [0, 1, 2], (1, 100, 1))


def at_theta(theta):
    return np.array([theta]), np.zeros((1, 1)), np.array([[2.5, 5.5, 9.5]]) - theta


@pytest.mark.parametrize("exactly", [False, True])
def test_every_minimiser_is_optimal_and_the_bounds_enclose_a_known_error(exactly):
    for theta in (3.0, 4.0, 5.5):
        assert c2s.check(three_users(), at_theta(theta), exact=exactly).verdict == c2s.Verdict.OPTIMAL
    report = c2s.check(three_users(), at_theta(6.0), exact=exactly)  # the objective is 14.25
    low, high = report.suboptimality
    assert report.verdict == "suboptimal" and not report
    assert low <= Fraction(4, 53) <= high <= 1.01 * low


def test_an_answer_is_acquitted_although_its_own_gap_is_large():
    theta, P, U = blocks_of(PROBLEM)
    answer = theta * (1 - 1e-4), P, U
    assert c2s.certify(PROBLEM, answer).relative_gap > 1e-5
    report = c2s.check(PROBLEM, answer)
    assert report.passed and report.implied_lambdas == PROBLEM.lambdas


@given(hierarchical_problems(unit_orders=0, condition_orders=0, zero_lambdas=False), st.data())
def test_the_bounds_agree_with_the_papers_equation(problem, data):
    point = data.draw(points(problem))
    Xs, ys = (
        oracle.nest(rows, problem.attribute_index, problem.task_index) for rows in (problem.X, problem.y)
    )
    best = oracle.objective(*oracle.solve(Xs, ys, problem.lambdas), Xs, ys, problem.lambdas)
    report = c2s.check(problem, point, explain=False)
    assert report.objective == pytest.approx(oracle.objective(*point, Xs, ys, problem.lambdas))
    assert report.optimum[0] <= best
    assert report.optimum == pytest.approx((best, best), rel=1e-5, abs=1e-6)


@given(PROBLEMS, st.data())
def test_ours_is_optimal_and_no_group_gains_more_than_the_whole_error(problem, data):
    solution, point = c2s.solve(problem), data.draw(points(problem))
    assert_optimal(problem, solution)
    objective = problem.objective(*point)
    largest = worst_violation(problem, problem.point(point)).gain * objective
    assert largest <= objective * (1 + 1e-9) - (solution.objective - solution.gap)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda theta, P, U: (theta * np.nan, P, U), "theta has nan at row 0"),
        (
            lambda theta, P, U: (theta, P.T, U),
            "P has shape (2, 5), but this problem needs (5, 2): it looks transposed",
        ),
        (lambda theta, P, U: (theta, P, U[:, 1:]), "U has shape (5, 4)"),
        (lambda theta, P, U: (theta, None, U), "P must be 2-dimensional"),
        (lambda theta, P, U: (theta, P), "must be (theta, P, U) or a Solution, not tuple"),
        (lambda theta, P, U: None, "not NoneType"),
        (lambda theta, P, U: (theta + 0j, P, U), "real numbers"),
        (lambda theta, P, U: (cp.Variable(5), P, U), "theta has"),
    ],
)
def test_malformed_answers_are_invalid(change, reason):
    report = c2s.check(PROBLEM, change(*blocks_of(PROBLEM)))
    assert report.verdict == "invalid" and reason in report.reason and reason in str(report)


def test_a_removed_block_must_be_zero():
    report = c2s.check(PROBLEM.replace(lambdas=(1, np.inf, 1)), blocks_of(PROBLEM))
    assert report.verdict == "invalid" and "lambdas[1] is infinite" in report.reason


def test_answers_come_in_many_forms():
    theta, P, U = blocks_of(PROBLEM)
    named = {"theta": theta, "P": P, "U": U}
    for answer in (named, SimpleNamespace(**named), [theta[:, None], P.tolist(), U], (theta[None], P, U)):
        assert c2s.check(PROBLEM, answer).passed
    single = c2s.check(PROBLEM, [block.astype(np.float32) for block in (theta, P, U)])
    assert single.passed and "float32" in single.reason


def test_bounds_that_straddle_the_tolerance_are_undecided():
    report = c2s.check(PROBLEM, blocks_of(PROBLEM), tol=1e-17)
    assert report.verdict == "undecided" and not report.passed


def test_coefficients_that_cancel_cannot_hide_behind_rounding():
    problem = three_users().replace(lambdas=(0, 0, np.inf))
    report = c2s.check(problem, ([1e17], [[-1e17]], np.zeros((1, 3))))
    assert report.verdict == "suboptimal" and report.suboptimality == pytest.approx((140 / 32 - 1,) * 2)
    report = c2s.check(problem, ([1e49], [[-1e49]], np.zeros((1, 3))))
    assert report.verdict in ("suboptimal", "invalid")


def test_the_worst_group_is_named_and_its_label_stays_text():
    problem = c2s.HierarchicalProblem(
        PROBLEM.X,
        PROBLEM.y,
        PROBLEM.attribute_index,
        [f"\x1b[2J{t}" for t in PROBLEM.task_index],
        PROBLEM.lambdas,
    )
    theta, P, U = blocks_of(problem)
    U[:, 3] += 0.3
    report = c2s.check(problem, (theta, P, U))
    assert (report.worst.block, report.worst.index) == ("U", 3)
    assert r"'\x1b[2J3'" in str(report) and "\x1b" not in str(report)
    assert 0 < report.worst.gain <= report.suboptimality[1]


def test_bad_arguments():
    with pytest.raises(ValueError, match="tol must be"):
        c2s.check(PROBLEM, PROBLEM.zeros(), tol=-1)
    with pytest.raises(ValueError, match="problem must be"):
        c2s.check(PROBLEM.X, PROBLEM.zeros())


def test_check_loads_neither_hypothesis_nor_cvxpy():
    code = (
        "import sys, c2s_cvx as c2s\n"
        "p = c2s.HierarchicalProblem([[1.0], [2.0]], [1, 3], [0, 0], [0, 1], (1, 1, 1))\n"
        "assert c2s.check(p, c2s.solve(p)) and not c2s.check(p, p.zeros())\n"
        "assert not {'hypothesis', 'cvxpy', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@given(st.fractions(min_value=0))
def test_roots_are_enclosed(square):
    below, above = exact.root(square)
    assert below**2 <= square <= above**2 and above - below <= above / 2**127


@given(hierarchical_problems(zero_lambdas=False, infinite_lambdas=True, max_rows=4), st.data())
def test_exact_bounds_lie_within_the_floating_point_ones(problem, data):
    for answer in (data.draw(points(problem)), c2s.solve(problem)):
        floats, proof = (c2s.check(problem, answer, exact=flag, explain=False) for flag in (False, True))
        assert proof.verdict == floats.verdict
        assert floats.optimum[0] <= proof.optimum[0] * (1 + 1e-11) and proof.optimum[1] <= floats.optimum[1]
        assert (
            proof.suboptimality[0] <= proof.exact_bounds[0] <= proof.exact_bounds[1] <= proof.suboptimality[1]
        )


def test_an_infeasible_dual_vector_is_shrunk_exactly():
    rational = exact.ExactProblem(three_users())
    zero = three_users().zero_point()
    assert rational.lower_bound(np.array([-1.0, 1.0, 1.0]), zero) == Fraction(53, 4)
    assert rational.lower_bound(np.array([-3.0, 3.0, 3.0]), zero) == Fraction(53, 4)


def test_a_dual_vector_that_pulls_on_an_idle_nonnegative_weight_is_moved_off_it():
    problem = c2s.Problem([[1.0], [1.0]], [-1.0, 1.0], {"w": c2s.Term(nonnegative=True)})
    assert exact.ExactProblem(problem).lower_bound(np.array([-1.0, 3.0]), problem.zero_point()) == 2


def test_exact_mode_states_its_limits():
    with pytest.raises(ValueError, match="squared loss"):
        c2s.check(PROBLEM.replace(loss="huber"), PROBLEM.zeros(), exact=True)
    low_rank = PROBLEM.with_terms({"shared": c2s.Term(c2s.penalties.Nuclear(1.0), by=PROBLEM.task_index)})
    with pytest.raises(ValueError, match=r"term 'shared'.*Nuclear"):
        c2s.check(low_rank, low_rank.zeros(), exact=True)
    free = PROBLEM.with_terms({"each": c2s.Term(by=np.arange(PROBLEM.n_rows))})
    with pytest.raises(c2s.TooLargeError, match="at most 60 free weights"):
        c2s.check(free, free.zeros(), exact=True)
    large = c2s.HierarchicalProblem(np.ones((3, 70_000)), [1, 2, 3], [0] * 3, [0] * 3, (1, 1, 1))
    with pytest.raises(c2s.TooLargeError, match="at most 200,000"):
        c2s.check(large, large.zeros(), exact=True)


def test_assertions_fail_with_the_report():
    with pytest.raises(AssertionError, match="factor of 1/2"):
        assert_optimal(PROBLEM, blocks_of(PROBLEM, lambdas=2 * np.array(PROBLEM.lambdas)))
    with pytest.raises(AssertionError, match="invalid"):
        assert_stationary(PROBLEM, None)
    assert_same_fit(three_users(), at_theta(3.0), at_theta(5.0))
    with pytest.raises(AssertionError, match="objectives differ"):
        assert_same_fit(three_users(), at_theta(3.0), at_theta(6.0))
    free = three_users().replace(lambdas=(0, np.inf, np.inf))
    with pytest.raises(AssertionError, match="fitted values differ"):
        assert_same_fit(free, *(([theta], [[0]], [[0, 0, 0]]) for theta in (5.0, 7.0)))
