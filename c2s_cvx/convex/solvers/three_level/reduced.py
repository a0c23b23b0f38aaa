"""The weighted least-squares problem with U eliminated: a smooth function of θ + P alone.

All work on the tasks is behind `load`, `evaluate`, `curvature` and `user_weights`.
"""

import numpy as np

from c2s_cvx._support.compiled import Fields
from c2s_cvx._support.threads import pieces, spread
from c2s_cvx._support.validation import Array
from c2s_cvx.convex.solvers.grams import ENTRY_WORK, GroupedRows
from c2s_cvx.convex.solvers.three_level import task_kernels
from c2s_cvx.convex.solvers.three_level.shape import ThreeLevels

_USUAL_WORKING_SET = 200  # features, for sharing out the work of a Hessian before they are known


class Reduced:
    """Compressed rows and the state of the last evaluation. `load` fills it; one solve uses it at a time."""

    def __init__(self, levels: ThreeLevels) -> None:
        self.width = width = len(levels.scales)
        self.grouped = grouped = GroupedRows(
            levels.problem.rows.dense(), levels.sorted_tasks(), levels.scales
        )
        heights = grouped.heights
        self.n_attributes = levels.n_attributes
        self.n_slots = int(grouped.slots[-1])
        self.entries = self.n_slots * width
        firsts = levels.task_attribute.searchsorted(np.arange(self.n_attributes + 1))
        self.attribute_slots = grouped.slots[firsts]
        self.records = np.zeros(len(heights), task_kernels.TASK)
        self.records["slot"] = grouped.slots[:-1]
        self.records["size"] = heights
        self.records["attribute"] = levels.task_attribute
        self.rows = np.empty((self.n_slots, width))
        self.targets = np.empty(self.n_slots)
        self.correlations = np.empty((len(heights), width))  # each task's Bᵀr
        bands = np.empty(self.n_slots, task_kernels.BAND)
        self.tasks = self.records, self.rows, bands, self.targets, self.correlations
        self.scratch_shape = 4, heights.item(heights.argmax()) + 1, width + 1
        self.is_long = grouped.is_long
        self.pieces = self.attribute_pieces = grouped.pieces
        if grouped.is_large:
            self.pieces = pieces(heights * width * (heights / 4 + ENTRY_WORK))
            work = np.diff(self.attribute_slots) * width * (min(width, _USUAL_WORKING_SET) / 2 + ENTRY_WORK)
            self.attribute_pieces = [(firsts[first], firsts[last]) for first, last in pieces(work)]

    def load(self, sqrt_weights: Array, targets: Array) -> None:
        """Take the loss ‖sqrt_weights ∘ (targets − Xw)‖²."""
        self.records["is_rotated"] = False
        total = self.grouped.compress(sqrt_weights, targets, self.rows, self.targets)
        self.constant = max(total - sum(spread(self._factor, self.pieces, long=self.is_long)), 0.0)
        self.loss_at_zero = self.constant + float(self.targets @ self.targets)

    def _factor(self, first: int, last: int) -> float:
        slots = self.grouped.slots[first:last][self.grouped.is_tall[first:last]]
        pivots = np.empty(self.width + 1, np.int32)
        return task_kernels.factor_grams(slots, self.rows, self.targets, np.empty(self.scratch_shape), pivots)

    def evaluate(self, shared: Array, strength: float, ridge: float) -> tuple[float, float, Array]:
        """The loss, U's penalty and minus the gradient (attributes, features), at the best U for [θ, P]."""
        loss = self.constant
        penalty = 0.0
        for own_loss, own_penalty in spread(
            self._evaluate, self.pieces, shared, strength, ridge, long=self.is_long
        ):
            loss += own_loss
            penalty += own_penalty
        slopes = np.zeros((self.n_attributes, self.width))
        task_kernels.add_by_attribute(self.records, self.correlations, slopes)
        return loss, penalty, slopes

    def _evaluate(self, first: int, last: int, *point: Array | float) -> tuple[float, float]:
        return task_kernels.evaluate(first, last, self.tasks, *point, np.empty(self.scratch_shape))

    def curvature(self, damping: float, hessian: Fields) -> None:
        """Fill in the Hessian at the last evaluation."""
        spread(self._curvature, self.attribute_pieces, damping, hessian, long=self.is_long)

    def _curvature(self, first: int, last: int, damping: float, hessian: Fields) -> None:
        work = np.empty((self.scratch_shape[1], len(hessian[-1])))
        task_kernels.curvature(first, last, self.tasks[:3], damping, hessian, work)

    def user_weights(self) -> Array:
        """U / s at the last evaluation, one row per task: ηBᵀr."""
        return self.records["eta"][:, None] * self.correlations + 0.0  # + 0.0 turns -0 into 0
