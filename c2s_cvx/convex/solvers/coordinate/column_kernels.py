"""Coordinate descent on a sparse X: all weights of one feature at a time, in every term of a chain.

One pass over a column gives the gradient at each leaf, and the Hessian there is diagonal. What is left is a
small problem on the tree, whose steps cost nothing beside the pass.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from c2s_cvx._support.compiled import lean_kernel, lean_subroutine
from c2s_cvx._support.sums import dot
from c2s_cvx._support.validation import Array, Indices, Mask

_ENTRIES_PER_ROUND = 10  # per node: a round on the tree costs as much as passing over this many entries
_MAX_ROUNDS = 30
_SETTLED = 1e-2  # a round's squared movement, relative to the first one's
_FREE_STEP = 1e8  # in units of the inverse curvature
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

    parents: Indices
    firsts: Indices
    counts: Indices
    first_nodes: Indices
    groups: Indices  # (terms, leaves)
    is_joint: Mask  # whether the penalty is the 2-norm across groups, not the 1-norm
    nonnegative: Mask
    thresholds: Array  # this and the ridge: one per unknown
    ridge: Array


class Work(NamedTuple):
    """A number per node for the column in hand. The first two last while it is in hand, at the leaves."""

    leaf_gradient: Array
    leaf_moves: Array
    gradient: Array
    curvature: Array
    moves: Array
    steps: Array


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
    # A term on the leaves or on the root needs no look-ups, so its loops vectorise.
    if not terms.first_nodes[k]:
        for g in range(count):
            linear[g] = gradient[g]
            curvatures[g] = curvature[g]
    elif count == 1:
        slope = total = 0.0
        for leaf in range(len(curvature)):
            slope += gradient[leaf]
            total += curvature[leaf]
        linear[0] = slope
        curvatures[0] = total
    else:
        for g in range(count):
            linear[g] = curvatures[g] = 0.0
        for leaf in range(len(curvature)):
            linear[np.uintp(groups[leaf])] += gradient[leaf]
            curvatures[np.uintp(groups[leaf])] += curvature[leaf]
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
            change = changes[np.uintp(groups[leaf])]
            gradient[leaf] -= curvature[leaf] * change
            work.leaf_moves[leaf] += change
    return movement


@lean_subroutine
def _rebalance(terms: Terms, firsts: Indices, curvature: Array, weights: Array, work: Work) -> None:
    """Move all terms at once, each penalty replaced by the ridge that majorises it.

    This trades weight between the levels, which one term at a time does only slowly. Terms with a sign
    constraint stay as they are.
    """
    parents = terms.parents
    _, _, gradient, curvatures, moves, steps = work
    total = 0.0
    for node in range(len(parents)):
        is_leaf = node < len(curvature)
        curvatures[node] = curvature[node] if is_leaf else 0.0
        gradient[node] = work.leaf_gradient[node] if is_leaf else 0.0
        steps[node] = moves[node] = 0.0
        total += curvatures[node]
    if not total > 0:
        return
    for is_solved in (False, True):
        for k, first in enumerate(firsts):
            own = weights[first : first + terms.counts[k] * (not terms.nonnegative[k])]
            norm = math.sqrt(dot(own, own))
            for g in range(len(own)):
                threshold = terms.thresholds[first + g]
                size = norm if terms.is_joint[k] else abs(own[g])
                if threshold and not size:
                    continue
                stiffness = (threshold / size if threshold else 0.0) + 2.0 * terms.ridge[first + g]
                step = min(1.0 / stiffness, _FREE_STEP / total)
                node = terms.first_nodes[k] + g
                if is_solved:
                    own[g] += step * (gradient[node] - stiffness * own[g])
                else:
                    steps[node] += step
                    moves[node] -= step * stiffness * own[g]
        if is_solved:
            break
        # The tree's ridge regression, as in `tree_kernels`, on one feature.
        for node, parent in enumerate(parents):
            if parent >= 0:
                kept = 1.0 / (1.0 + curvatures[node] * steps[node])
                curvatures[parent] += kept * curvatures[node]
                gradient[parent] += kept * (gradient[node] - curvatures[node] * moves[node])
        for node in range(len(parents) - 1, -1, -1):
            moves[node] += moves[parents[node]] if parents[node] >= 0 else 0.0
            gradient[node] -= curvatures[node] * moves[node]
            gradient[node] /= 1.0 + curvatures[node] * steps[node]
            moves[node] += steps[node] * gradient[node]
    for leaf in range(len(curvature)):
        work.leaf_gradient[leaf] -= curvature[leaf] * moves[leaf]
        work.leaf_moves[leaf] += moves[leaf]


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
    rounds = 1
    if len(firsts) > 1:  # a weight without a threshold always needs rebalancing
        least = 1 if terms.thresholds[firsts[-1]] else 2
        rounds = min(least + len(rows) // (_ENTRIES_PER_ROUND * len(terms.parents)), _MAX_ROUNDS)
    first_movement = 0.0
    for done in range(rounds):
        if done:
            _rebalance(terms, firsts, curvature, weights, work)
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
            mean = 0.0
            for movement in movements:
                mean += movement / budget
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
