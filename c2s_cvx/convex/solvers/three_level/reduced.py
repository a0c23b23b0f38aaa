"""The weighted least-squares problem with U eliminated: a smooth function of θ + P alone.

Everything here is in the units of X·diag(s), where U's penalty is the plain norm.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np

from c2s_cvx._support.threads import spread
from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex import spans
from c2s_cvx.convex.hierarchical import HierarchicalProblem
from c2s_cvx.convex.solvers.three_level import compression_kernels, curvature_kernel, task_kernels

_SHORT_CUT_FEATURES = range(16, 80)  # where rotating every tall task at once beats waiting to see
_PIECE_WORK = 4e7  # operations: worth a thread's start-up, and over soon enough for Ctrl-C
_LONG_WORK = 2e9  # operations: from here on, one task's piece may keep Ctrl-C waiting


def _pieces(work: Array) -> list[tuple[int, int]]:
    """Consecutive ranges of about equal work. They depend on the problem alone, and so does the rounding."""
    total = np.cumsum(work)
    count = int(total[-1] / _PIECE_WORK)
    cuts = total.searchsorted(np.linspace(0, total[-1], count + count % 2, endpoint=False)[1:], side="right")
    return list(pairwise(np.unique([0, *cuts, len(work)]).tolist()))


class Reduced:
    """Compressed rows and the state of the last evaluation. `load` fills it; one solve uses it at a time."""

    def __init__(self, problem: HierarchicalProblem) -> None:
        self.problem = problem
        d, tasks = problem.n_features, problem.n_tasks
        self.scales = np.ones(d) if problem.feature_scales is None else problem.feature_scales.copy()
        self.order = problem.task_index.argsort(kind="stable")
        sizes = np.bincount(problem.task_index + 1)
        self.starts, self.slots = np.add.accumulate(sizes), np.add.accumulate(np.minimum(sizes, d))
        self.task_starts = problem.task_attribute.searchsorted(np.arange(problem.n_attributes + 1))
        count = self.slots.item(-1)
        self.rows, vectors = np.empty((count, d)), np.zeros((7, count))
        self.targets, self.residual, self.band, self.state = vectors[0], vectors[1], vectors[2:4], vectors[4:]
        self.users = np.zeros((tasks, 3))
        self.constant, self.tallest = 0.0, sizes.item(sizes.argmax())
        padded = min(self.tallest, d) + 3
        self.scratch = np.empty((2, padded, padded)), np.empty((padded, d + 3))
        fixed = self.rows, self.targets, self.slots, problem.task_attribute
        self.tasks = *fixed, self.band, self.state, self.users, self.residual
        self.load_pieces = self.pieces = [(0, tasks)]
        self.attribute_pieces = [(0, problem.n_attributes)]
        self.is_long = problem.n_rows * d * min(self.tallest, d) > _LONG_WORK
        if problem.n_rows * d * (d + 100) > 4 * _PIECE_WORK:
            kept = np.diff(self.slots)
            self.load_pieces = _pieces(sizes[1:] * d * (kept / 2 + 50))
            self.pieces = _pieces(kept * d * (kept / 4 + 50))
            self.attribute_pieces = _pieces(
                np.add.reduceat(kept, problem.first_tasks) * d * (min(d, 200) / 2 + 50)
            )

    @cached_property
    def in_order(self) -> bool:
        """Whether the problem's rows are sorted by task."""
        return not np.count_nonzero(self.order[1:] < self.order[:-1])

    def load(self, roots: Array, targets: Array, careful: bool) -> None:
        """Take the loss ‖roots ∘ (targets − Xw)‖². `careful` is slower, and forms no Gram matrix."""
        self.users[:, 2] = careful
        if careful:
            self._load_by_svd(roots, targets)
        else:
            # Reading X in place pays unless the problem is tiny, or a task is too tall to stay in the cache.
            large = self.problem.n_rows > 1000 and self.tallest < 2000
            plain = (
                large and self.problem.feature_scales is None and self.in_order and bool((roots == 1).all())
            )
            self.constant = sum(
                spread(self._compress, self.load_pieces, roots, targets, plain, long=self.is_long)
            )

    def _compress(self, first: int, last: int, roots: Array, targets: Array, plain: bool) -> float:
        """Load these tasks. Returns the part of their loss that no weights can remove."""
        X, d = self.problem.X, self.problem.n_features
        tasks, tall = (self.starts, self.slots, self.rows, self.targets), self.tallest > d
        buffer = np.empty((min(self.tallest, 512) * tall, d + 1))
        total = compression_kernels.compress(
            first, last, X, targets, roots, self.scales, plain, self.order, *tasks, buffer
        )
        if not tall:
            return 0.0
        squares, work = self.scratch if len(self.load_pieces) == 1 else map(np.empty_like, self.scratch)
        if d in _SHORT_CUT_FEATURES:
            task_kernels.rotate_grams(first, last, *tasks, self.users, self.band, squares, work)
        pivots = np.empty(d + 2, np.int32)
        return max(
            total
            - compression_kernels.factor_grams(first, last, *tasks, self.users, squares[0], work, pivots),
            0.0,
        )

    def _load_by_svd(self, roots: Array, targets: Array) -> None:
        self.constant = 0.0
        self.band[1] = 0.0
        for tasks, rows, designs in spans.batches(self.problem, 2, roots):
            designs *= self.scales
            basis, _ = spans.bases(designs)
            given = (roots * targets)[rows][..., None]
            inside = basis.mT @ given
            self.constant += float(np.square(given - basis @ inside).sum())
            # With its largest columns first, a matrix keeps its small singular values accurate.
            by_size = np.argsort(-np.abs(designs).max(axis=(0, 1)))
            left, values, right = np.linalg.svd((basis.mT @ designs)[..., by_size], full_matrices=False)
            kept = np.arange(values.shape[1]) < basis.any(axis=1).sum(axis=1, keepdims=True)
            slots = self.slots[tasks, None] + np.arange(values.shape[1])
            self.rows[slots] = ((kept * values)[..., None] * right)[..., np.argsort(by_size)]
            self.targets[slots] = kept * (left.mT @ inside)[..., 0]
            self.band[0, slots] = kept * values**2

    def evaluate(self, blocks: Array, strength: float, ridge: float) -> tuple[float, float, Array]:
        """The loss, U's penalty and minus the gradient (attributes, features), at the best U for [θ, P]."""
        if len(self.pieces) == 1 and not self.is_long:
            pull = np.empty((self.problem.n_attributes, len(blocks)))
            loss, penalty = task_kernels.evaluate(
                *self.pieces[0], *self.tasks, blocks, strength, ridge, pull, *self.scratch
            )
            return loss + self.constant, penalty, pull
        loss, penalty, pull = self.constant, 0.0, np.zeros((self.problem.n_attributes, len(blocks)))
        for attributes, part, values in spread(
            self._evaluate, self.pieces, blocks, strength, ridge, long=self.is_long
        ):
            loss, penalty = loss + values[0], penalty + values[1]
            pull[attributes] += part
        return loss, penalty, pull

    def _evaluate(
        self, first: int, last: int, blocks: Array, strength: float, ridge: float
    ) -> tuple[slice, Array, tuple[float, float]]:
        lowest, highest = self.problem.task_attribute[[first, last - 1]]
        pull, scratch = np.empty((highest + 1 - lowest, len(blocks))), map(np.empty_like, self.scratch)
        values = task_kernels.evaluate(first, last, *self.tasks, blocks, strength, ridge, pull, *scratch)
        return slice(lowest, highest + 1), pull, values

    def curvature(self, features: Indices, damping: float, gram: bool, out: Array) -> None:
        """Write the Hessian on `features`, at the last evaluation, to `out`."""

        def fill(first: int, last: int) -> None:
            tasks = self.rows, self.slots, self.task_starts, self.state, self.users
            whitened = np.empty((len(self.scratch[1]), len(features)))
            curvature_kernel.curvature(
                first, last, *tasks, features, damping, gram, out, whitened, np.empty(len(whitened))
            )

        spread(fill, self.attribute_pieces, long=self.is_long)

    def user_weights(self) -> Array:
        """U / s at the last evaluation, one row per task."""
        out = np.zeros((self.problem.n_tasks, self.problem.n_features))
        task_kernels.user_weights(0, len(out), self.rows, self.slots, self.users, self.residual, out)
        return out
