"""Assertions for test suites. Each fails with the whole report, and an undecided verdict fails too."""

from typing import Any

import numpy as np

from c2s_cvx.convex.certificate import certify_point
from c2s_cvx.convex.problem import Problem
from c2s_cvx.losses import SmoothLoss
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.testing.crosschecks.crosschecking import crosscheck
from c2s_cvx.testing.crosschecks.findings import CrosscheckResult
from c2s_cvx.testing.verdicts.bounds import Tolerance
from c2s_cvx.testing.verdicts.checking import check
from c2s_cvx.testing.verdicts.report import Report

__tracebackhide__ = True  # pytest then points at the caller's line


def assert_optimal(
    problem: Any, answer: Any = None, tol: float = 1e-6, *, atol: float = 0.0, exact: bool = False
) -> Report:
    """Require a proof that the answer to a convex problem is within `tol` of the optimum.

    Parameters
    ----------
    problem, answer, tol, atol, exact
        As for `check`.

    Returns
    -------
    Report

    Examples
    --------
    >>> import c2s_cvx as c2s
    >>> lasso = c2s.Problem([[1.0], [2.0]], [3.0, 1.0], {"w": c2s.Term(c2s.penalties.L1(2.0))})
    >>> assert_optimal(lasso, [0.8]).passed
    True
    """
    if isinstance(problem, SplitProblem):
        raise ValueError("SPLIT is not convex, so no answer can be proven optimal. Use assert_stationary")
    return _require(check(problem, answer, tol, atol=atol, exact=exact))


def assert_stationary(problem: SplitProblem, answer: Any, tol: float = 1e-6, **options: Any) -> Report:
    """Require that no block of a SPLIT answer can gain more than `tol`, and no known point is far better.

    Parameters
    ----------
    problem, answer, tol
        As for `check`.
    **options
        `atol`, `max_excess` and `restarts`, as for `check`. On drawn problems a sound solver may land in
        another local minimum: pass ``max_excess=math.inf`` there, as `crosscheck` does.

    Returns
    -------
    Report

    Examples
    --------
    >>> import c2s_cvx as c2s
    >>> problem = c2s.SplitProblem([[1.0]], [4.0], view_sizes=[1], n_topics=1)
    >>> assert_stationary(problem, c2s.solve(problem)).passed
    True
    """
    return _require(check(problem, answer, tol, **options))


def assert_solver_correct(solver: Any, tol: float = 1e-6, seed: int = 0, **options: Any) -> CrosscheckResult:
    """Require that `crosscheck` passes.

    Parameters
    ----------
    solver, tol, seed, **options
        As for `crosscheck`.

    Returns
    -------
    CrosscheckResult

    Examples
    --------
    >>> import c2s_cvx as c2s
    >>> assert_solver_correct(c2s.solve, examples=3, catalogue=False).summary
    'passed: 3 right, 0 wrong, 0 undecided of 3 cases (tol = 1e-06, seed = 0)'
    """
    return _require(crosscheck(solver, tol, seed, **options))


def assert_same_fit(
    problem: Problem, first: Any, second: Any, tol: float = 1e-6, *, atol: float = 0.0
) -> None:
    """Require two answers to agree in objective and fitted values. Weights need not be unique.

    An objective that is `tol` off allows fitted values that are √tol off, and they are compared so. Where the
    loss is linear, as the hinge is, fitted values need not be unique either and are not compared.

    Parameters
    ----------
    problem : Problem
    first, second : solution or point
    tol, atol : float
        As for `check`, with the lower objective in place of the optimum.

    Examples
    --------
    >>> import c2s_cvx as c2s
    >>> twins = c2s.Problem([[1.0, 1.0]], [3.0], {"w": c2s.Term(c2s.penalties.L1(2.0))})
    >>> assert_same_fit(twins, [2.0, 0.0], [0.5, 1.5])
    """
    points = problem.point(first, "first"), problem.point(second, "second")
    one, other = (certify_point(problem, point, None, tol).objective for point in points)
    allowed = Tolerance(tol, atol).allowed(min(one, other))
    if not abs(one - other) <= allowed:
        raise AssertionError(f"the objectives differ by more than tol = {tol:g}: {one:.12g} and {other:.12g}")
    if isinstance(loss := problem.loss_function, SmoothLoss):
        fitted, others = (problem.predictor(problem.design.fitted(point)) for point in points)
        # For two answers within tol of the optimum, the loss is this close to linear between their fits.
        divergences = problem.weighted(loss.divergence(problem.targets, fitted, others - fitted))
        if not divergences.sum() <= 4 * allowed:
            row = int(np.argmax(divergences))
            raise AssertionError(
                f"the fitted values differ, most at row {row}: {fitted[row]:.9g} and {others[row]:.9g}"
            )


def _require(result: Any) -> Any:
    if not result.passed:
        raise AssertionError(str(result))
    return result
