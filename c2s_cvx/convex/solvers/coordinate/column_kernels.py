"""Coordinate descent on a sparse X: all weights of one feature at a time, in every term of a chain.

One pass over a column gives the gradient at each leaf, and the Hessian there is diagonal. What is left is a
small problem, solved term by term in rounds that cost little beside the pass.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from c2s_cvx._support.compiled import lean_kernel, lean_subroutine
from c2s_cvx._support.sums import dot
from c2s_cvx._support.validation import Array, Indices, Mask

_ENTRIES_PER_ROUND = 10  # per leaf: a round through the terms costs as much as passing over this many entries
_MAX_ROUNDS = 30
_SETTLED = 1e-2  # a round's squared movement, relative to the first one's
_ROOT_STEPS = 50
_LAST_ROOT_STEP = 1e-7  # Newton's method squares it

# A call passes every array of the tuples, which costs more than a short column does.
_inlined = partial(lean_subroutine, forceinline=True)


class Columns(NamedTuple):
    """Some columns of the whitened X, with the leaf of each entry's row and each leaf's sum of squares."""

    starts: Indices
    rows: np.ndarray
    leaves: np.ndarray
    values: Array
    curvature: Array  # (columns, leaves)


class Terms(NamedTuple):
    """A chain's terms. Term k's weights on column j are the counts[k] unknowns from firsts[j, k] on."""

    firsts: Indices
    counts: Indices
    groups: np.ndarray  # (terms, leaves), unsigned
    is_joint: Mask  # whether the penalty is the 2-norm across groups, not the 1-norm
    nonnegative: Mask
    thresholds: Array  # this and the ridge: one per unknown
    ridge: Array


class Work(NamedTuple):
    """For the column in hand, two numbers for each leaf, and three for each group of one term."""

    leaf_gradient: Array
    leaf_moves: Array
    gradient: Array
    curvature: Array
    moves: Array


@lean_subroutine
def minimise_with_norm(linear: Array, curvature: Array, threshold: float, guess: float, out: Array) -> None:
    """Set `out` to the w that minimises Σ(½·curvature·w² − linear·w) + threshold·‖w‖. `guess` is at ‖w‖."""
    square = total_curvature = norm = 0.0
    for g in range(len(linear)):
        square += linear[g] * linear[g]
        total_curvature += curvature[g]
    if threshold and square > threshold * threshold and total_curvature > 0:
        # Newton's method on a concave function: after one step it is below the root, and climbs to it.
        least = (math.sqrt(square) - threshold) / total_curvature
        norm = max(least, guess)
        for _ in range(_ROOT_STEPS):
            total = slope = 0.0
            for g in range(len(linear)):
                inverse = 1.0 / (curvature[g] * norm + threshold)
                share = linear[g] * linear[g] * inverse * inverse
                total += share
                slope += share * curvature[g] * inverse
            step = total * (math.sqrt(total) - 1.0) / slope
            norm = max(least, norm + step)
            if not abs(step) > _LAST_ROOT_STEP * norm:
                break
    added = threshold / norm if threshold else 0.0
    for g in range(len(linear)):
        out[g] = linear[g] / (curvature[g] + added) if curvature[g] + added > 0 else 0.0


@_inlined
def minimise_with_size(linear: float, curvature: float, threshold: float) -> float:
    """The w that minimises ½·curvature·w² − linear·w + threshold·|w|."""
    excess = abs(linear) - threshold
    return math.copysign(excess, linear) / curvature if excess > 0 and curvature > 0 else 0.0


@_inlined
def _minimise_term(terms: Terms, k: int, first: int, curvature: Array, weights: Array, work: Work) -> float:
    """Minimise over one term's weights on the column. Returns the squared movement."""
    count = terms.counts[k]
    groups = terms.groups[k]
    own = weights[first : first + count]
    thresholds = terms.thresholds[first:]
    gradient = work.leaf_gradient
    linear = work.gradient[:count]
    curvatures = work.curvature
    changes = work.moves
    for g in range(count):
        linear[g] = curvatures[g] = 0.0
    for leaf in range(len(curvature)):
        linear[groups[leaf]] += gradient[leaf]
        curvatures[groups[leaf]] += curvature[leaf]
    least = 0.0 if terms.nonnegative[k] else -np.inf
    ridge = 2.0 * terms.ridge[first]
    for g in range(count):
        linear[g] = max(linear[g] + curvatures[g] * own[g], least)
        curvatures[g] += ridge
    if terms.is_joint[k]:
        square = dot(own, own)
        if not square and dot(linear, linear) <= thresholds[0] * thresholds[0]:
            return 0.0
        minimise_with_norm(linear, curvatures, thresholds[0], math.sqrt(square), changes)
    else:
        for g in range(count):
            changes[g] = minimise_with_size(linear[g], curvatures[g], thresholds[g])
    movement = 0.0
    for g in range(count):
        changes[g], own[g] = changes[g] - own[g], changes[g]
        movement += curvatures[g] * changes[g] * changes[g]
    if movement:
        for leaf in range(len(curvature)):
            change = changes[groups[leaf]]
            gradient[leaf] -= curvature[leaf] * change
            work.leaf_moves[leaf] += change
    return movement


