"""The kernel that cuts each group's rows to at most as many as there are features."""

from typing import NamedTuple

import numpy as np

from c2s_cvx._support.compiled import PLAIN, UPPER, Fields, fortran, lean_kernel
from c2s_cvx._support.validation import Array, Indices

dgemv, dsyrk = (fortran("blas", name) for name in ("dgemv", "dsyrk"))

_BUFFER_ROWS = 512  # gathered at a time, so that they stay in the cache


class Source(NamedTuple):
    """The least-squares problem ‖sqrt_weights ∘ (targets − X diag(scales) w)‖², group by group.

    Group t has the rows order[starts[t]:starts[t + 1]].
    """

    X: Array
    scales: Array
    order: Indices
    starts: Indices
    sqrt_weights: Array
    targets: Array
    is_plain: bool  # sorted, unweighted and unscaled, so that X can be read in place


def row_buffer(tallest: int, features: int) -> Array:
    """Scratch space for `compress`."""
    return np.empty((min(tallest, _BUFFER_ROWS) if tallest > features else 0, features + 1))


@lean_kernel
def compress(
    first: int, last: int, source_fields: Fields, slots: Indices, rows: Array, targets: Array, buffer: Array
) -> float:
    """Write each group's weighted rows and targets from its slot on.

    A group with more rows than features gets the lower triangle of XᵀX, and Xᵀy, instead. Returns the sum of
    those groups' yᵀy.
    """
    source = Source(*source_fields)
    X, y, scales, is_plain = source.X, source.targets, source.scales, source.is_plain
    d, total = X.shape[1], 0.0
    for t in range(first, last):
        slot, start, size, filled = slots[t], source.starts[t], source.starts[t + 1] - source.starts[t], 0
        if is_plain and size > d:
            dsyrk(UPPER, PLAIN, d, size, 1.0, X[start], d, 0.0, rows[slot], d)
            dgemv(PLAIN, d, size, 1.0, X[start], d, y[start:], 1, 0.0, targets[slot:], 1)
        for k in range(size):
            i = source.order[start + k]
            weight = source.sqrt_weights[i]
            target = weight * y[i]
            if size > d:
                total += target * target
                if is_plain:
                    continue
            out, row = (rows[slot + k] if size <= d else buffer[filled]), X[i]
            for j in range(d):
                out[j] = weight * scales[j] * row[j]
            if size <= d:
                targets[slot + k] = target
                continue
            out[d], filled = target, filled + 1
            if filled == len(buffer) or k == size - 1:
                kept = 0.0 if k < filled else 1.0
                dsyrk(UPPER, PLAIN, d, filled, 1.0, buffer, d + 1, kept, rows[slot], d)
                dgemv(PLAIN, d, filled, 1.0, buffer, d + 1, buffer[0, d:], d + 1, kept, targets[slot:], 1)
                filled = 0
    return total
