"""The Hessian of the reduced loss, from the state that `task_kernels.evaluate` leaves."""

import math

import numpy as np

from c2s_cvx._support.compiled import LOWER, PLAIN, fortran, lean_kernel
from c2s_cvx._support.validation import Array, Indices

dcopy, dgemv, dsyrk = (fortran("blas", name) for name in ("dcopy", "dgemv", "dsyrk"))


@lean_kernel
def curvature(
    first: int,
    last: int,
    rows: Array,
    slots: Indices,
    task_starts: Indices,
    state: Array,
    users: Array,
    features: Indices,
    damping: float,
    gram: bool,
    out: Array,
    whitened: Array,
    weights: Array,
) -> None:
    """The Hessian H_a = SᵀS of attributes first…last − 1 on `features`, at the point last evaluated.

    With `gram`, `out` is [H_0, H_1, …]; otherwise it is Sᵀ, with the columns of B's rows. `damping` = 1
    ignores that u can grow along itself at constant cost, which majorises; 0 gives the true Hessian.
    `whitened` is scratch space for one task's rows of S, and one row more; `weights` has a number per row.
    """
    width, stride = len(features), out.shape[1]
    along = whitened[-1]
    for a in range(first, last):
        for t in range(task_starts[a], task_starts[a + 1]):
            slot, size = slots[t], slots[t + 1] - slots[t]
            source = rows[slot:]
            if width < rows.shape[1]:
                for k in range(size):
                    line, row = source[k], whitened[k]
                    for j in range(width):
                        row[j] = line[np.uintp(features[j])]
                source = whitened[0:]
            if users[t, 0] > 0:
                if width == rows.shape[1]:
                    dcopy(size * width, source, 1, whitened, 1)
                    source = whitened[0:]
                for k in range(1, size):
                    row, above, factor = whitened[k], whitened[k - 1], state[0, slot + k]
                    for j in range(width):
                        row[j] -= factor * above[j]
                for k in range(size):
                    weights[k] = state[1, slot + k] * state[2, slot + k]
                dgemv(PLAIN, width, size, 1.0, whitened, width, weights, 1, 0.0, along, 1)
                removed = 1.0 - math.sqrt(1.0 - users[t, 1] * (1.0 - damping))
                for k in range(size):
                    row, root, weight = (
                        whitened[k],
                        math.sqrt(state[1, slot + k]),
                        removed * state[2, slot + k],
                    )
                    for j in range(width):
                        row[j] = root * (row[j] - weight * along[j])
            if gram:
                dsyrk(
                    LOWER,
                    PLAIN,
                    width,
                    size,
                    2.0,
                    source,
                    width,
                    0.0 if t == task_starts[a] else 1.0,
                    out[0, a * width :],
                    stride,
                )
            else:
                for j in range(width):
                    for k in range(size):
                        out[j, slot + k] = math.sqrt(2.0) * source[k, j]
        if gram:
            for j in range(width):
                for k in range(j):
                    out[j, a * width + k] = out[k, a * width + j]
