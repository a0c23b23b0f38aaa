"""`method="fast"`: the solver that suits the problem's structure, then Newton's method if need be."""

from contextlib import nullcontext

import numpy as np

from c2s_cvx._support.threads import own_threads
from c2s_cvx.convex.certificate import certify_point
from c2s_cvx.convex.newton.solver import newton, step_work
from c2s_cvx.convex.objective import SumOfTerms
from c2s_cvx.convex.solution import Outcome
from c2s_cvx.convex.solvers.general.solver import GeneralSolver
from c2s_cvx.convex.terms import Point

_SMALL = 20_000  # entries of X: BLAS starts no threads for so little
_TINY_WORK = 3e5  # operations in a Newton step: up to here Newton's method is the quickest from the start
_TINY_ROWS = 300
# Inner iterations: what a whole Newton solve is worth, and the most where there can be none.
_BUDGET, _LAST_BUDGET = 600, 20_000


class FastSolver:
    """Solves problems that differ only in their strengths, reusing what it has worked out about the rows."""

    def __init__(self) -> None:
        self.general = GeneralSolver()

    def __call__(self, problem: SumOfTerms, tol: float, max_iter: int | None, start: Point | None) -> Outcome:
        with own_threads() if problem.X.size > _SMALL else nullcontext():
            return self._solve(problem, tol, max_iter, start)

    def _solve(self, problem: SumOfTerms, tol: float, max_iter: int | None, start: Point | None) -> Outcome:
        work = step_work(problem)
        if not work:  # every term is removed
            certificate = certify_point(problem, problem.zero_point(), None, tol)
            return Outcome(problem.zero_point(), certificate, [certificate.objective])
        if work <= _TINY_WORK and problem.n_rows <= _TINY_ROWS:
            return newton(problem, tol, max_iter, start)
        outcome = self.general(problem, tol, max_iter, start, _BUDGET if work < np.inf else _LAST_BUDGET)
        left = max_iter and max_iter + 1 - len(outcome.history)
        if outcome.certificate.relative_gap <= tol or work == np.inf or left == 0:
            return outcome
        return _better(outcome, newton(problem, tol, left, outcome.point), tol)


def _better(first: Outcome, second: Outcome, tol: float) -> Outcome:
    """The outcome of two stages, of which the second began where the first ended."""
    improved = second.certificate.relative_gap <= tol or second.certificate.gap <= first.certificate.gap
    return (second if improved else first)._replace(
        history=[*first.history[:-1], *second.history],
        exhausted=second.exhausted,
        stages=first.stages + second.stages,
    )
