import math

import numpy as np
import pytest

import c2s_cvx as c2s
from c2s_cvx import theory


@pytest.fixture(scope="module")
def raw():
    return c2s.datasets.paper_simulation(rows=60).problem((1, 1, 1))


@pytest.fixture(scope="module")
def unit(raw):
    return theory.unit_columns(raw)


def test_the_papers_numbers_at_the_papers_size(unit):
    assert theory.paper_confidence(unit, 10) == pytest.approx(-1.797, abs=1e-3)
    assert theory.paper_confidence(unit, theory.paper_deviation(unit, 1e-12)) == pytest.approx(
        1 - 1e-12, abs=1e-15
    )
    alpha = 2 * 3 * math.sqrt(2510)
    assert theory.paper_lambdas(unit, 3, 10) == pytest.approx((50 * alpha, math.sqrt(500) * alpha, alpha))
    assert theory.paper_lambdas(unit, 1) == pytest.approx((5124, 2291, 102), abs=0.5)


def test_corrected_lambdas_for_unit_columns_have_a_closed_form(unit):
    grams = [X.T @ X for X in np.split(unit.X, 50)]
    x = math.log(3 * 50 / 0.05)  # features and tasks are both 50
    levels = (
        2 * 50 * math.log(6 * 50 / 0.05),
        50 + 2 * math.sqrt(500 * x) + 2 * x * 10,
        max(50 + 2 * np.linalg.norm(G) * math.sqrt(x) + 2 * x * np.linalg.norm(G, 2) for G in grams),
    )
    assert theory.corrected_lambdas(unit, 0.5) == pytest.approx(np.sqrt(levels))


def test_corrected_lambdas_cover_simulated_noise(raw):
    lambdas, random = theory.corrected_lambdas(raw, 2.0, 1e-4), np.random.default_rng(0)
    pulls = np.array([raw.replace(y=random.normal(0, 2, raw.n_rows)).lambda_max() for _ in range(20)])
    assert (pulls <= lambdas).all()
    assert (pulls.max(axis=0) > 0.4 * np.array(lambdas)).all()


def test_unit_columns_keeps_labels_and_zero_columns():
    problem = c2s.HierarchicalProblem(
        [[3, 0], [2, -5], [4, 0]], [1, 2, 3], ["b", "a", "b"], [7, 9, 7], (1, 2, 3)
    )
    scaled = theory.unit_columns(problem)
    assert scaled.X.tolist() == [[0.6, 0], [1, -1], [0.8, 0]]
    assert (scaled.tasks, scaled.lambdas) == (problem.tasks, problem.lambdas)
    assert theory.column_norms(problem).tolist() == [[2, 5], [5, 0]]


def test_paper_bounds_by_hand():
    problem = c2s.HierarchicalProblem(np.ones((5, 1)), np.ones(5), [0] * 5, [0, 0, 1, 1, 1], (1, 2, 3))
    arguments = problem, (1, 4, 9), (1, 0.5, 3), (0, 1, 2)
    assert theory.paper_bounds(*arguments) == pytest.approx((144, 6, 48, 18))  # ζ = 1 + 8 + 3
    assert theory.paper_bounds(*arguments, as_printed=True).prediction == pytest.approx(121)
    assert theory.paper_bounds(problem, (1, 1, 0), (0, 1, 1), (1, 1, 1)).prediction == math.inf
    assert theory.paper_bounds(problem, (1, 0, 0), (1, 0, 0), (1, 1, 1)) == pytest.approx((1, 1, 0, 0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda problem: theory.paper_lambdas(problem, 1), r"feature \d+, task \d+.*unit_columns"),
        (lambda problem: theory.corrected_lambdas(problem, -1), "sigma"),
        (lambda problem: theory.corrected_lambdas(problem, 1, 1), "failure"),
        (lambda problem: theory.corrected_alpha(problem.replace(user_ridge=1), 1), "paper's model"),
        (lambda problem: theory.corrected_lambdas(problem.X, 1), "HierarchicalProblem"),
        (lambda problem: theory.paper_confidence(problem.X, 1), "HierarchicalProblem"),
        (lambda problem: theory.paper_confidence(problem, 0), "t must"),
        (lambda problem: theory.prediction_bound(problem, None), "truth"),
        (lambda problem: theory.paper_bounds(problem, (1, 1), (1, 1, 1), (1, 1, 1)), "sparsity"),
    ],
)
def test_bad_input(raw, call, message):
    with pytest.raises(ValueError, match=message):
        call(raw)


def test_an_offset_is_refused_and_not_dropped():
    problem = c2s.HierarchicalProblem([[2.0]], [1.0], [0], [0], (1, 1, 1), offset=[5.0])
    with pytest.raises(ValueError, match="offset"):
        c2s.theory.unit_columns(problem)
