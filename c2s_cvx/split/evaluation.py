"""A point's loss and a dual vector's correlations from the raw rows, each with a bound on its rounding error.

A sum of n products is within n·eps of the sum of their sizes, which Cauchy–Schwarz bounds by the columns'
lengths. Where that is too coarse, double-double arithmetic squares the factor n·eps.
"""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array, frozen
from c2s_cvx.split.penalty import Factors, ratio

if TYPE_CHECKING:
    from c2s_cvx.split.problem import SplitProblem

ROUNDING = 32 * EPSILON  # of a formula row by row, and of its pairwise sum
ACCURACY = 1e-11  # the most that an objective's relative error may be, where double-doubles can help it
# What underflow can hide of a length or a product, even once data of the largest allowed size multiply it.
UNDERFLOW = 1e-140


class Evaluation:
    """The loss at (A, B, H), to within `error`.

    `others` is the rest of the objective, against which that error is measured. `targets` and `fitted` are
    y and f, or 0 and f − y where the loss depends on nothing else and the difference is known better.
    """

    def __init__(self, problem: "SplitProblem", factors: Factors, others: float) -> None:
        A, B, H = factors
        self.problem = problem
        self.rows = rows = problem.rows
        self.lengths = np.sqrt(rows.column_squares) / problem.n_views + UNDERFLOW  # (designs, features)
        W = problem.penalty.combine(A, B)
        sizes = np.vecdot(self.lengths @ np.abs(W), np.abs(H.T))  # bounds on each ‖|X_t| |W| |h_t|‖ / V
        radii = 0.5 * EPSILON * (len(W) + len(H) + 8) * sizes + UNDERFLOW
        self._set(rows.y, rows.apply_product(W / problem.n_views, H), radii)
        if self.error > ACCURACY * (self.loss + others) and H.any():
            subtracted = rows.y * problem.loss_function.of_residual
            fitted, errors = _precise_fitted(problem, factors, subtracted)
            self._set(rows.y - subtracted, fitted, self.norms(errors))

    def _set(self, targets: Array, fitted: Array, radii: Array) -> None:
        """`radii` bounds the length of each task's errors in `fitted`."""
        loss = self.problem.loss_function
        self.targets = targets
        self.fitted = fitted
        self.radii = radii
        self.loss = float(self.rows.weighted(loss.values(targets, fitted)).sum())
        self.own_dual = loss.dual(targets, fitted)  # per unit of weight
        slopes = loss.steepest(targets, fitted, self.own_dual, radii.repeat(self.rows.counts))
        self.error = float(self.norms(self.rows.weighted(slopes)) @ radii) + ROUNDING * self.loss

    def norms(self, vector: Array) -> Array:
        """A bound on the length of each task's part of a vector over the rows."""
        return np.sqrt(self.rows.task_sums(np.square(vector))) + UNDERFLOW

    def mismatch(self, dual: Array) -> float:
        """The loss's share of a duality gap, for an admissible ν per unit of weight, rounding included."""
        total = self.rows.weighted(self.problem.loss_function.mismatch(self.targets, self.fitted, dual)).sum()
        return float((1 + ROUNDING) * total + self.error + self.norms(self.rows.weighted(dual)) @ self.radii)


class DualVector:
    """The admissible ν nearest to a proposal, or else that of the point's own residual.

    `values` is per unit of weight. The correlations X_tᵀν_t / V come with bounds on their errors.
    """

    def __init__(self, evaluation: Evaluation, proposal: Array | None = None) -> None:
        self.evaluation = evaluation
        self.problem = problem = evaluation.problem
        rows = problem.rows
        self.values = evaluation.own_dual
        if proposal is not None:
            per_unit = ratio(proposal, rows.row_weights)
            self.values = problem.loss_function.admissible(rows.y, per_unit)
        self.weighted = rows.weighted(self.values)
        errors = 0.5 * EPSILON * (rows.counts + 8) * evaluation.norms(self.weighted) * evaluation.lengths.T
        self.correlations = problem.correlations(self.weighted), errors

    def mismatch(self, shrink: float) -> float:
        """The loss's share of the gap at ν times `shrink`."""
        return self._whole_mismatch if shrink == 1 else self.evaluation.mismatch(shrink * self.values)

    @cached_property
    def _whole_mismatch(self) -> float:
        return self.evaluation.mismatch(self.values)

    @cached_property
    def precise_correlations(self) -> tuple[Array, Array]:
        """`correlations` in double-doubles."""
        tasks = zip(self.problem.rows.split(self.weighted), self.problem.Xs, strict=True)
        sums = np.stack([_product(_exact(dual), X) for dual, X in tasks], axis=2)
        return _rounded(sums, self.problem.n_views)


# A precise vector has three rows: its high part, its low part, and a bound on its error.


def _exact(vector: Array) -> Array:
    return np.outer([1.0, 0.0, 0.0], vector)


def _product(vector: Array, matrix: Array) -> Array:
    """A precise vector times a matrix."""
    from c2s_cvx.convex.objective.compensated import add_correlations  # it loads numba

    sums = np.zeros((3, 1, matrix.shape[1]))
    add_correlations(frozen(matrix.ravel()), None, None, np.zeros(len(matrix), np.intp), vector, sums)
    return sums[:, 0]


def _rounded(sums: Array, divisor: int) -> tuple[Array, Array]:
    """Precise sums over a divisor as doubles, and bounds on their errors."""
    high, low, error = sums
    values = (high + low) / divisor
    return values, 2 * (error + EPSILON * np.abs(values))


def _precise_fitted(problem: "SplitProblem", factors: Factors, subtracted: Array) -> tuple[Array, Array]:
    """Every X_t (A ∘ B) h_t / V − `subtracted`, rounded only at the end, and bounds on the errors."""
    A, B, H = factors
    sums = []
    for X, h, y in zip(problem.Xs, H.T, problem.rows.split(subtracted), strict=True):
        views = zip(B, problem.penalty.views, strict=True)
        theta = [_product(_product(_exact(h), np.diag(scales)), A[view].T) for scales, view in views]
        coefficients = np.hstack([*theta, _exact(np.array([-problem.n_views]))])
        sums.append(_product(coefficients, np.vstack([X.T, y])))
    return _rounded(np.hstack(sums), problem.n_views)
