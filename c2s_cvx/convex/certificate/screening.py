"""Carrying a certificate over from some of the features to all of them.

Take a certificate of the problem that lacks some summands of its penalties. If its dual point is within the
strength on each of those too, they add nothing to the dual objective, so the same bound holds with them.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array
from c2s_cvx.convex.certificate.gap import worst_sizes
from c2s_cvx.convex.certificate.primal import relative_rounding
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import BoundTerm, Point
from c2s_cvx.penalties import L1, BlockL2, FeatureL2, FeatureMax, SumOfNorms

_SHORTEST_NORM = 1e-140  # more than any 2-norm loses to underflow


def can_screen(term: BoundTerm) -> bool:
    """Whether the term's penalty can hold some of its features at zero. A subclass may have another norm."""
    return term.strength > 0 and type(term.penalty) in (L1, FeatureL2, FeatureMax, BlockL2)


def bounded_correlations(
    problem: SumOfTerms, duals: Sequence[Array], distances: Sequence[float]
) -> Iterator[tuple[Point, Array]]:
    """For points within these distances of the duals: their correlations, and an error for each column of X.

    In any order, n products sum to within n·eps/2 of ⟨|ν|, |x|⟩, which is at most ‖ν‖‖x‖.
    """
    lengths = problem.rows.column_norms + _SHORTEST_NORM
    for dual, distance, G in zip(duals, distances, problem.design.many_correlations(duals), strict=True):
        rounding = (problem.n_rows + 4) * EPSILON * (np.linalg.norm(dual) + _SHORTEST_NORM)
        yield G, (rounding + 2 * distance) * lengths


def loads(term: BoundTerm, G: Array, errors: Array) -> Array:
    """For each feature of a term, the most that the dual norm of a summand there can be, over its strength.

    A feature may be left out if that is at most 1. It is infinite where nothing holds the weights at zero.
    """
    if term.removed or not can_screen(term):
        return np.full(term.shape[0], 0.0 if term.removed else np.inf)
    assert isinstance(term.penalty, SumOfNorms)
    E = np.broadcast_to((errors if term.features is None else errors[term.features])[:, None], G.shape)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = term.penalty.dual_summands(worst_sizes(term, G, E))
        ratios /= term.penalty.thresholds(term.strength / (1 + relative_rounding(term)))
    ratios[np.isnan(ratios)] = np.inf
    if isinstance(term.penalty, BlockL2):
        return ratios[term.penalty.partition(term.shape)[:, 0]]
    return ratios if len(ratios) == len(G) else ratios.reshape(G.shape).max(axis=1)
