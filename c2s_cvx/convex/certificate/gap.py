"""The duality gap between a point and a dual point, with every rounding error charged to it.

It is a sum of parts that are never negative: the loss's mismatch with ν, and for each term
value(W) + conjugate(G) − ⟨G, W⟩. So it does not cancel against the size of y. A term's correlations G
are known only to within errors E. Over partitions, the same shares are summed block by block.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np
from numba import types

from c2s_cvx._support.compiled import any_layout, lean_kernel
from c2s_cvx._support.sums import absolute_dot, accurate_sum, row_squares
from c2s_cvx._support.validation import EPSILON, Array, Mask
from c2s_cvx.convex.certificate.primal import ROUNDING, SMALLEST, Primal, relative_rounding
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import BoundTerm, Point


@dataclass(frozen=True, eq=False)
class Certificate:
    """A proof that no point has an objective below `lower_bound`.

    Attributes
    ----------
    objective : float
        The answer's objective, correct to within `objective_error`.
    gap : float
        At least the answer's distance from the optimum, rounding errors included.
    dual : array of the shape of y
        The dual point that proves it, to the nearest doubles.
    exact_fit : bool
        Whether the answer pays no penalty and misses every target by rounding alone.
    obstacle : str or None
        What kept the bound from being sharper, where that is known.
    dual_error : float
        A bound on the distance from `dual` to the exact dual point, beyond its rounding.
    """

    objective: float
    gap: float
    dual: Array = field(repr=False)
    objective_error: float = 0.0
    exact_fit: bool = False
    obstacle: str | None = None
    dual_error: float = field(default=0.0, repr=False)

    @property
    def lower_bound(self) -> float:
        """No point has a lower objective. It is sharpest when taken at a good answer."""
        return self.objective - self.gap if self.gap < self.objective else 0.0

    @property
    def relative_gap(self) -> float:
        """gap / lower_bound, which bounds objective / optimum − 1. For an exact fit it is 0."""
        if self.exact_fit:
            return 0.0
        return self.gap / self.lower_bound if self.lower_bound else inf


class DualPoint(NamedTuple):
    """An admissible, weighted ν, with its correlations and their error bounds.

    A ν that has been moved off some columns is not a vector of doubles: `parts` then holds it as high, low
    and a bound on the rest, and its correlations are exactly 0 on the entries in `pinned`.
    """

    values: Array
    correlations: Point
    errors: Point
    parts: Array | None = None
    pinned: dict[str, Mask] | None = None
    obstacle: str | None = None


def uncertainty(parts: Array) -> Array:
    """How far a ν held as high, low and error may be from its high part, even once that is rescaled."""
    return np.abs(parts[1]) + parts[2] + 2 * EPSILON * np.abs(parts[0])


def duality_gap(
    problem: SumOfTerms, primal: Primal, dual: DualPoint, ridges_too: bool = False
) -> Certificate:
    """Shrink ν until it is feasible, and add up the gap. `ridges_too` shrinks for ridged terms as well."""
    shrink = feasible_shrink(problem.terms, dual, ridges_too)
    values = shrink * dual.values
    gap = primal.penalty + loss_share(problem, primal, values, dual.parts)
    gap += terms_share(problem.terms, primal.point, dual, shrink)
    certificate = settle(primal.objective, primal.error, gap if shrink else inf, values, dual.obstacle)
    if dual.parts is None:
        return certificate
    return replace(certificate, dual_error=float(uncertainty(dual.parts).sum()))


def settle(
    objective: float, error: float, gap: float, dual: Array, obstacle: str | None = None
) -> Certificate:
    """The certificate of this gap, or of ν = 0 if that is better: it proves that no objective is negative."""
    gap += error
    if 0 <= gap < objective:  # only a penalty that breaks its laws could make it negative
        return Certificate(objective, gap, dual, error, obstacle=obstacle)
    return Certificate(objective, objective + error, np.zeros(len(dual)), error, obstacle=obstacle)


def loss_share(problem: SumOfTerms, primal: Primal, values: Array, parts: Array | None) -> float:
    """The most that the loss's mismatch with ν can be. ν is `values`, within the uncertainty of `parts`."""
    loss = problem.loss_function

    def rows(dual: Array) -> Array:
        admissible = loss.admissible(problem.targets, problem.unweighted(dual))
        return loss.mismatch(primal.targets, primal.fitted, admissible)

    if parts is None:
        mismatches = rows(values)
    else:
        spread = uncertainty(parts)  # the mismatch is convex in ν, so it is largest at an end
        mismatches = np.maximum(rows(values - spread), rows(values + spread))
        values = np.abs(values) + spread
    rounding = ROUNDING * primal.loss + absolute_dot(values, primal.radius)
    return (1 + ROUNDING) * problem.total(mismatches) + rounding