@_inlined
def _minimise_column(
    columns: Columns, terms: Terms, j: int, weights: Array, residual: Array, work: Work
) -> float:
    """Minimise over column j's weights, with the whitened `residual` in step. Returns the squared move."""
    gradient = work.leaf_gradient
    moves = work.leaf_moves
    own = slice(columns.starts[j], columns.starts[j + 1])
    rows = columns.rows[own]
    leaves = columns.leaves[own]
    values = columns.values[own]
    curvature = columns.curvature[j]
    firsts = terms.firsts[j]
    for leaf in range(len(curvature)):
        gradient[leaf] = moves[leaf] = 0.0
    if len(curvature) == 1:  # a sum in a register is several times as fast
        total = 0.0
        for k in range(len(rows)):
            total += values[k] * residual[rows[k]]
        gradient[0] = total
    else:
        for k in range(len(rows)):
            gradient[leaves[k]] += values[k] * residual[rows[k]]
    rounds = min(len(rows) // (_ENTRIES_PER_ROUND * len(curvature)), _MAX_ROUNDS) if len(firsts) > 1 else 0
    first_movement = 0.0
    for done in range(1 + rounds):
        movement = 0.0
        for k in range(len(firsts)):
            movement += _minimise_term(terms, k, firsts[k], curvature, weights, work)
        first_movement = first_movement if done else movement
        if not movement > _SETTLED * first_movement:
            break
    if first_movement and len(curvature) == 1:
        move = moves[0]
        for k in range(len(rows)):
            residual[rows[k]] -= values[k] * move
    elif first_movement:
        for k in range(len(rows)):
            residual[rows[k]] -= values[k] * moves[leaves[k]]
    return first_movement


@lean_kernel
def sweep(
    columns: Columns,
    terms: Terms,
    queue: Indices,
    movements: Array,
    weights: Array,
    residual: Array,
    work: Work,
) -> None:
    """Minimise over the columns of `queue`. Then, for as long again, return to those that move the most.

    What is slow to settle is mostly a few columns that are nearly alike, such as rare words of one document.
    """
    mean = -1.0  # squared movement for each entry, in the first turn
    budget = len(columns.values) + len(movements)
    while len(queue) and budget > 0:
        for j in queue:
            movements[j] = _minimise_column(columns, terms, j, weights, residual, work)
        if mean < 0:
            mean = movements.sum() / budget
        count = 0
        for j in queue:
            entries = columns.starts[j + 1] - columns.starts[j] + 1
            if movements[j] > mean * entries:
                queue[count] = j
                count += 1
                budget -= entries
        queue = queue[:count]


@lean_kernel
def fill(
    values: Array,
    starts: Indices,
    features: Indices,
    leaf: Indices,
    sqrt_curvature: Array,
    slots: Indices,
    columns: Columns,
) -> None:
    """Whiten the rows of X into `columns`. `slots` has where each feature's column begins, or −1."""
    for i in range(len(leaf)):
        for k in range(np.uintp(starts[i]), np.uintp(starts[i + 1])):
            j = np.uintp(features[k])
            if slots[j] >= 0:
                slot = np.uintp(slots[j])
                slots[j] += 1
                columns.rows[slot] = i
                columns.leaves[slot] = leaf[i]
                columns.values[slot] = values[k] * sqrt_curvature[i]


@lean_kernel
def write_diagonal(columns: Columns, terms: Terms, diagonal: Array) -> None:
    """Add up the columns' curvature at each leaf, and write their entries of the Hessian's diagonal."""
    for j, curvature in enumerate(columns.curvature):
        for k in range(columns.starts[j], columns.starts[j + 1]):
            curvature[columns.leaves[k]] += columns.values[k] * columns.values[k]
        for k, first in enumerate(terms.firsts[j]):
            for g in range(terms.counts[k]):
                diagonal[first + g] = 0.0
            for leaf in range(len(curvature)):
                diagonal[first + terms.groups[k, leaf]] += curvature[leaf]
