"""A Gram matrix for each group of rows, or the rows themselves where they are fewer than the features."""

import numpy as np

from c2s_cvx._support.compiled import PLAIN, UPPER, Fields, fortran, lean_kernel
from c2s_cvx._support.sums import dot, ones
from c2s_cvx._support.threads import LONG_WORK, PIECE_WORK, pieces, spread
from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.objective.grouping import Grouping

dgemv = fortran("blas", "dgemv")
dsyrk = fortran("blas", "dsyrk")

_BUFFER_ROWS = 512  # gathered at a time, so that they stay in the cache
ENTRY_WORK = 50  # operations that fetching an entry is worth


def offsets(sizes: Indices) -> Indices:
    """Where each of some consecutive ranges begins, and where the last one ends."""
    starts = np.zeros(len(sizes) + 1, np.intp)
    np.add.accumulate(sizes, out=starts[1:])
    return starts


class GroupedRows:
    """The rows of a dense X·diag(scales), group by group. Group g owns slots[g]:slots[g + 1] of the results.

    `is_tall` marks the groups that get a Gram matrix: those with more rows than features, or all of them.
    """

    def __init__(self, X: Array, grouping: Grouping, scales: Array | None = None, all_tall: bool = False):
        self.width = width = X.shape[1]
        self.sizes = grouping.sizes
        self.is_tall = self.sizes > (-1 if all_tall else width)
        self.heights = np.where(self.is_tall, width, self.sizes)
        self.slots = offsets(self.heights)
        scales = ones(width) if scales is None else scales
        self.source = X, scales, grouping.order, offsets(self.sizes), self.slots, self.is_tall
        self.is_long = X.size * min(len(X) / grouping.count, width) > LONG_WORK
        self.is_large = X.size * (width + ENTRY_WORK) > 2 * PIECE_WORK
        self.pieces = [(0, grouping.count)]
        if self.is_large:
            self.pieces = pieces(self.sizes * width * (self.heights / 2 + ENTRY_WORK))

    def compress(self, sqrt_weights: Array, targets: Array, rows: Array, moments: Array) -> float:
        """Write each short group's weighted rows B and targets z, and each tall one's BᵀB and Bᵀz.

        Only the lower triangle of BᵀB is written. Returns the sum of the tall groups' zᵀz.
        """
        order = self.source[2]
        sqrt_weights = sqrt_weights[order]
        targets = sqrt_weights * targets[order]

        def compress_piece(first: int, last: int) -> float:
            buffer = np.empty((_BUFFER_ROWS, self.width)), np.empty(_BUFFER_ROWS)
            return _compress(first, last, self.source, sqrt_weights, targets, (rows, moments), buffer)

        return sum(spread(compress_piece, self.pieces, long=self.is_long))


def group_grams(X: Array, grouping: Grouping, sqrt_weights: Array, targets: Array) -> tuple[Array, Array]:
    """Every group's BᵀB and Bᵀz, for its weighted rows B and targets z."""
    width = X.shape[1]
    grams = np.zeros((grouping.count, width, width))
    moments = np.zeros((grouping.count, width))
    grouped = GroupedRows(X, grouping, all_tall=True)
    grouped.compress(sqrt_weights, targets, grams.reshape(-1, width), moments.ravel())
    grams += np.tril(grams, -1).mT
    return grams, moments


@lean_kernel
def _compress(
    first: int, last: int, source: Fields, sqrt_weights: Array, y: Array, results: Fields, buffer: Fields
) -> float:
    X, scales, order, starts, slots, is_tall = source
    width = X.shape[1]
    total = 0.0
    for group in range(first, last):
        own_rows = results[0][slots[group] :]
        own_moments = results[1][slots[group] :]
        rows, targets = buffer if is_tall[group] else (own_rows, own_moments)
        kept = 0.0
        for start in range(starts[group], starts[group + 1], len(rows)):
            members = order[start : starts[group + 1]][: len(rows)]
            size = len(members)
            for k in range(size):  # a tight loop has many rows on their way to the cache at once
                targets[k] = X[members[k], 0] + X[members[k], width - 1]
            for k in range(size):
                i = members[k]
                weight = sqrt_weights[start + k]
                targets[k] = y[start + k]
                for j in range(width):
                    rows[k, j] = weight * scales[j] * X[i, j]
            if is_tall[group]:
                dsyrk(UPPER, PLAIN, width, size, 1.0, rows, width, kept, own_rows, width)
                dgemv(PLAIN, width, size, 1.0, rows, width, targets, 1, kept, own_moments, 1)
                total += dot(targets[:size], targets)
                kept = 1.0
    return total
