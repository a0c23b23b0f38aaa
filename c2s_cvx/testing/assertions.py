"""Assertions for test suites. Each fails with the whole report, and an undecided verdict fails too."""

from typing import Any

import numpy as np

from c2s_cvx._support.validation import number
from c2s_cvx.convex.hierarchical import HierarchicalProblem
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.testing.crosschecks.findings import CrosscheckResult
from c2s_cvx.testing.verdicts.checking import check
from c2s_cvx.testing.verdicts.report import Report

__tracebackhide__ = True  # pytest then points at the caller's line


def assert_optimal(problem: Any, answer: Any, tol: float = 1e-6, *, exact: bool = False) -> Report:
    """Require a proof that the answer to a convex problem is within `tol` of the optimum."""
    if isinstance(problem, SplitProblem):
        raise ValueError("SPLIT is not convex, so no answer can be proven optimal. Use assert_stationary")
    return _require(check(problem, answer, tol, exact=exact))


def assert_stationary(problem: SplitProblem, answer: Any, tol: float = 1e-6) -> Report:
    """Require that no block of a SPLIT answer can gain more than `tol`, and that it is not a poor zero."""
    return _require(check(problem, answer, tol))


def assert_solver_correct(solver: Any, tol: float = 1e-6, seed: int = 0, **options: Any) -> CrosscheckResult:
    """Require that `crosscheck`, given the same arguments, proves every case right."""
    from c2s_cvx.testing.crosschecks.crosschecking import crosscheck

    result = crosscheck(solver, tol, seed, **options)
    if result.failures or result.undecided:
        raise AssertionError(str(result))
    return result


def assert_same_fit(problem: HierarchicalProblem, first: Any, second: Any, tol: float = 1e-6) -> None:
    """Require two answers to agree in objective and fitted values. Coefficients need not be unique.

    An objective that is `tol` off allows fitted values that are √tol off, and they are compared so.
    """
    tol, answers = (
        number("tol", tol, zero=True),
        (problem.blocks(first, "first"), problem.blocks(second, "second")),
    )
    one, other = (problem.objective(*answer) for answer in answers)
    scale = max(min(one, other), problem.objective_floor)
    if not abs(one - other) <= tol * scale:
        raise AssertionError(f"the objectives differ by more than tol = {tol:g}: {one:.12g} and {other:.12g}")
    fitted, others = (problem.fitted(*answer) for answer in answers)
    # For two answers within tol of the optimum, the loss is this close to linear between their fits.
    bends = problem.weighted(problem.smooth_loss.divergence(problem.y, fitted, others - fitted))
    if not bends.sum() <= 4 * tol * scale:
        row = int(np.argmax(bends))
        raise AssertionError(
            f"the fitted values differ, most at row {row}: {fitted[row]:.9g} and {others[row]:.9g}"
        )


def _require(report: Report) -> Report:
    if not report.passed:
        raise AssertionError(str(report))
    return report
