"""The weighted least-squares problem with U eliminated: a smooth function of θ + P alone.

All work on the tasks is behind `load`, `evaluate`, `curvature` and `user_weights`.
"""

import numpy as np

from c2s_cvx._support.compiled import Fields
from c2s_cvx._support.threads import pieces, spread
from c2s_cvx._support.validation import Array
from c2s_cvx.convex.solvers.grams import ENTRY_WORK, GroupedRows
from c2s_cvx.convex.solvers.three_level import rotation_kernels, task_kernels
from c2s_cvx.convex.solvers.three_level.shape import ThreeLevels

_USUAL_WORKING_SET = 200  # features, for sharing out the work of a Hessian before they are known


class Reduced:
    """Compressed rows and the state of the last evaluation. `load` fills it; one solve uses it at a time."""

    def __init__(self, levels: ThreeLevels) -> None:
        attribute = levels.task_attribute
        width = len(levels.scales)
        self.grouped = GroupedRows(levels.problem.rows.dense(), levels.sorted_tasks(), levels.scales)
        self.n_attributes = levels.n_attributes
        self.task_starts = attribute.searchsorted(np.arange(self.n_attributes + 1))
        slots = self.grouped.slots
        self.n_slots = int(slots[-1])
        self.entries = self.n_slots * width
        self.tasks = task_kernels.Tasks(
            slots=slots,
            attribute=attribute,
            rows=np.empty((self.n_slots, width)),
            targets=np.zeros(self.n_slots),
            residual=np.zeros(self.n_slots),
            diagonal=np.zeros(self.n_slots),
            subdiagonal=np.zeros(self.n_slots),
            multipliers=np.zeros(self.n_slots),
            inverse_pivots=np.zeros(self.n_slots),
            direction=np.zeros(self.n_slots),
            eta=np.zeros(len(attribute)),
            removed_share=np.zeros(len(attribute)),
            is_rotated=np.zeros(len(attribute), bool),
        )
        self.tallest = int(self.grouped.heights.max())
        self.fields = tuple(self.tasks)
        self.scratch = self._scratch()
        self.is_large = self.grouped.is_large
        self.is_long = self.grouped.is_long
        self.pieces = self.attribute_pieces = self.grouped.pieces
        if self.is_large:
            heights = self.grouped.heights
            self.pieces = pieces(heights * width * (heights / 4 + ENTRY_WORK))
            firsts = self.task_starts.tolist()
            work = np.diff(slots[firsts]) * width * (min(width, _USUAL_WORKING_SET) / 2 + ENTRY_WORK)
            self.attribute_pieces = [(firsts[first], firsts[last]) for first, last in pieces(work)]

    def _scratch(self) -> Fields:
        """Room for one task at a time: a square, its reflectors, and some rows."""
        padded = self.tallest + rotation_kernels.PADDING
        rows = np.empty((padded, self.tasks.rows.shape[1] + rotation_kernels.PADDING))
        return np.empty((padded, padded)), np.empty((padded, padded)), rows

    def load(self, sqrt_weights: Array, targets: Array) -> None:
        """Take the loss ‖sqrt_weights ∘ (targets − Xw)‖²."""
        tasks = self.tasks
        tasks.is_rotated.fill(False)
        self.constant = self.grouped.compress(sqrt_weights, targets, tasks.rows, tasks.targets)
        self.constant = max(self.constant - sum(spread(self._factor, self.pieces, long=self.is_long)), 0.0)
        self.loss_at_zero = self.constant + float(tasks.targets @ tasks.targets)

    def _factor(self, first: int, last: int) -> float:
        tasks = self.tasks
        slots = tasks.slots[first:last][self.grouped.is_tall[first:last]]
        pivots = np.empty(tasks.rows.shape[1] + 2, np.int32)
        return rotation_kernels.factor_grams(slots, tasks.rows, tasks.targets, self._scratch(), pivots)

    def evaluate(self, shared: Array, strength: float, ridge: float) -> tuple[float, float, Array]:
        """The loss, U's penalty and minus the gradient (attributes, features), at the best U for [θ, P]."""
        arguments = shared, strength, ridge
        gradient = np.zeros((self.n_attributes, len(shared)))
        if not self.is_large:
            loss, penalty = task_kernels.evaluate(
                0, len(self.tasks.eta), self.fields, *arguments, gradient, self.scratch
            )
            return loss + self.constant, penalty, gradient

        def evaluate_piece(first: int, last: int) -> tuple[slice, Array, tuple[float, float]]:
            own = slice(self.tasks.attribute[first], self.tasks.attribute[last - 1] + 1)
            part = np.empty_like(gradient[own])
            return (
                own,
                part,
                task_kernels.evaluate(first, last, self.fields, *arguments, part, self._scratch()),
            )

        sums = np.array([self.constant, 0.0])
        for own, part, values in spread(evaluate_piece, self.pieces, long=self.is_long):
            sums += values
            gradient[own] += part
        return sums.item(0), sums.item(1), gradient

    def curvature(self, damping: float, hessian: Fields) -> None:
        """Fill in the Hessian at the last evaluation."""
        spread(self._curvature, self.attribute_pieces, damping, hessian, long=self.is_long)

    def _curvature(self, first: int, last: int, damping: float, hessian: Fields) -> None:
        work = np.empty((self.tallest + 1, len(hessian[-1])))
        task_kernels.curvature(first, last, self.fields, damping, hessian, work)

    def user_weights(self) -> Array:
        """U / s at the last evaluation, one row per task."""
        tasks = self.tasks
        weights = np.zeros((len(tasks.eta), tasks.rows.shape[1]))
        task_kernels.user_weights(tasks.slots, tasks.rows, tasks.residual, tasks.eta, weights)
        return weights
