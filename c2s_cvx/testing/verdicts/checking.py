"""Judging one answer."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from c2s_cvx._support.validation import count
from c2s_cvx.convex.problem import Problem
from c2s_cvx.files.answers import answer_shapes, load_answer
from c2s_cvx.files.problems import load_problem
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.testing.verdicts.answers import precision_note, read_parts, read_point
from c2s_cvx.testing.verdicts.convex_check import check_convex
from c2s_cvx.testing.verdicts.exact import require_provable
from c2s_cvx.testing.verdicts.reference import Reference, check_against
from c2s_cvx.testing.verdicts.report import Report, Verdict
from c2s_cvx.testing.verdicts.split_check import check_block, check_split, feasible
from c2s_cvx.testing.verdicts.tolerance import DEFAULT_MAX_EXCESS, Tolerance

DEFAULT_RESTARTS = 8


def check(
    problem: Any,
    answer: Any,
    tol: float = 1e-6,
    *,
    atol: float = 0.0,
    exact: bool = False,
    explain: bool = True,
    reference: Reference | None = None,
    max_excess: float = DEFAULT_MAX_EXCESS,
    restarts: int = DEFAULT_RESTARTS,
) -> Report:
    """Prove an answer right or wrong, and say what is wrong with it.

    Only the objective is judged, so weights that are not unique are never held against an answer.

    Parameters
    ----------
    problem : Problem, SplitProblem, SPLIT subproblem, or the path of a saved one
    answer : solution, point, or the path of a saved answer
        A point maps term names to arrays. A `HierarchicalProblem` also takes its triple, a `SplitProblem`
        takes (A, B, H), and a problem of one term or block takes a bare array.
    tol : float
        The largest error that passes, as a share of the optimum.
    atol : float
        An error up to this also passes, in the objective's own units. A problem whose optimum is 0 needs it.
    exact : bool
        Evaluate the bounds in rational arithmetic. That takes the squared loss, any built-in penalty but
        `Nuclear`, at most 200,000 entries of X and at most 60 free weights.
    explain : bool
        Whether to look for the cause of a wrong answer.
    reference : callable, optional
        ``reference(problem)`` returns a `cvxpy.Problem` whose variables are named after the terms. The answer
        is then judged for that model, and at best "agrees" with the conic solver.
    max_excess : float
        For SPLIT: a stationary answer fails if it is further than this above the best known point.
    restarts : int
        For SPLIT: the random starts from which that point is sought.

    Returns
    -------
    Report

    Examples
    --------
    >>> import c2s_cvx as c2s
    >>> lasso = c2s.Problem([[1.0], [2.0]], [3.0, 1.0], {"w": c2s.Term(c2s.penalties.L1(2.0))})
    >>> check(lasso, [0.8]).passed
    True
    >>> check(lasso, [0.6]).diagnoses[0].description
    "It is optimal if the loss has a factor of 1/2: that is, for the strengths {'w': 4}."
    """
    judge = Judge(Tolerance(tol, atol, max_excess), exact, reference, count("restarts", restarts, 0))
    if isinstance(problem, str | os.PathLike):
        problem = load_problem(problem)
    if isinstance(answer, str | os.PathLike):
        answer = load_answer(answer, problem)
    return judge.report(problem, answer, explain)


@dataclass(frozen=True)
class Judge:
    """The options of `check`, which `crosscheck` applies to each of its cases."""

    tolerance: Tolerance
    exact: bool = False
    reference: Reference | None = None
    restarts: int = 0

    def report(self, problem: Any, answer: Any, explain: bool) -> Report:
        """The verdict on whatever a solver returned."""
        shapes = {} if isinstance(problem, Problem) else answer_shapes(problem)
        if self.reference is not None and (shapes or self.exact or not callable(self.reference)):
            raise ValueError(
                "reference must be a function of a Problem, and does not go with SPLIT or exact=True"
            )
        if isinstance(problem, Problem):
            problem.require_plain_targets("check")
        if self.exact:
            require_provable(problem)
        try:
            point = self._read(problem, answer, shapes)
        except ValueError as error:
            return Report(Verdict.INVALID, self.tolerance.tol, reason=str(error))
        if self.reference is not None:
            report = check_against(problem, point, self.reference, self.tolerance)
        elif isinstance(problem, Problem):
            report = check_convex(problem, point, self.tolerance, self.exact, explain)
        elif isinstance(problem, SplitProblem):
            report = check_split(problem, point, self.tolerance, self.restarts, explain)
        else:
            report = check_block(problem, point["x"], self.tolerance, explain)
        if report.verdict == Verdict.UNDECIDED and not report.reason:
            return replace(
                report, reason="The bounds lie on both sides of tol. A larger tol would settle it."
            )
        return replace(report, reason=report.reason or precision_note(point.values()))

    def _read(self, problem: Any, answer: Any, shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
        if isinstance(problem, Problem):
            return read_point(problem, answer)
        parts = dict(zip(shapes, read_parts(answer, shapes), strict=True))
        if isinstance(problem, SplitProblem):
            return self._repaired_factors(problem, parts)
        return {"x": feasible(problem.problem, problem.block, parts["x"])} if problem.nonnegative else parts

    def _repaired_factors(self, problem: SplitProblem, given: dict[str, Any]) -> dict[str, Any]:
        """SPLIT's factors with B's tiny negative entries at 0, if that leaves the objective as it is."""
        factors = given | {"B": feasible(problem, "B", given["B"])}
        # The fit and the penalty stay the same when a sign moves from B into A.
        signs = np.where(given["B"] < 0, -1.0, 1.0).repeat(problem.view_sizes, axis=0)
        before = problem.objective(given | {"A": signs * given["A"], "B": np.abs(given["B"])})
        after = problem.objective(factors)
        if abs(before - after) > self.tolerance.allowed(after):
            raise ValueError(
                f"B has {given['B'].min()}, but is nonnegative. Raising it to 0 changes the objective"
            )
        return factors
