"""All terms' weights as one vector, with a proximal operator that takes a step size for each summand.

Norms are positively homogeneous, so one call of a penalty's own `prox` serves every step size: with
q = x / step + gradient, the proximal point is gain · shrink(q), where gain = step / (1 + 2 · step · ridge).
"""

from collections.abc import Mapping
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import BoundTerm, Point
from c2s_cvx.penalties import SumOfNorms

_CANCELLATION = 1e9  # q may be this many times a subgradient, and still leave it seven digits
_LEAST_CURVATURE = 1e-250  # the inverse of less may overflow
# A sparse X is made dense up to this many entries, or if its own fill this share, which takes as much room.
_SMALL_DENSE = 2_000_000
_DENSE_SHARE = 0.4


class Unknowns:
    """The layout of the vector: term after term, and within a term feature after feature.

    `summand` numbers the sets of entries that must share a step size. `ridge` and `thresholds`, the
    strength times the summand's weight, are in the units of W.
    `free` marks the entries with neither penalty nor ridge, and `is_ridge` those with a ridge and nothing
    else.
    """

    def __init__(self, terms: Mapping[str, BoundTerm]) -> None:
        self.terms = terms
        ends = list(accumulate((term.size for term in terms.values()), initial=0))
        self.slices = {name: slice(*span) for name, span in zip(terms, pairwise(ends), strict=True)}
        self.size = ends[-1]
        self.summand = np.empty(self.size, np.intp)
        self.scales = np.ones(self.size)
        self.ridge, self.thresholds = np.zeros((2, self.size))
        self.free, self.is_ridge = np.zeros((2, self.size), bool)
        for name, term in terms.items():
            partition = _partition(term)
            threshold = np.asarray(term.strength)
            if term.strength and isinstance(term.penalty, SumOfNorms):
                threshold = np.asarray(term.penalty.thresholds(term.strength))
            self.part(self.summand, name)[:] = self.slices[name].start + partition
            self.part(self.thresholds, name)[:] = threshold[partition] if threshold.ndim else threshold
            if term.scales is not None:
                self.part(self.scales, name)[:] = term.scales[:, None]
            if term.has_ridge:
                self.part(self.ridge, name)[:] = term.ridge_column
                if not (term.strength or term.nonnegative):
                    self.part(self.is_ridge, name)[:] = term.ridge_column > 0
            if (free := term.free_entries) is not None:
                self.part(self.free, name)[:] = free
        self.ridge /= np.square(self.scales)
        self.thresholds /= self.scales

    @cached_property
    def summand_sizes(self) -> Array:
        """For each entry, the number of entries in its summand."""
        return self.totals(np.ones(self.size))

    def part(self, vector: np.ndarray, name: str) -> np.ndarray:
        """One term's entries, as a view of shape (features, groups)."""
        return vector[self.slices[name]].reshape(self.terms[name].shape)

    def point(self, vector: Array) -> Point:
        """Every term's entries, as views."""
        return {name: self.part(vector, name) for name in self.terms}

    def vector(self, point: Point) -> Array:
        """The inverse of `point`, as a copy."""
        return np.concatenate([point[name].ravel() for name in self.terms])

    def totals(self, vector: Array) -> Array:
        """For each entry, the sum over its summand."""
        return np.asarray(np.bincount(self.summand, vector), float)[self.summand]

    def gain(self, steps: Array) -> Array:
        """What turns the result of `shrink` into weights."""
        return steps / (1.0 + 2.0 * steps * self.ridge)

    def shrink(self, q: Array) -> Array:
        """q less the nearest subgradient of the penalties and sign constraints."""
        out = np.empty(self.size)
        for name, term in self.terms.items():
            self.part(out, name)[:] = term.scaled(term.shrink(term.unscaled(self.part(q, name)), 1.0))
        return out

    def curvature_steps(self, diagonal: Array) -> Array:
        """The inverse of each summand's mean curvature, from the diagonal of the loss's Hessian."""
        squares = np.square(self.scales)
        mean = self.totals(diagonal * squares) / self.summand_sizes
        mean *= mean > _LEAST_CURVATURE
        return squares / np.where(mean > 0, mean, mean.max() or 1.0)  # any step suits an empty column

    def penalty_steps(self, weights: Array, subgradient: Array) -> Array:
        """‖weights‖ / ‖subgradient‖ for each summand: the inverse of the penalty's curvature there.

        It is 0 where the summand is zero, and infinite where nothing holds it back.
        """
        size = self.totals(np.square(weights / self.scales))
        force = self.totals(np.square(subgradient * self.scales))
        ratio = np.divide(size, force, out=np.where(self.free, np.inf, 0.0), where=force > 0)
        return np.sqrt(ratio) * np.square(self.scales)

    def proximal_step(self, weights: Array, gradient: Array, steps: Array) -> tuple[Array, Array]:
        """The proximal point from `weights` along minus the loss's gradient, and its subgradient."""
        q = weights / steps + gradient
        shrunk = self.shrink(q)
        moved = self.gain(steps) * shrunk
        # Where q is far larger than a subgradient, their difference is lost. A shorter q has the same one.
        limits = _CANCELLATION * self.thresholds
        if ((np.abs(q) > limits) & (limits > 0)).any():
            excess = self.totals(np.abs(q) / np.where(limits > 0, limits, np.inf))
            q = q / np.maximum(excess, 1.0)
            shrunk = self.shrink(q)
        return moved, q - shrunk + 2.0 * self.ridge * moved


def _partition(term: BoundTerm) -> Indices | int:
    if term.penalty is None or not term.strength:
        return np.arange(term.size).reshape(term.shape)
    if isinstance(term.penalty, SumOfNorms):
        return term.penalty.partition(term.shape)
    return np.arange(term.shape[0])[:, None] if term.penalty.separable else 0


def is_dense(problem: SumOfTerms) -> bool:
    """Whether X is dense, or better treated so."""
    entries = problem.n_rows * problem.n_features
    return entries <= max(_SMALL_DENSE, problem.X.size * problem.n_outputs / _DENSE_SHARE)


def sparse_design(rows: Mapping[str, Rows], terms: Mapping[str, BoundTerm]) -> Any:
    """The `csr_array` that takes these terms' unknowns to fitted values, from each one's own columns of X."""
    import scipy.sparse

    parts = []
    for name, term in terms.items():
        by_feature = np.arange(term.size).reshape(term.shape[::-1]).T.ravel()
        parts.append(rows[name].by_group(term.grouping)[:, by_feature])
    return scipy.sparse.hstack(parts, format="csr")
