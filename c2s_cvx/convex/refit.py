"""Newton steps on the free weights alone, from residuals in double-double arithmetic.

Solvers drop directions that they cannot resolve, and leave residuals of many ulps where an exact fit exists.
No penalty holds free weights back, so either can keep an answer from its certificate.
"""

import numpy as np

from c2s_cvx.convex.certificate import certify_point
from c2s_cvx.convex.certificate.feasibility import free_entries
from c2s_cvx.convex.certificate.primal import evaluate
from c2s_cvx.convex.certificate.projection import projection
from c2s_cvx.convex.objective import SumOfTerms
from c2s_cvx.convex.solution import Outcome
from c2s_cvx.losses import SmoothLoss

_STEPS = 6


def refit_free_weights(problem: SumOfTerms, outcome: Outcome, tol: float) -> Outcome:
    """The best of the outcome and the steps from it."""
    loss, point, best = problem.loss_function, outcome.point, outcome
    free = {
        name: entries & (point[name] > 0) if problem.terms[name].nonnegative else entries
        for name, entries in free_entries(problem).items()
    }
    if not (isinstance(loss, SmoothLoss) and any(entries.any() for entries in free.values())):
        return outcome
    parts = np.zeros((3, problem.n_rows))
    for _ in range(_STEPS):
        with np.errstate(all="ignore"):  # a wild step is caught by its certificate
            primal = evaluate(problem, point, precise=True)
            if not primal.objective <= 2 * best.certificate.objective < np.inf:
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