def terms_share(terms: Mapping[str, BoundTerm], point: Point, dual: DualPoint, shrink: float) -> float:
    """The most that conjugate(G) − ⟨G, W⟩ can add up to over these terms, for a feasible shrink × ν."""
    share = 0.0
    for name, term in terms.items():
        G = dual.correlations[name]
        E = dual.errors[name]
        paired, size, error = _pairing(G, E, point[name])
        share += shrink * (error + (relative_rounding(term) + len(terms) * EPSILON) * size - paired)
        if term.has_ridge:
            share += ridge_conjugate(term, shrink * G, shrink * E)
    return share


def feasible_shrink(terms: Mapping[str, BoundTerm], dual: DualPoint, ridges_too: bool = False) -> float:
    """The factor, at most 1, that brings ν within these terms' strengths. It is 0 if no other will do."""
    worst = 1.0
    for name, term in terms.items():
        factor = overshoot(term, dual.correlations[name], dual.errors[name], ridges_too)
        if not factor < inf:
            return 0.0
        worst = max(worst, factor)
    return 1.0 / worst


def overshoot(term: BoundTerm, G: Array, E: Array, ridges_too: bool = False) -> float:
    """The factor by which the dual norm may exceed the strength. Features with a ridge have no such limit."""
    penalty = term.penalty if term.strength else None
    has_ridge = term.has_ridge and not (ridges_too and penalty)
    if (has_ridge and (isinstance(term.ridge, float) or term.ridge.all())) or term.removed:
        return 0.0
    if penalty is None or penalty.absolute:
        sizes = worst_sizes(term, G, E)
        if has_ridge:
            sizes *= term.ridge_column == 0
        if penalty is None:
            return inf if sizes.any() else 0.0
        level = penalty.dual_norm(sizes)
    else:
        level = penalty.dual_norm(term.unscaled(G)) + penalty.dual_norm_within(worst_sizes(term, 0 * G, E))
    return level * (1 + relative_rounding(term)) / term.strength


def ridge_conjugate(term: BoundTerm, G: Array, E: Array) -> float:
    """A bound on ‖prox(G)‖² / 4μ, summed over the features that have a ridge."""
    rounding = relative_rounding(term)
    if term.penalty is None or term.penalty.absolute:
        excess = term.shrink(worst_sizes(term, G, E) * (1 + rounding), 1.0)
        squares = row_squares(excess)
    else:  # a proximal operator moves no more than its argument
        G, E = term.unscaled(G), worst_sizes(term, 0 * G, E)
        moved = 0.0 if term.removed else np.linalg.norm(E) + rounding * np.linalg.norm(G)
        squares = np.square([np.linalg.norm(term.shrink(G, 1.0)) + moved])
    ridge = term.ridge if isinstance(term.ridge, float) else np.where(term.ridge == 0, inf, term.ridge)
    return accurate_sum(squares / ridge) / 4 * (1 + rounding)


def worst_sizes(term: BoundTerm, G: Array, E: Array) -> Array:
    """The largest that each entry's part in the dual norm can be, in the units of the penalty.

    Each is 0 or at least `SMALLEST`, so that no norm loses it to underflow.
    """
    sizes = np.empty(G.shape[::-1])
    _widen(G, E, term.nonnegative, sizes)
    return sizes.T if term.scales is None else np.maximum(term.unscaled(sizes.T), SMALLEST * (sizes.T > 0))


@partial(
    lean_kernel, signature_or_function=[(any_layout(2), any_layout(2), types.boolean, types.float64[:, ::1])]
)
def _widen(G: Array, E: Array, one_sided: bool, sizes: Array) -> None:
    for group in range(len(sizes)):
        for j in range(len(G)):
            size = E[j, group] + (G[j, group] if one_sided else abs(G[j, group]))
            sizes[group, j] = 0.0 if size <= 0 else SMALLEST if size < SMALLEST else size


@partial(lean_kernel, signature_or_function=[(any_layout(2),) * 3])
def _pairing(G: Array, E: Array, W: Array) -> tuple[float, float, float]:
    """⟨G, W⟩, ⟨|G|, |W|⟩ and ⟨E, |W|⟩, summed column by column so that rounding grows slowly."""
    total = size = error = 0.0
    for group in range(W.shape[1]):
        column = 0.0
        for j in range(len(W)):
            column += G[j, group] * W[j, group]
            size += abs(G[j, group] * W[j, group])
            error += E[j, group] * abs(W[j, group])
        total += column
    return total, size, error
