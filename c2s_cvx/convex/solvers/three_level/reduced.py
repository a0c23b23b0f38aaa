"""The weighted least-squares problem with U eliminated: a smooth function of θ + P alone.

All work on the tasks is behind `load`, `evaluate`, `curvature` and `user_weights`.
"""

from functools import partial

import numpy as np
from numba import types

from c2s_cvx._support.compiled import lean_kernel
from c2s_cvx._support.sums import absolute_dot, is_ascending
from c2s_cvx._support.threads import LONG_WORK, PIECE_WORK, pieces, spread
from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.solvers import compression
from c2s_cvx.convex.solvers.three_level import rotation_kernels, state, task_kernels
from c2s_cvx.convex.solvers.three_level.shape import ThreeLevels
from c2s_cvx.convex.solvers.three_level.singular import load_by_svd

_SHORT_CUT_FEATURES = range(16, 80)  # where rotating every tall task at once beats waiting to see
# Reading X in place pays unless the problem is tiny, or a task is too tall to stay in the cache.
_IN_PLACE_ROWS, _IN_PLACE_TALLEST = 1000, 2000
_ENTRY_WORK = 50  # operations that fetching an entry is worth
_USUAL_WORKING_SET = 200
_GIVEN, _ROOM = types.Array(types.intp, 1, "C", readonly=True), types.intp[::1]


@partial(lean_kernel, signature_or_function=[(_GIVEN, _GIVEN, types.intp, _ROOM, _ROOM, _ROOM, _ROOM)])
def _lay_out(
    index: Indices,
    attribute: Indices,
    d: int,
    order: Indices,
    starts: Indices,
    slots: Indices,
    task_starts: Indices,
) -> int:
    """Sort the rows by task, and find each task's first row and slot and each attribute's first task.

    The last three arrays come as zeros. Returns the most rows that a task has.
    """
    for i in range(len(index)):
        starts[index[i] + 1] += 1
    tallest = placed = 0
    for t in range(len(attribute)):
        size = starts[t + 1]
        starts[t + 1], slots[t + 1] = placed, slots[t] + (size if size < d else d)
        placed, tallest = placed + size, size if size > tallest else tallest
        task_starts[attribute[t] + 1] += 1
    for a in range(1, len(task_starts)):
        task_starts[a] += task_starts[a - 1]
    for i in range(len(index)):  # this moves starts[t + 1] from task t's first row to the next task's
        order[starts[index[i] + 1]] = i
        starts[index[i] + 1] += 1
    return tallest


