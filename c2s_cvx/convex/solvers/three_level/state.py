"""The kernels' arrays, all in the units of X·diag(s), where U's penalty is the plain norm."""

from typing import NamedTuple

import numpy as np

from c2s_cvx._support.validation import Array, Indices, Mask

PADDING = 3  # the kernels work on four rows at a time


class Tasks(NamedTuple):
    """Task t owns the entries slots[t]:slots[t + 1] of the arrays from `rows` to `direction`.

    Its rows B and targets z have the loss of its raw rows, up to a constant. Once it first turns active they
    are rotated so that T = BBᵀ is tridiagonal. The last evaluation leaves the rest, with I + ηT = LDLᵀ.
    """

    slots: Indices
    attribute: Indices  # of each task, ascending
    rows: Array
    targets: Array
    residual: Array
    diagonal: Array  # of T
    subdiagonal: Array
    multipliers: Array  # the subdiagonal of L
    inverse_pivots: Array  # 1 / D
    direction: Array  # √D times the unit vector in which u's own growth removes curvature
    eta: Array
    removed_share: Array  # of the curvature in that direction
    is_rotated: Mask


def tasks(slots: Indices, attribute: Indices, features: int) -> Tasks:
    """Room for tasks with these slots, none of them rotated."""
    size, count = slots.item(-1), len(attribute)
    per_slot, per_task = map(np.zeros, (size,) * 7), map(np.zeros, (count,) * 2)
    return Tasks._make(
        (slots, attribute, np.empty((size, features)), *per_slot, *per_task, np.zeros(count, bool))
    )


class Scratch(NamedTuple):
    """Room for one task at a time."""

    square: Array
    reflectors: Array
    work: Array


def scratch(rows: int, features: int) -> Scratch:
    """Room for tasks of up to this many compressed rows."""
    padded = rows + PADDING
    return Scratch(
        np.empty((padded, padded)), np.empty((padded, padded)), np.empty((padded, features + PADDING))
    )


class Penalties(NamedTuple):
    """Feature l costs common·|θ_l| + common_ridge·θ_l² + attribute·‖P[l, :]‖ + attribute_ridge·‖P[l, :]‖²."""

    common: Array
    common_ridge: Array
    attribute: Array
    attribute_ridge: Array
