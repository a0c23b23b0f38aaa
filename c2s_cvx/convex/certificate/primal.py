"""The objective at a point, with a bound on its rounding error."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from c2s_cvx._support.sums import absolute_dot, has_tiny
from c2s_cvx._support.validation import EPSILON, MAX_MAGNITUDE, Array
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import BoundTerm, Point

ROUNDING = 32 * EPSILON  # of a loss's formula and of its pairwise sum over the rows
# What underflow can take from an objective or a gap: 5e-324 for each of 10⁹ rows, times two factors of 1e50.
UNDERFLOW = 1e-200
SMALLEST = 1e-130  # entries count as at least this in a norm: the square of one's last digit is still normal
_MAY_VANISH = SMALLEST * MAX_MAGNITUDE  # no scale can bring a larger weight below that


class Primal(NamedTuple):
    """A point's fitted values, offset included, and its objective. The loss is of `fitted` against `targets`.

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
    loss = problem.loss_function
    targets = problem.targets
    if precise:
        fitted, low, radius = problem.design.precise_fitted(point, problem.offset)
        if loss.of_residual:  # a double can hold the residual where it cannot hold the fitted value
            targets = targets - fitted - low
            fitted = np.zeros(problem.n_rows)
        radius = 2 * radius + EPSILON * (np.abs(low) + 8 * np.abs(fitted))
    else:
        fitted, radius = problem.design.fitted_with_sizes(point)
        if problem.offset is not None:
            fitted += problem.offset
            radius += np.abs(problem.offset)
        radius *= (problem.n_features + 2 * len(point) + 4) * EPSILON
    if not loss.of_residual:
        radius += EPSILON  # logarithms and exponentials are accurate to an ulp of 1, not of a small f
    fitted = problem.counted(fitted)
    radius = problem.counted(radius)
    slopes = loss.dual(targets, fitted)
    total = problem.total(loss.values(targets, fitted))
    error = absolute_dot(loss.steepest(targets, fitted, slopes, radius), problem.weighted(radius))
    penalty, penalty_error = penalties(problem.terms, point)
    error += ROUNDING * total + penalty_error + UNDERFLOW
    return Primal(point, targets, fitted, radius, slopes, total, penalty, error)


def penalties(terms: Mapping[str, BoundTerm], point: Point) -> tuple[float, float]:
    """The sum of these terms' penalties and ridges, and a bound on its error."""
    total = error = 0.0
    for name, term in terms.items():
        W = point[name]
        value = term.value(W)
        total += value
        error += relative_rounding(term) * value + EPSILON * total
        if has_tiny(W.ravel("K"), _MAY_VANISH):
            vanishing = (W != 0) & (np.abs(term.scaled(W)) < SMALLEST)
            error += term._replace(scales=None).value(SMALLEST * vanishing)
    return total, error
