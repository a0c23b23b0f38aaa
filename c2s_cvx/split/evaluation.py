"""A point's loss and a dual vector's correlations from the raw rows, each with a bound on its rounding error.

A sum of n products is within n·eps of the sum of their sizes, which Cauchy–Schwarz bounds by the columns'
lengths. Where that is too coarse, double-double arithmetic squares the factor n·eps.
"""

from functools import cached_property

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array
from c2s_cvx.losses import Loss
from c2s_cvx.split.penalty import SplitPenalty
from c2s_cvx.split.rows import Rows

ROUNDING = 32 * EPSILON  # of a formula row by row, and of its pairwise sum
ACCURACY = 1e-11  # the most that an objective's relative error may be, where double-doubles can help it


class Evaluation:
    """The loss at (A, B, H), to within `error`.

    `others` is the rest of the objective, against which that error is measured. `targets` and `fitted` are
    y and f, or 0 and f − y where the loss depends on nothing else and the difference is known better.
    """

    def __init__(
        self,
        rows: Rows,
        loss: Loss,
        penalty: SplitPenalty,
        factors: tuple[Array, Array, Array],
        others: float,
    ) -> None:
        (A, B, H), self.rows, self.loss_function = factors, rows, loss
        self.n_views, W = len(penalty.sizes), penalty.combine(A, B)
        self.lengths = np.sqrt(rows.column_squares) / self.n_views  # (designs, features)
        sizes = np.vecdot(self.lengths @ np.abs(W), np.abs(H.T))  # bounds on each ‖|X_t| |W| |h_t|‖ / V
        share = 0.5 * EPSILON * (len(W) + len(H) + 8)
        self._set(rows.y, rows.apply_product(W / self.n_views, H), share * sizes)
        if self.error > ACCURACY * (self.loss + others):
            from c2s_cvx.split import compensated  # it loads numba

            Theta, fitted = compensated.weights_of(A, penalty.expand(B), H), np.empty(len(rows.y))
            subtracted = rows.y * loss.of_residual
            for X, theta, task in zip(rows.task_designs, Theta, rows.tasks, strict=True):
                compensated.fitted_less(X, theta, float(self.n_views), subtracted[task], fitted[task])
            radii = 2 * EPSILON * self.norms(fitted) + 8 * share**2 * (sizes + self.norms(subtracted))
            self._set(rows.y - subtracted, fitted, radii)

    def _set(self, targets: Array, fitted: Array, radii: Array) -> None:
        """`radii` bounds the length of each task's errors in `fitted`."""
        rows, loss = self.rows, self.loss_function
        self.targets, self.fitted, self.radii = targets, fitted, radii
        self.loss = float(rows.weighted(loss.values(targets, fitted)).sum())
        self.own_dual = loss.dual(targets, fitted)  # per unit of weight
        slopes = loss.steepest(targets, fitted, self.own_dual, radii.repeat(rows.counts))
        self.error = float(self.norms(rows.weighted(slopes)) @ radii) + ROUNDING * self.loss

    def norms(self, vector: Array) -> Array:
        """The length of each task's part of a vector over the rows."""
        return np.sqrt(self.rows.task_sums(np.square(vector)))

    def mismatch(self, dual: Array) -> float:
        """The loss's share of a duality gap, for an admissible ν per unit of weight, rounding included."""
        mismatch = float(
            self.rows.weighted(self.loss_function.mismatch(self.targets, self.fitted, dual)).sum()
        )
        return (
            (1 + ROUNDING) * mismatch + self.error + float(self.norms(self.rows.weighted(dual)) @ self.radii)
        )


class DualVector:
    """An admissible ν per unit of weight. Its correlations X_tᵀν_t / V come as values and error bounds."""

    def __init__(self, evaluation: Evaluation, values: Array) -> None:
        self.evaluation, self.values, self.weighted = evaluation, values, evaluation.rows.weighted(values)
        self.shares = 0.5 * EPSILON * (evaluation.rows.counts + 8)
        self.sizes = evaluation.lengths.T * evaluation.norms(self.weighted)

    def mismatch(self, shrink: float) -> float:
        """The loss's share of the gap at ν times `shrink`."""
        return self._whole_mismatch if shrink == 1 else self.evaluation.mismatch(shrink * self.values)

    @cached_property
    def _whole_mismatch(self) -> float:
        return self.evaluation.mismatch(self.values)

    @cached_property
    def correlations(self) -> tuple[Array, Array]:
        return self.evaluation.rows.adjoint(self.weighted) / self.evaluation.n_views, self.shares * self.sizes

    @cached_property
    def compensated_correlations(self) -> tuple[Array, Array]:
        from c2s_cvx.split import compensated  # it loads numba

        rows = self.evaluation.rows
        high, low = np.zeros((2, *self.sizes.T.shape))
        for index, (X, task) in enumerate(zip(rows.task_designs, rows.tasks, strict=True)):
            compensated.add_correlations(X, self.weighted[task].copy(), high[index], low[index])
        values = (high + low).T / self.evaluation.n_views
        return values, 2 * EPSILON * np.abs(values) + 2 * self.shares**2 * self.sizes
