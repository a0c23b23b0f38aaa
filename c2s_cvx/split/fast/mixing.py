"""Mixing topics: W → W M and H → M⁻¹ H keep Θ, so only the penalty steers along these directions.

Sweeps feel the loss's whole curvature there and crawl. This search ignores the loss and goes straight.
"""

import numpy as np

from c2s_cvx._support.compiled import lean_kernel, lean_subroutine
from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.split.penalty import SplitPenalty

_HALVINGS = 7
_PASSES = 3


def best_mixing(penalty: SplitPenalty, W: Array, H: Array) -> Array | None:
    """Mᵀ for a mixing that lowers the balanced penalty, or None if no shear or rotation of a pair does."""
    columns, inner, mixing, saved = W.T.copy(), H @ H.T, np.eye(len(H)), 0.0
    constants = penalty.ends, penalty.p, penalty.r
    for _ in range(_PASSES):
        gain = sum(_mix_with_earlier(columns, inner, mixing, k, *constants) for k in range(1, len(H)))
        saved += gain
        if gain <= 0.2 * saved:
            break
    return mixing if saved > 0 else None


# Up to a constant, a topic's balanced penalty is the product of the next two factors.


@lean_subroutine
def _column_factor(
    columns: Array, k: int, other: int, takes: float, ends: Indices, p: int, r: float
) -> float:
    """Of topic k's column, after it takes a multiple of the other's."""
    cost, start = 0.0, np.uintp(0)
    for view in range(len(ends)):
        mass, end = 0.0, np.uintp(ends[view])
        for i in range(start, end):
            value = columns[k, i] + takes * columns[other, i]
            mass += abs(value) if p == 1 else value * value
        cost, start = cost + (np.sqrt(mass) if 2 * r == p else mass ** (r / p)), end
    return cost ** (2 / (r + 2))


@lean_subroutine
def _row_factor(inner: Array, k: int, other: int, gives: float, takes: float, r: float) -> float:
    """Of topic k's row, after its column takes a multiple of the other's and gives it one."""
    ridge = inner[k, k] - 2 * gives * inner[k, other] + gives * gives * inner[other, other]
    return (max(ridge, 0.0) / (1 - gives * takes) ** 2) ** (r / (r + 2))


@lean_subroutine
def _exchange(rows: Array, k: int, other: int, gives: float, takes: float) -> None:
    for i in range(rows.shape[1]):
        rows[k, i], rows[other, i] = rows[k, i] + takes * rows[other, i], rows[other, i] + gives * rows[k, i]


@lean_kernel
def _mix_with_earlier(
    columns: Array, inner: Array, mixing: Array, k: int, ends: Indices, p: int, r: float
) -> float:
    """Search both shears and the rotation of topic k with each earlier one. Returns the saving.

    `columns` is Wᵀ and `inner` is H Hᵀ. They change in place, and `mixing` does as `columns` does.
    """
    saved = 0.0
    for other in range(k):
        for kind in range(3 if inner[k, k] > 0.0 and inner[other, other] > 0.0 else 0):
            ratio = (inner[other, other] / inner[k, k]) ** 0.25
            gives, takes = (0.0 if kind == 1 else -1 / ratio), (0.0 if kind == 2 else ratio)
            before = lowest = column = row = other_column = other_row = np.inf
            best, centre, step = 0.0, 0.0, 1.0
            for trial in range(2 * _HALVINGS + 1):
                if trial % 2:
                    centre, step = best, 0.5 * step
                amount = 0.0 if trial == 0 else centre + step if trial % 2 else centre - step
                if trial == 0 or takes:  # a shear leaves one column and the other row as they are
                    column = _column_factor(columns, k, other, amount * takes, ends, p, r)
                    other_row = _row_factor(inner, other, k, amount * takes, amount * gives, r)
                if trial == 0 or gives:
                    other_column = _column_factor(columns, other, k, amount * gives, ends, p, r)
                    row = _row_factor(inner, k, other, amount * gives, amount * takes, r)
                value = column * row + other_column * other_row
                if trial == 0:
                    before = value
                if value < lowest:
                    best, lowest = amount, value
            if best != 0.0:
                gives, takes, saved = best * gives, best * takes, saved + before - lowest
                _exchange(columns, k, other, gives, takes)
                _exchange(mixing, k, other, gives, takes)
                for _ in range(2):  # the inverse, on the rows of H Hᵀ and then on its columns
                    _exchange(inner, k, other, -takes, -gives)
                    for i in range(len(inner)):
                        inner[k, i] /= 1 - gives * takes
                        inner[other, i] /= 1 - gives * takes
                    for i in range(len(inner)):
                        inner[k, i], inner[i, k] = inner[i, k], inner[k, i]
                        if i != k:
                            inner[other, i], inner[i, other] = inner[i, other], inner[other, i]
    return saved
