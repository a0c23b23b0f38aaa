"""From an answer and a proposed dual point to a certificate, in no more precision than it needs."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf
from operator import attrgetter
from typing import Any

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array, type_name
from c2s_cvx.convex.certificate import feasibility
from c2s_cvx.convex.certificate.gap import Certificate, DualPoint, duality_gap
from c2s_cvx.convex.certificate.primal import UNDERFLOW, Primal, evaluate
from c2s_cvx.convex.certificate.projection import projection
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point

_ROUNDING_SHARE = 0.01  # of a gap: if rounding makes up less, more precision would gain nothing
_OBJECTIVE_ACCURACY = 1e-11  # an objective that is known less well is computed again, whatever the gap
_EXACT_FIT_ULPS = 4  # the rounding of a target, of the weights, and of the last step that found them
_SPARE_CANCELLATION = 8  # weights are not unique, and a solver's may be a few times larger than the plainest
_TOO_SMALL = "the objective is so small that its parts underflow. Rescale y or the sample weights"
_GAP = attrgetter("gap")


def certify(problem: SumOfTerms, answer: Any, dual: Any = None) -> Certificate:
    """`c2s_cvx.certify` for a sum of terms."""
    if not isinstance(problem, SumOfTerms):
        kind = type_name(problem)
        raise ValueError(
            f"problem must be a c2s_cvx.Problem, a HierarchicalProblem or a cvxpy.Problem, not a {kind}"
        )
    if dual is None and problem.source:
        return problem.certify_partitions(answer)  # type: ignore[attr-defined]
    if dual is not None:
        dual = problem.rows.vector("dual", dual)
    certificate = certify_point(problem, problem.point(answer), dual)
    return replace(certificate, dual=problem.shaped(certificate.dual))


@np.errstate(all="ignore")  # an overflow ends as a gap that proves nothing
def certify_point(
    problem: SumOfTerms, point: Point, dual: Array | None = None, tol: float = 0.0
) -> Certificate:
    """`certify` for arrays of the right shapes, with ν a vector. It stops at the first bound within `tol`."""
    primal = evaluate(problem, point, precise=False)
    if not primal.objective < inf:
        return Certificate(inf, inf, np.zeros(problem.n_rows))
    feasible = feasibility.prepare(problem, primal, dual, precise=False)
    best = _best_shrink(problem, primal, feasible, tol)
    if best.relative_gap <= tol:
        return best
    delicate = feasibility.delicate_entries(problem, primal, feasible.values)
    if not (delicate or _rounding_matters(problem, primal, feasible, best, tol)):
        return best

    primal = evaluate(problem, point, precise=True)
    if _is_exact_fit(problem, primal):
        zero = np.zeros(problem.n_rows)
        return Certificate(primal.objective, primal.objective, zero, primal.error, exact_fit=True)
    best = _best_shrink(problem, primal, feasible, tol)
    duals = _precise_duals(problem, primal, dual, delicate)
    while best.relative_gap > tol and (other := next(duals, None)):
        best = min(best, _best_shrink(problem, primal, other, tol), key=_GAP)
    underflows = primal.objective * EPSILON < UNDERFLOW
    return replace(best, obstacle=_TOO_SMALL if underflows else feasible.obstacle)


def _best_shrink(problem: SumOfTerms, primal: Primal, dual: DualPoint, tol: float) -> Certificate:
    certificate = duality_gap(problem, primal, dual)
    if certificate.relative_gap > tol and any(
        term.has_ridge and term.strength for term in problem.terms.values()
    ):
        # A tiny ridge is nearly a constraint.
        return min(certificate, duality_gap(problem, primal, dual, ridges_too=True), key=_GAP)
    return certificate


def _precise_duals(
    problem: SumOfTerms, primal: Primal, proposal: Array | None, delicate: list[feasibility.Entries]
) -> Iterator[DualPoint]:
    dual = feasibility.prepare(problem, primal, proposal, precise=True)
    yield dual
    if delicate:
        yield from feasibility.repairs(problem, primal, dual, delicate)


def _rounding_matters(
    problem: SumOfTerms, primal: Primal, feasible: DualPoint, plain: Certificate, tol: float
) -> bool:
    if primal.error > max(_OBJECTIVE_ACCURACY, _ROUNDING_SHARE * tol) * primal.objective:
        return True
    errors = {name: np.zeros_like(E) for name, E in feasible.errors.items()}
    unrounded = primal._replace(radius=np.zeros(problem.n_rows), error=0.0)
    return (
        duality_gap(problem, unrounded, feasible._replace(errors=errors)).gap
        < (1 - _ROUNDING_SHARE) * plain.gap
    )


def _is_exact_fit(problem: SumOfTerms, primal: Primal) -> bool:
    """Whether a precisely evaluated point uses free weights alone, and misses each target by rounding alone.

    The optimum is then 0 or itself rounding noise, so no error relative to it can be shown.
    """
    if primal.penalty or primal.loss > EPSILON * problem.loss_at(np.zeros(problem.n_rows)):
        return False
    free = feasibility.free_entries(problem)
    loss = problem.loss_function
    if any(np.where(free.get(name, False), 0.0, W).any() for name, W in primal.point.items()):
        return False  # their penalty has underflowed
    fitted, _, error = problem.design.precise_fitted(primal.point)
    sizes = problem.design.fitted_with_sizes(primal.point)[1]
    if sizes.any():
        # Weights that cancel more than they need to would make any residual look like rounding.
        weights = problem.row_weights
        fit = projection(problem, free, weights)
        plainest = fit.columns.as_point(fit.solve((weights * fitted) @ fit.columns.rows.matrix))
        needed, used = (np.sqrt(weights) * [problem.design.fitted_with_sizes(plainest)[1], sizes]).max(axis=1)
        if not used <= _SPARE_CANCELLATION * needed:
            sizes *= _SPARE_CANCELLATION * needed / used
    band = _EXACT_FIT_ULPS * EPSILON * (sizes + (np.abs(problem.targets) if loss.of_residual else 1.0))
    below, above = (
        loss.dual(primal.targets, primal.fitted + side * problem.counted(band)) for side in (-1, 1)
    )
    fits = (below >= 0) & (above <= 0) & (error <= band)
    return not problem.counted(1.0 - fits).any()
