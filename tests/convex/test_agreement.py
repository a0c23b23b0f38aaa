"""Every method against the oracle, on drawn problems."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies

import c2s_cvx as c2s
from c2s_cvx.testing.strategies import hierarchical_problems
from tests.instances import (
    EXACT,
    METHODS,
    assert_agrees_with_oracle,
    at_fraction,
    oracle_objective,
    oracle_optimum,
    rows,
)

EVERYTHING = {"infinite_lambdas": True, "sample_weights": True, "extensions": True}


def assert_all_reach_the_optimum(problem, methods):
    optimum = oracle_optimum(problem)
    for name in methods:
        solution = c2s.solve(problem, **METHODS[name])
        assert_agrees_with_oracle(solution, optimum)
    printed = oracle_objective(problem, (solution.theta, solution.P, solution.U))
    assert solution.objective == pytest.approx(printed, rel=1e-9, abs=0)


@settings(max_examples=80)
@given(hierarchical_problems(infinite_lambdas=True, min_fraction=1e-5))
def test_the_papers_model(problem):
    assert_all_reach_the_optimum(problem, EXACT)


@given(hierarchical_problems(**EVERYTHING))
def test_weights_scales_and_ridges(problem):
    assert_all_reach_the_optimum(problem, EXACT)


@settings(max_examples=60)
@given(hierarchical_problems(**EVERYTHING, loss="logistic", min_fraction=1e-5))
def test_logistic_loss(problem):
    assert_all_reach_the_optimum(problem, EXACT)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@settings(max_examples=15)
@given(data=strategies.data())
def test_the_papers_algorithm_on_well_conditioned_problems(loss, data):
    switches = {"condition_orders": 0, "min_fraction": 0.02, "zero_lambdas": False, "loss": loss}
    assert_all_reach_the_optimum(data.draw(hierarchical_problems(**switches, **EVERYTHING)), ("apg",))


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize(
    ("features", "sizes", "attributes", "users"),
    [(90, (4, 9), 3, 2), (130, (128, 140), 2, 1), (20, (600, 700), 1, 2), (70, (20, 90), 2, 3)],
    ids=["working set, factor form", "LAPACK rotation", "several buffers a task", "working set, Gram form"],
)
def test_the_fast_solvers_paths_for_larger_problems(features, sizes, attributes, users, loss, shuffled):
    X, y, attribute, user = rows(1, features, sizes, attributes, users)
    order = np.random.default_rng(0).permutation(len(y)) if shuffled else slice(None)
    y = y if loss == "squared" else np.sign(y)
    problem = at_fraction(X[order], y[order], attribute[order], user[order], (0.05, 0.06, 0.05), loss=loss)
    solution = c2s.solve(problem)
    assert solution.stages == (
        "three-level",
    )  # a wrong kernel would still end optimal, through the next stage
    assert solution.status == "optimal" and solution.U.any()
    assert solution.iterations <= 15
    assert solution.objective == pytest.approx(
        oracle_objective(problem, (solution.theta, solution.P, solution.U))
    )


@pytest.mark.parametrize("method", EXACT)
def test_zeros_are_exact_and_agree(method):
    problem = at_fraction(*rows(3, 8), (0.1, 0.15, 0.22))
    solution = c2s.solve(problem, **METHODS[method])
    gradient = problem.gradient(solution.coefficients)
    for name, term in problem.terms.items():
        norms = term.penalty.summands(solution.coefficients[name])
        assert 0 < np.count_nonzero(norms) < len(norms)
        assert np.array_equal(norms == 0, term.penalty.summands(gradient[name]) < term.strength * (1 - 1e-5))


@pytest.mark.parametrize("method", METHODS)
def test_coefficients_need_not_be_unique(method):
    problem = c2s.HierarchicalProblem(np.ones((3, 1)), [2, 6, 10], [0, 0, 0], [1, 2, 3], (1, 100, 1))
    assert c2s.solve(problem, **METHODS[method]).objective == pytest.approx(13.25, rel=1e-8)
