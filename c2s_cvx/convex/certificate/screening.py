"""Carrying a certificate over from some of the features to all of them.

Take a certificate of the problem that lacks some summands of its penalties. If its dual point is within the
strength on each of those too, they add nothing to the dual objective, so the same bound holds with them.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array
from c2s_cvx.convex.certificate.primal import relative_rounding
from c2s_cvx.convex.objective.design import SHORTEST_NORM
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import BoundTerm, Point
from c2s_cvx.penalties import L1, BlockL2, FeatureL2, FeatureMax

_SINGLE_ROWS = 2000  # up to here, single precision costs about a hundredth of an ordinary strength

# For each feature of each term, a strength from which its summands are sure to stay at zero.
Levels = dict[str, Array]


def can_screen(term: BoundTerm) -> bool:
    """Whether the term's penalty can hold some of its features at zero. A subclass may have another norm."""
    return type(term.penalty) in (L1, FeatureL2, FeatureMax, BlockL2)


class Screen:
    """Finds `Levels` for a problem's rows and terms, whatever their strengths.

    In any order, n products sum to within n·eps/2 of ⟨|ν|, |x|⟩, which is at most ‖ν‖‖x‖. So each correlation
    is known to within a multiple of its column's length, and each dual norm to within that of the `reach`.
    """

    def __init__(self, problem: SumOfTerms) -> None:
        self.problem = problem
        self.lengths = problem.rows.column_norms + SHORTEST_NORM
        self.reach = {
            name: _dual_norms(term, np.broadcast_to(self.lengths[term.columns, None], term.shape))
            for name, term in problem.terms.items()
            if can_screen(term)
        }

    def levels(self, duals: Sequence[Array], distances: Sequence[float]) -> Iterator[Levels]:
        """The levels that hold for any dual points within these distances of the given ones."""
        for (G, rounding), distance in zip(self._correlations(duals), distances, strict=True):
            error = rounding + 2 * distance
            yield {name: self._term_levels(name, G[name], error) for name in G}

    @np.errstate(all="ignore")  # a free summand's level is infinite
    def _term_levels(self, name: str, G: Array, error: float) -> Array:
        term: Any = self.problem.terms[name]
        if name not in self.reach:
            return np.full(len(G), np.inf)
        levels = _dual_norms(term, np.maximum(G, 0.0) if term.nonnegative else G) + error * self.reach[name]
        levels *= (1 + relative_rounding(term)) / term.penalty.thresholds(1.0)
        if isinstance(term.penalty, BlockL2):
            return levels[term.penalty.partition(term.shape)[:, 0]]
        return levels if len(levels) == len(G) else levels.reshape(G.shape).max(axis=1)

    def _correlations(self, duals: Sequence[Array]) -> Iterator[tuple[Point, float]]:
        """Each dual point's, and their error for a column of length 1."""
        rows = self.problem.rows
        design = self.problem.design
        if not all(each.count == rows.repeats and each.is_cyclic for each in design.groupings.values()):
            for dual in duals:
                size = float(np.linalg.norm(dual)) + SHORTEST_NORM
                yield design.correlations(dual), (len(dual) + 4) * EPSILON * size
            return
        # The only groups are the outputs, so one product serves all.
        height = rows.stored.shape[0]
        stacked = np.reshape(duals, (len(duals), height, rows.repeats)).mT
        sizes = np.sqrt(np.vecdot(stacked, stacked)).max(axis=1) + SHORTEST_NORM
        vectors = (stacked / sizes[:, None, None]).reshape(-1, height)
        is_single = len(vectors) > 1 and height <= _SINGLE_ROWS and not rows.is_sparse
        X, units = (self._unit_columns, self.lengths) if is_single else (rows.stored, 1.0)
        # A column's length is that over all outputs.
        rounding = (height + 4) * float(np.finfo(X.dtype).eps) / np.sqrt(rows.repeats)
        for product, size in zip(np.split(vectors.astype(X.dtype) @ X, len(duals)), sizes, strict=True):
            G = (product * (size * units)).T
            yield (
                {name: G if own is None else G[own] for name, own in design.features.items()},
                rounding * size,
            )

    @cached_property
    def _unit_columns(self) -> np.ndarray:
        """X in single precision, which is three times as fast, with columns too short to overflow."""
        X = self.problem.X
        return np.multiply(X, 1 / self.lengths, out=np.empty(X.shape, np.float32), casting="same_kind")


def _dual_norms(term: Any, G: Array) -> Array:
    """Each summand's, before its weight, with what underflow may have taken."""
    return term.penalty.dual_summands(term.unscaled(G)) + SHORTEST_NORM
