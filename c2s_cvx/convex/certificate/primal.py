"""The objective at a point, with a bound on its rounding error."""

from typing import NamedTuple

import numpy as np

from c2s_cvx._support.sums import absolute_dot
from c2s_cvx._support.validation import EPSILON, Array
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import BoundTerm, Point

ROUNDING = 32 * EPSILON  # of a loss's formula and of its pairwise sum over the rows
_UNDERFLOW = 1e-290  # losses below this may have been rounded to nothing
_EXACT_FIT_ULPS = 4


class Primal(NamedTuple):
    """A point's fitted values and objective. The loss is that of `fitted` against `targets`.

    The true fitted values are within `radius` of those used, and the true objective within `error`.
    `slopes` is the unweighted −∂ℓ/∂f, the point's own proposal for a dual point.
    """

    point: Point
    targets: Array
    fitted: Array
    radius: Array
    slopes: Array
    loss: float
    penalty: float
    error: float

    @property
    def objective(self) -> float:
        """Loss plus penalty."""
        return self.loss + self.penalty


def relative_rounding(term: BoundTerm) -> float:
    """The relative error of a norm or an inner product over a term's weights."""
    return ROUNDING + (term.shape[0] + term.shape[1]) * EPSILON


def evaluate(problem: SumOfTerms, point: Point, precise: bool) -> Primal:
    """The objective, with the fitted values in plain or in double-double arithmetic."""
    loss, targets = problem.loss_function, problem.y
    if not precise:
        fitted, radius = problem.design.fitted_with_sizes(point)
        radius *= (problem.n_features + 2 * len(point) + 4) * EPSILON
    else:
        fitted, low, radius = problem.design.precise_fitted(point)
        if loss.of_residual:  # a double can hold the residual where it cannot hold the fitted value
            targets, fitted = targets - fitted - low, np.zeros(problem.n_rows)
        radius = 2 * radius + EPSILON * (np.abs(low) + 8 * np.abs(fitted))
    if not loss.of_residual:
        radius += EPSILON  # logarithms and exponentials are accurate to an ulp of 1, not of a small f
    fitted, radius = problem.counted(fitted), problem.counted(radius)
    slopes, total = loss.dual(targets, fitted), problem.total(loss.values(targets, fitted))
    error = (
        absolute_dot(loss.steepest(targets, fitted, slopes, radius), problem.weighted(radius))
        + ROUNDING * total
    )
    penalty = 0.0
    for name, term in problem.terms.items():
        penalty += (value := term.value(point[name]))
        error += relative_rounding(term) * value
    return Primal(point, targets, fitted, radius, slopes, total, penalty, error + _UNDERFLOW)


def is_exact_fit(problem: SumOfTerms, primal: Primal) -> bool:
    """Whether a precisely evaluated point pays no penalty, and misses each target by rounding alone.

    The optimum is then 0 or itself rounding noise, so no error relative to it can be shown.
    """
    # Without the second test, huge cancelling weights would make any residual look like rounding.
    if primal.penalty or primal.loss > EPSILON * problem.loss_at(np.zeros(problem.n_rows)):
        return False
    loss, sizes = problem.loss_function, problem.design.fitted_with_sizes(primal.point)[1]
    band = _EXACT_FIT_ULPS * EPSILON * (sizes + (np.abs(problem.y) if loss.of_residual else 1.0))
    below, above = (
        loss.dual(primal.targets, primal.fitted + side * problem.counted(band)) for side in (-1, 1)
    )
    return not problem.counted(((below < 0) | (above > 0)).astype(float)).any()
