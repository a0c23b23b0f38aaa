"""From an answer and a proposed dual point to a certificate, in no more precision than it needs."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf
from operator import attrgetter
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, float_array, require_length, type_name
from c2s_cvx.convex.certificate import feasibility
from c2s_cvx.convex.certificate.gap import Certificate, DualPoint, duality_gap
from c2s_cvx.convex.certificate.primal import Primal, evaluate, is_exact_fit
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point

_ROUNDING_SHARE = 0.01  # of a gap: if rounding makes up less, more precision would gain nothing
_OBJECTIVE_ACCURACY = 1e-11
_GAP = attrgetter("gap")


def certify(problem: SumOfTerms, answer: Any, dual: Any = None) -> Certificate:
    """Bound how far an answer is from the optimum.

    Parameters
    ----------
    problem : Problem
    answer : Solution or point
    dual : array of shape (rows,), optional
        Any proposal for ν. It is made feasible here, so the bound holds whoever proposed it. The default, the
        answer's own residual, gives about the square root of the true error: it can prove an answer good, but
        not bad. `check` does both.

    Returns
    -------
    Certificate

    Examples
    --------
    >>> import c2s_cvx as c2s
    >>> problem = c2s.Problem([[1.0]], [3.0], {"w": c2s.Term(c2s.penalties.L1(2.0))})
    >>> certificate = certify(problem, [2.0])
    >>> certificate.objective, certificate.relative_gap < 1e-12
    (5.0, True)
    """
    if not isinstance(problem, SumOfTerms):
        kind = type_name(problem)
        raise ValueError(f"problem must be a c2s_cvx.Problem or HierarchicalProblem, not a {kind}")
    if dual is None and hasattr(problem, "certify_partitions"):
        return problem.certify_partitions(answer)
    if dual is not None:
        dual = float_array("dual", dual, 1)
        require_length("dual", dual, problem.n_rows)
    return certify_point(problem, problem.point(answer), dual)


def certify_point(
    problem: SumOfTerms, point: Point, dual: Array | None = None, tol: float = 0.0
) -> Certificate:
    """`certify` for arrays of the right shapes. It stops at the first bound that meets `tol`."""
    with np.errstate(all="ignore"):  # an overflow ends as a gap that proves nothing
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
        if is_exact_fit(problem, primal):
            return Certificate(
                primal.objective, primal.objective, np.zeros(problem.n_rows), primal.error, True
            )
        best = _best_shrink(problem, primal, feasible, tol)
        for other in _precise_duals(problem, primal, dual, delicate) if best.relative_gap > tol else ():
            best = min(best, _best_shrink(problem, primal, other, tol), key=_GAP)
            if best.relative_gap <= tol:
                break
        return replace(best, obstacle=feasible.obstacle)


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
    yield (dual := feasibility.prepare(problem, primal, proposal, precise=True))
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
