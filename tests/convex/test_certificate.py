import numpy as np
import pytest
from hypothesis import given

import c2s_cvx as c2s
from c2s_cvx.losses import LOSSES
from c2s_cvx.testing.strategies import hierarchical_problems, seeds
from reference.benchmarks.hierarchical_workloads import WORKLOADS, judge
from tests.instances import at_fraction, rows


def test_it_matches_the_independent_judge_away_from_the_optimum():
    instance = WORKLOADS["tiny"](0)
    problem = c2s.HierarchicalProblem(
        instance.X, instance.y, instance.attribute, instance.user, instance.lambdas
    )
    solution = c2s.solve(problem)
    point = 0.98 * solution.theta, solution.P, solution.U
    certificate = c2s.certify(problem, point)
    assert (certificate.objective, certificate.gap) == pytest.approx(judge(instance, *point), rel=1e-9)


@given(hierarchical_problems(sample_weights=True, infinite_lambdas=True), seeds())
def test_any_proposal_is_made_feasible_and_its_bound_is_the_dual_objective(problem, seed):
    solution = c2s.solve(problem)
    noise = np.random.default_rng(seed).standard_normal(problem.n_rows) * np.abs(solution.dual).max()
    certificate = c2s.certify(problem, solution, solution.dual + 0.01 * noise)
    dual, weight = certificate.dual, problem.weighted(np.ones(problem.n_rows))
    rounding = 1e-11 * np.linalg.norm(problem.X) * np.linalg.norm(solution.dual)
    for term, correlations in zip(
        problem.terms.values(), problem.design.correlations(dual).values(), strict=True
    ):
        assert term.dual_norm(correlations) <= term.strength + rounding
    assert not dual[weight == 0].any()
    bound = dual @ problem.y - np.sum(dual[weight > 0] ** 2 / (4 * weight[weight > 0]))
    assert certificate.lower_bound == pytest.approx(bound, abs=1e-10 * problem.total(problem.y**2))


def test_a_free_block_does_not_excuse_a_bad_fit():
    problem = at_fraction(*rows(), (0, 0.1, 0.1))
    optimum = c2s.solve(problem).objective
    certificate = c2s.certify(problem, problem.zeros())
    assert certificate.gap >= certificate.objective - optimum > 0.1 * optimum


def test_using_a_removed_block_is_infinitely_bad():
    problem = at_fraction(*rows(), (np.inf, 0.1, 0.1))
    theta, P, U = problem.zeros()
    assert c2s.certify(problem, (theta + 1e-9, P, U)).relative_gap == np.inf


def test_margins_of_a_thousand_do_not_overflow():
    problem = c2s.HierarchicalProblem(
        [[1000.0], [1000.0]], [1, -1], [0, 0], [0, 0], (1, 1, 1), loss="logistic"
    )
    point = [1.0], [[0.0]], [[0.0]]
    certificate = c2s.certify(problem, point)
    assert certificate.objective == 1001 and problem.gradient(*point)[0] == pytest.approx([1000])
    assert 1001 - 2 * np.log(2) <= certificate.gap <= 1001
    assert c2s.solve(problem, start=point).objective == pytest.approx(2 * np.log(2))


@pytest.mark.parametrize("change", [1e-9, 9e-4, 2e-3, 3.0])
def test_the_logistic_divergence_keeps_its_digits(change):
    from decimal import Decimal, getcontext

    getcontext().prec = 60
    start, step = Decimal(1) / 2, Decimal(change)
    exact = (1 + (-start - step).exp()).ln() - (1 + (-start).exp()).ln() + step / (1 + start.exp())
    found = LOSSES["logistic"].divergence(np.ones(1), np.array([0.5]), np.array([change]))
    assert found[0] == pytest.approx(float(exact), rel=1e-7, abs=0)


def test_the_optimal_dual_is_sharp_for_a_point_that_uses_a_weight_which_should_be_zero():
    problem = c2s.Problem([[1.0], [1.0]], [-1.0, -2.0], {"w": c2s.Term(nonnegative=True)})
    assert c2s.certify(problem, [1e-3], dual=[-2.0, -4.0]).gap == pytest.approx(0.006002)
