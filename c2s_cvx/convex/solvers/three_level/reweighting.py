"""Proximal Newton for a loss that is not quadratic: each step is a weighted least-squares problem."""

import math

import numpy as np

from c2s_cvx.convex.certificate import certify_point
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.solution import Outcome
from c2s_cvx.convex.solvers.newton.iterate import Iterate
from c2s_cvx.convex.solvers.three_level.descent import Descent
from c2s_cvx.convex.solvers.three_level.first_order import accelerate
from c2s_cvx.losses import Logistic

_ROUGHEST = 1e-4  # the accuracy of a model's minimiser, relative to the objective
_FORCING = 1.5  # each model is solved to this power of the error that the last one left
_TIGHTENING = 30  # per idle step
_INNER_STEPS = 50
_PROGRESS, _MAX_IDLE = 1e-12, 3  # steps in a row that gain less than this share of the objective


def reweight(descent: Descent, tol: float, limit: int, start: Point | None) -> Outcome:
    """Step until the certificate meets `tol`, progress stops, or `limit` steps are done."""
    levels, problem = descent.levels, descent.levels.problem
    iterate, movement = Iterate(problem, start), 1.0
    if type(problem.loss_function) is Logistic and limit > 1 and not descent.reduced.by_svd:
        shared, users, length = accelerate(levels, descent.reduced, start, iterate.objective, tol)
        if math.isfinite(length):
            point = levels.point(shared, users)
            if length <= tol**2 * iterate.objective:
                certificate = certify_point(problem, point, None, tol)
                if certificate.relative_gap <= tol and iterate.is_lower(certificate.objective):
                    return Outcome(point, certificate, [iterate.objective, certificate.objective])
            if iterate.jump(point) and iterate.objective:
                descent.shared, descent.cold, movement = shared, False, min(length / iterate.objective, 1.0)
    accuracy, idle = max(tol / 4, min(_ROUGHEST, 100 * movement**_FORCING)), 0
    while True:
        before, curvature = iterate.objective, iterate.curvature()
        targets = iterate.fitted + iterate.slope / np.where(curvature > 0, curvature, np.inf)
        descent.reduced.load(np.sqrt(0.5 * curvature), targets)
        descent.run(accuracy, _INNER_STEPS, before)
        proposal = descent.answer()
        reached = problem.design.fitted(proposal)
        dual = curvature * (targets - reached)  # the model's dual point: feasible, and sharper than the slope
        if iterate.advance(proposal, reached) < 1:
            descent.shared = levels.shared(iterate.point)
        idle = 0 if iterate.objective < before * (1 - _PROGRESS) else idle + 1
        remaining, exhausted = iterate.mismatch(dual, curvature), len(iterate.history) > limit
        last = idle == _MAX_IDLE or exhausted or descent.is_stuck or not iterate.objective
        if last or remaining + descent.estimate <= 2 * tol * iterate.objective:
            certificate = certify_point(problem, iterate.point, dual, tol)
            if last or certificate.relative_gap <= tol:
                return Outcome(iterate.point, certificate, iterate.history, exhausted)
        accuracy = max(
            tol / 4 / _TIGHTENING**idle, min(accuracy, min(remaining / iterate.objective, 1.0) ** _FORCING)
        )
