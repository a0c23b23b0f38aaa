"""`method="fast"`: the solver that suits the problem's structure, and sturdier ones after it if need be."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial

import numpy as np

from c2s_cvx._support.threads import own_threads
from c2s_cvx._support.validation import Mask
from c2s_cvx.convex.certificate import certify_point
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.solution import Outcome
from c2s_cvx.convex.solvers.general.alternation import alternates
from c2s_cvx.convex.solvers.general.solver import GeneralSolver, is_dense
from c2s_cvx.convex.solvers.negligible import negligible_features, solve_without
from c2s_cvx.convex.solvers.newton.solver import newton, step_work
from c2s_cvx.convex.solvers.polish import with_resolvable_penalties
from c2s_cvx.convex.solvers.three_level.shape import three_levels
from c2s_cvx.convex.solvers.three_level.solver import ThreeLevelSolver

Stage = Callable[[float, int | None, Point | None], Outcome]

_SMALL = 20_000  # entries of X: BLAS starts no threads for so little
_TINY_WORK = 3e5  # operations in a Newton step: up to here Newton's method is the quickest from the start
_TINY_ROWS = 300
# Inner iterations: what a whole Newton solve is worth, and the most where there can be none.
_BUDGET, _LAST_BUDGET = 600, 20_000
_ALTERNATIONS = 300


class FastSolver:
    """Solves problems that differ only in their strengths, reusing what it has worked out about the rows."""

    def __init__(self) -> None:
        self.tuned, self.careful = ThreeLevelSolver(), ThreeLevelSolver(by_svd=True)
        self.general, self.alternating = GeneralSolver(), GeneralSolver(alternating=True)

    def __call__(self, problem: SumOfTerms, tol: float, max_iter: int | None, start: Point | None) -> Outcome:
        with own_threads() if problem.X.size > _SMALL else nullcontext():
            stages = self._stages(problem)
            outcome = next(stages)(tol, max_iter, start)
            while outcome.certificate.relative_gap > tol:
                left = max_iter and max_iter + 1 - len(outcome.history)
                if left == 0 or (stage := next(stages, None)) is None:
                    break
                # Where rounding has misled the tuned solver, its point is worse than none.
                misled = outcome.stages == self.tuned.stages and not outcome.certificate.relative_gap < 1
                outcome = _joined(outcome, stage(tol, left, start if misled else outcome.point), tol)
            return outcome

    def _stages(self, problem: SumOfTerms) -> Iterator[Stage]:
        is_plain = problem.offset is None and problem.n_outputs == 1  # Newton's method takes the others
        if is_plain and is_dense(problem) and (levels := three_levels(problem)) is not None:
            yield partial(self.tuned, levels)
            yield partial(self.careful, levels)
        if not (work := step_work(problem)):
            yield partial(_without_weights, problem)
            return
        if work == np.inf:
            problem.require_plain_targets('at this size, method "fast"')
        if is_plain and (work > _TINY_WORK or problem.n_rows > _TINY_ROWS):
            if is_dense(problem) and alternates(problem.terms, problem.X.shape):
                yield partial(self.alternating, problem, budget=_ALTERNATIONS)
            yield partial(self.general, problem, budget=_BUDGET if work < np.inf else _LAST_BUDGET)
            if negligible := negligible_features(problem):  # Newton's method would take long to fail on them
                yield partial(_dropping, problem, negligible)
        if work < np.inf:
            yield partial(_newton, problem)


def _dropping(
    problem: SumOfTerms, negligible: dict[str, Mask], tol: float, max_iter: int | None, start: Point | None
) -> Outcome:
    outcome = solve_without(
        problem, negligible, lambda easier, tol: FastSolver()(easier, tol, max_iter, None), tol
    )
    return outcome or _without_weights(problem, tol, max_iter, start)


def _newton(problem: SumOfTerms, tol: float, max_iter: int | None, start: Point | None) -> Outcome:
    """Newton's method, first with any huge columns penalised enough for it to settle."""
    if max_iter:
        return newton(problem, tol, max_iter, start)
    easier = with_resolvable_penalties(problem, start or problem.zero_point(), None)
    outcome = newton(easier[0], tol / 2, None, start) if easier else newton(problem, tol, None, start)
    if easier:
        outcome = outcome._replace(
            certificate=certify_point(problem, outcome.point, outcome.certificate.dual, tol)
        )
    if outcome.certificate.relative_gap > tol:  # its steps have grown so long as to amplify rounding
        dual = None if easier else outcome.certificate.dual
        outcome = _joined(outcome, newton(problem, tol, None, outcome.point, dual), tol)
    if outcome.certificate.relative_gap > tol and start is not None:  # its weights may be huge, and cancel
        outcome = _joined(outcome, newton(problem, tol, None, None), tol)
    return outcome


def _without_weights(problem: SumOfTerms, tol: float, max_iter: int | None, start: Point | None) -> Outcome:
    certificate = certify_point(problem, problem.zero_point(), None, tol)
    return Outcome(problem.zero_point(), certificate, [certificate.objective])


def _joined(first: Outcome, second: Outcome, tol: float) -> Outcome:
    """The better outcome of two stages, with the record of both."""
    improved = second.certificate.relative_gap <= tol or second.certificate.gap <= first.certificate.gap
    return (second if improved else first)._replace(
        history=[*first.history[:-1], *second.history],
        exhausted=second.exhausted,
        stages=first.stages + second.stages,
    )