class Reduced:
    """Compressed rows and the state of the last evaluation. `load` fills it; one solve uses it at a time."""

    def __init__(self, levels: ThreeLevels, by_svd: bool) -> None:
        term, attribute = levels.task_term, levels.task_attribute
        self.X, self.scales, self.is_scaled = (
            levels.problem.rows.dense(),
            levels.scales,
            term.scales is not None,
        )
        (n_rows, d), count, self.n_attributes = self.X.shape, len(attribute), levels.n_attributes
        index = (
            term.grouping.index
            if levels.task_order is None
            else levels.task_order.argsort()[term.grouping.index]
        )
        self.index, self.by_svd = index, by_svd
        self.order, self.task_starts = np.empty(n_rows, np.intp), np.zeros(self.n_attributes + 1, np.intp)
        self.starts, slots = np.zeros(count + 1, np.intp), np.zeros(count + 1, np.intp)
        self.tallest = _lay_out(index, attribute, d, self.order, self.starts, slots, self.task_starts)
        self.in_order, self.tasks = is_ascending(index), state.tasks(slots, attribute, d)
        self.n_slots = len(self.tasks.rows)
        self.scratch, self.entries = self._scratch(), self.n_slots * d
        self.is_long = n_rows * d * min(self.tallest, d) > LONG_WORK
        self.load_pieces = self.pieces = self.attribute_pieces = [(0, count)]
        if n_rows * d * (d + 2 * _ENTRY_WORK) > 4 * PIECE_WORK:
            kept, firsts = np.diff(slots), self.task_starts.tolist()
            self.load_pieces = pieces(np.diff(self.starts) * d * (kept / 2 + _ENTRY_WORK))
            self.pieces = pieces(kept * d * (kept / 4 + _ENTRY_WORK))
            work = np.diff(slots[firsts]) * d * (min(d, _USUAL_WORKING_SET) / 2 + _ENTRY_WORK)
            self.attribute_pieces = [(firsts[first], firsts[last]) for first, last in pieces(work)]

    def _scratch(self) -> state.Scratch:
        return state.scratch(min(self.tallest, self.X.shape[1]), self.X.shape[1])

    def load(self, sqrt_weights: Array, targets: Array) -> None:
        """Take the loss ‖sqrt_weights ∘ (targets − Xw)‖²."""
        self.tasks.is_rotated.fill(False)
        large = len(targets) > _IN_PLACE_ROWS and self.tallest < _IN_PLACE_TALLEST
        plain = large and not self.is_scaled and self.in_order and bool((sqrt_weights == 1).all())
        source = compression.Source(
            self.X, self.scales, self.order, self.starts, sqrt_weights, targets, plain
        )
        if self.by_svd:
            self.constant = load_by_svd(source, self.index, self.tasks)
        else:
            self.constant = sum(spread(self._compress, self.load_pieces, source, long=self.is_long))
        self.loss_at_zero = self.constant + absolute_dot(self.tasks.targets, self.tasks.targets)

    def _compress(self, first: int, last: int, source: compression.Source) -> float:
        """Load these tasks. Returns the part of their loss that no weights can remove."""
        tasks, d = self.tasks, self.X.shape[1]
        buffer = compression.row_buffer(self.tallest, d)
        total = compression.compress(
            first, last, tuple(source), tasks.slots, tasks.rows, tasks.targets, buffer
        )
        if self.tallest <= d:
            return 0.0
        scratch = self.scratch if len(self.load_pieces) == 1 else self._scratch()
        if d in _SHORT_CUT_FEATURES:
            rotation_kernels.rotate_grams(first, last, self.starts, tuple(tasks), tuple(scratch))
        explained = rotation_kernels.factor_grams(
            first, last, self.starts, tuple(tasks), tuple(scratch), np.empty(d + 2, np.int32)
        )
        return max(total - explained, 0.0)

    def evaluate(self, shared: Array, strength: float, ridge: float) -> tuple[float, float, Array]:
        """The loss, U's penalty and minus the gradient (attributes, features), at the best U for [θ, P]."""
        if len(self.pieces) == 1 and not self.is_long:
            total = np.empty((self.n_attributes, len(shared)))
            loss, penalty = task_kernels.evaluate(
                *self.pieces[0], self.tasks, shared, strength, ridge, total, self.scratch
            )
            return loss + self.constant, penalty, total
        loss, penalty, total = self.constant, 0.0, np.zeros((self.n_attributes, len(shared)))
        for attributes, part, values in spread(
            self._evaluate, self.pieces, shared, strength, ridge, long=self.is_long
        ):
            loss, penalty = loss + values[0], penalty + values[1]
            total[attributes] += part
        return loss, penalty, total

    def _evaluate(
        self, first: int, last: int, shared: Array, strength: float, ridge: float
    ) -> tuple[slice, Array, tuple[float, float]]:
        lowest, highest = self.tasks.attribute[[first, last - 1]]
        part = np.empty((highest + 1 - lowest, len(shared)))
        values = task_kernels.evaluate(
            first, last, self.tasks, shared, strength, ridge, part, self._scratch()
        )
        return slice(lowest, highest + 1), part, values

    def curvature(self, damping: float, hessian: task_kernels.Hessian) -> None:
        """Fill in the Hessian at the last evaluation."""
        spread(self._curvature, self.attribute_pieces, damping, hessian, long=self.is_long)

    def _curvature(self, first: int, last: int, damping: float, hessian: task_kernels.Hessian) -> None:
        work = np.empty((len(self.scratch.work), len(hessian.features)))
        task_kernels.curvature(first, last, self.tasks, damping, hessian, work)

    def user_weights(self) -> Array:
        """U / s at the last evaluation, one row per task."""
        tasks, out = self.tasks, np.zeros((len(self.tasks.eta), self.X.shape[1]))
        task_kernels.user_weights(tasks.slots, tasks.rows, tasks.residual, tasks.eta, out)
        return out
