"""What the three-level solver does for speed alone. A fault there would still end optimal."""

import numpy as np
import pytest

import c2s_cvx as c2s
from c2s_cvx.convex.solvers.three_level import descent
from reference.benchmarks.hierarchical_workloads import draw


def correlated():
    rows = draw(0, 2, 3, (30, 60), 20, 0.99, 8, 0.001)
    return c2s.HierarchicalProblem(rows.X, rows.y, rows.attribute, rows.user, rows.lambdas)


def test_extrapolated_sweeps_are_few_and_may_be_cut_into_calls(monkeypatch):
    whole = c2s.solve(correlated(), solver="three-level")
    calls = []
    sweep = descent.sweep
    monkeypatch.setattr(descent, "_CALL_WORK", 0)  # one sweep a call
    monkeypatch.setattr(descent, "sweep", lambda *arguments: calls.append(1) or sweep(*arguments))
    cut = c2s.solve(correlated(), solver="three-level")
    assert cut.status == "optimal" and np.array_equal(cut.history, whole.history)
    assert len(calls) < 1000  # without extrapolation, tens of thousands


@pytest.mark.parametrize("scales", [None, np.linspace(0.5, 2, 5)])
def test_gradient_steps_finish_a_small_logistic_problem(scales):
    rows = draw(0, 2, 3, (6, 12), 5, 0.3, 3, 0.02, signs=True)
    backwards = (each[::-1] for each in (rows.X, rows.y, rows.attribute, rows.user))
    problem = c2s.HierarchicalProblem(*backwards, rows.lambdas, loss="logistic", feature_scales=scales)
    solution = c2s.solve(problem, solver="three-level")
    assert solution.status == "optimal" and solution.iterations == 1


def test_apg_stops_when_its_objective_meets_the_tolerance():
    """Its own residual would prove that only once the error is the tolerance squared."""
    problem = correlated()
    solution = c2s.solve(problem, "apg", tol=1e-4)
    assert solution.status == "optimal"
    assert 1e-5 < solution.objective / c2s.solve(problem).objective - 1 <= 1e-4
