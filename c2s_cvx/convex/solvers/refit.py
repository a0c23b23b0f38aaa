"""Fitting the free weights alone, from residuals in double-double arithmetic, before and after a solver.

No penalty holds free weights back, so they can be far larger than what is left to fit: an intercept of 10¹²,
say. Solvers lose the rest in rounding, drop directions that they cannot resolve, and leave residuals of many
ulps where an exact fit exists.
"""

from collections.abc import Callable

import numpy as np

from c2s_cvx._support.validation import EPSILON
from c2s_cvx.convex.certificate import certify_point
from c2s_cvx.convex.certificate.feasibility import free_entries
from c2s_cvx.convex.certificate.primal import evaluate
from c2s_cvx.convex.certificate.projection import projection
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.solution import Outcome, Solver
from c2s_cvx.losses import SmoothLoss

_STEPS = 6
_LARGE_OFFSET = 1e4  # the targets' size over that of what the free weights leave


class WithoutOffset:
    """A solver that is spared any large part of the targets which free weights can explain."""

    def __init__(self, make_solver: Callable[[], Solver]) -> None:
        self.make_solver, self.solver = make_solver, make_solver()

    def afresh(self) -> "WithoutOffset":
        """A solver of the same kind, for other rows."""
        return WithoutOffset(self.make_solver)

    def __call__(self, problem: SumOfTerms, tol: float, max_iter: int | None, start: Point | None) -> Outcome:
        if (offset := _large_offset(problem)) is None:
            return self.solver(problem, tol, max_iter, start)
        rest = problem.replace(y=evaluate(problem, offset, precise=True).targets, offset=None)
        start = start and {name: W - offset[name] for name, W in start.items()}
        outcome = self.make_solver()(rest, tol / 2, max_iter, start)  # a solver keeps the targets it has seen
        point = {name: W + offset[name] for name, W in outcome.point.items()}
        certificate = certify_point(problem, point, outcome.certificate.dual, tol)
        return outcome._replace(point=point, certificate=certificate, stages=("offset", *outcome.stages))


def _large_offset(problem: SumOfTerms) -> Point | None:
    """The free weights' least-squares fit, if it leaves only a small part of the targets."""
    if not (problem.loss_function.of_residual and (free := free_entries(problem))):
        return None
    if not (free := {name: entries for name, entries in free.items() if not problem.terms[name].nonnegative}):
        return None
    weights, y = problem.weighted(np.ones(problem.n_rows)), problem.residual_at(0.0)
    fit = projection(problem, free, weights)
    coefficients = fit.solve((weights * y) @ fit.columns.rows.matrix)
    left = problem.total(np.square(y - fit.columns.rows.matrix @ coefficients))
    is_large = left * _LARGE_OFFSET**2 < problem.total(np.square(y))
    return fit.columns.as_point(coefficients) if is_large else None


def refit_free_weights(problem: SumOfTerms, outcome: Outcome, tol: float) -> Outcome:
    """The best of the outcome and the steps from it."""
    loss, point, best = problem.loss_function, outcome.point, outcome
    free = {
        name: entries & (point[name] > 0) if problem.terms[name].nonnegative else entries
        for name, entries in free_entries(problem).items()
    }
    if not (isinstance(loss, SmoothLoss) and any(entries.any() for entries in free.values())):
        return outcome
    if outcome.certificate.objective <= EPSILON * problem.loss_at(np.zeros(problem.n_rows)):
        # Perhaps an exact fit, which must pay no penalty at all. A ridge leaves weights that only tend to 0.
        point = {name: W * free.get(name, False) for name, W in point.items()}
    parts, ceiling = (
        np.zeros((3, problem.n_rows)),
        2 * max(best.certificate.objective, problem.objective_at(point)),
    )
    for _ in range(_STEPS):
        with np.errstate(all="ignore"):  # a wild step is caught by its certificate
            primal = evaluate(problem, point, precise=True)
            if not primal.objective <= ceiling < np.inf:
                break
            curvature = problem.weighted(loss.curvature(primal.targets, primal.fitted))
            newton, parts[0] = projection(problem, free, curvature), problem.weighted(primal.slopes)
            step = newton.columns.as_point(newton.solve(newton.correlations(parts)[0]))
        point = {name: W + step[name] for name, W in point.items()}
        for dual in (None, outcome.certificate.dual):
            certificate = certify_point(problem, point, dual, tol)
            if certificate.relative_gap <= tol or certificate.gap < best.certificate.gap:
                best = outcome._replace(
                    point=point, certificate=certificate, stages=(*outcome.stages, "refit")
                )
            if certificate.relative_gap <= tol:
                return best
    return best
