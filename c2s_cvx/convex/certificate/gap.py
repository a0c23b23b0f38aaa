"""The duality gap between a point and a dual point, with every rounding error charged to it.

It is a sum of parts that are never negative: the loss's mismatch with ν, and for each term
value(W) + conjugate(G) − ⟨G, W⟩. So it does not cancel against the size of y.
"""

from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

import numpy as np

from c2s_cvx._support.sums import absolute_dot
from c2s_cvx._support.validation import EPSILON, Array, Mask
from c2s_cvx.convex.certificate.conjugates import overshoot, pairing, ridge_conjugate
from c2s_cvx.convex.certificate.primal import ROUNDING, Primal, relative_rounding
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point


@dataclass(frozen=True, eq=False)
class Certificate:
    """A proof that no point has an objective below `lower_bound`.

    Attributes
    ----------
    objective : float
        The answer's objective, correct to within `objective_error`.
    gap : float
        At least the answer's distance from the optimum, rounding errors included.
    dual : array of shape (rows,)
        The dual point that proves it, to the nearest doubles.
    exact_fit : bool
        Whether the answer pays no penalty and misses every target by rounding alone.
    obstacle : str or None
        What kept the bound from being sharper, where that is known.
    """

    objective: float
    gap: float
    dual: Array = field(repr=False)
    objective_error: float = 0.0
    exact_fit: bool = False
    obstacle: str | None = None

    @property
    def lower_bound(self) -> float:
        """No point has a lower objective. It is sharpest when taken at a good answer."""
        return self.objective - self.gap if self.gap < self.objective else 0.0

    @property
    def relative_gap(self) -> float:
        """gap / lower_bound, which bounds objective / optimum − 1. For an exact fit it is 0."""
        if self.exact_fit:
            return 0.0
        return self.gap / (self.objective - self.gap) if self.gap < self.objective else inf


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
    worst, paired, error = 1.0, 0.0, 0.0
    for name, term in problem.terms.items():
        G, E = dual.correlations[name], dual.errors[name]
        factor = overshoot(term, G, E, ridges_too)
        worst = worst if factor <= worst else factor  # unlike `max`, this keeps a NaN
        total, size, uncertain = pairing(G, E, primal.point[name])
        paired, error = paired + total, error + uncertain + relative_rounding(term) * size
    if worst < inf:
        shrink = 1.0 / worst
        values = shrink * dual.values
        mismatch, sizes = loss_share(problem, primal, values, dual.parts)
        gap = (1 + ROUNDING) * mismatch + primal.penalty + primal.error + ROUNDING * primal.loss
        gap += shrink * (error - paired) + absolute_dot(sizes, primal.radius)
        for name, term in problem.terms.items():
            if term.has_ridge:
                gap += ridge_conjugate(term, shrink * dual.correlations[name], shrink * dual.errors[name])
        if 0 <= gap < primal.objective:  # only a penalty that breaks its laws could make it negative
            return Certificate(primal.objective, gap, values, primal.error, obstacle=dual.obstacle)
    # ν = 0 proves that no objective is negative.
    gap = primal.objective + primal.error
    return Certificate(primal.objective, gap, np.zeros(problem.n_rows), primal.error, obstacle=dual.obstacle)


def loss_share(
    problem: SumOfTerms, primal: Primal, values: Array, parts: Array | None
) -> tuple[float, Array]:
    """The most that the loss's share of the gap can be, and a vector that is as large as ν on every row."""
    loss, y, fitted = problem.loss_function, primal.targets, primal.fitted

    def rows(dual: Array) -> Array:
        return loss.mismatch(y, fitted, loss.admissible(problem.y, problem.unweighted(dual)))

    if parts is None:
        return problem.total(rows(values)), values
    spread = uncertainty(parts)  # the mismatch is convex in ν, so it is largest at an end
    return problem.total(np.maximum(rows(values - spread), rows(values + spread))), np.abs(values) + spread
