"""Coordinate descent on a sparse X: all weights of one feature at a time, in every term of a chain.

One pass over a column gives the gradient at each leaf, and the Hessian there is diagonal. What is left is a
small problem on the tree, whose steps cost nothing beside the pass.
"""

import math
from typing import NamedTuple

import numpy as np

from c2s_cvx._support.compiled import lean_kernel, lean_subroutine
from c2s_cvx._support.validation import Array, Indices, Mask
from c2s_cvx.convex.solvers.general.weighted_prox import minimise_with_norm

_ENTRIES_PER_ROUND = 10  # per node: a round on the tree costs as much as passing over this many entries
_MAX_ROUNDS = 30
_SETTLED = 1e-2  # a round's squared movement, relative to the first one's
_FREE_STEP = 1e8  # in units of the inverse curvature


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
    """A number per node for the column in hand."""

    gradient: Array
    moved: Array
    first: Array
    second: Array
    third: Array
    fourth: Array


@lean_subroutine
def _minimise_term(terms: Terms, k: int, first: int, curvature: Array, weights: Array, work: Work) -> float:
    """Minimise over one term's weights on the column. Returns the squared movement."""
    count, groups, gradient, leaves = terms.counts[k], terms.groups[k], work.gradient, len(curvature)
    centres, curvatures, changes = work.first[:count], work.second[:count], work.third
    own, ridge, thresholds = weights[first:], 2.0 * terms.ridge[first], terms.thresholds[first:]
    # A term on the leaves or on the root needs no look-ups, so its loops vectorise.
    if not terms.first_nodes[k]:
        for g in range(count):
            centres[g], curvatures[g] = gradient[g], curvature[g]
    elif count == 1:
        slope = total = 0.0
        for leaf in range(leaves):
            slope, total = slope + gradient[leaf], total + curvature[leaf]
        centres[0], curvatures[0] = slope, total
    else:
        for g in range(count):
            centres[g] = curvatures[g] = 0.0
        for leaf in range(leaves):
            centres[np.uintp(groups[leaf])] += gradient[leaf]
            curvatures[np.uintp(groups[leaf])] += curvature[leaf]
    least, size, square = 0.0 if terms.nonnegative[k] else -np.inf, 0.0, 0.0
    for g in range(count):
        centre = centres[g] + curvatures[g] * own[g]
        centres[g] = centre = least if centre < least else centre
        curvatures[g] += ridge
        size, square = size + own[g] * own[g], square + centre * centre
    if terms.is_joint[k]:
        if not size and square <= thresholds[0] * thresholds[0]:
            return 0.0
        minimise_with_norm(centres, curvatures, thresholds[0], math.sqrt(size), changes)
    else:
        for g in range(count):
            excess = abs(centres[g]) - thresholds[g]
            changes[g] = (
                math.copysign(excess, centres[g]) / curvatures[g] if excess > 0 and curvatures[g] > 0 else 0.0
            )
    movement = 0.0
    for g in range(count):
        changes[g], own[g] = changes[g] - own[g], changes[g]
        movement += curvatures[g] * changes[g] * changes[g]
    if movement:
        for leaf in range(leaves):
            change = changes[np.uintp(groups[leaf])]
            gradient[leaf] -= curvature[leaf] * change
            work.moved[leaf] += change
    return movement


@lean_subroutine
def _ridge_step(size: float, threshold: float, ridge: float, free_step: float) -> tuple[float, float]:
    """An entry's step size under the ridge that majorises its penalty, and the share of it that goes."""
    if threshold and not size:
        return 0.0, 0.0
    curvature = (threshold / size if threshold else 0.0) + 2.0 * ridge
    return (1.0 / curvature, 1.0) if curvature * free_step > 1 else (free_step, free_step * curvature)


@lean_subroutine
def _rebalance(terms: Terms, firsts: Indices, curvature: Array, weights: Array, work: Work) -> None:
    """Move all terms at once, each penalty replaced by the ridge that majorises it.

    This trades weight between the levels, which one term at a time does only slowly.
    """
    parents, leaves = terms.parents, len(curvature)
    steps, moves, curvatures, gradient = work.first, work.second, work.third, work.fourth
    total = 0.0
    for node in range(len(parents)):
        steps[node] = moves[node] = 0.0
        curvatures[node], gradient[node] = (
            (curvature[node], work.gradient[node]) if node < leaves else (0.0, 0.0)
        )
        total += curvatures[node]
    if not total > 0:
        return
    free_step, length = _FREE_STEP / total, 1.0
    for stage in range(3):  # gather the steps; find how far the signs allow; move
        for k in range(len(firsts)):
            if stage == 1 and not terms.nonnegative[k]:
                continue
            own, square = weights[firsts[k] : firsts[k] + terms.counts[k]], 0.0
            for g in range(len(own)):
                square += own[g] * own[g]
            norm = math.sqrt(square)
            for g in range(len(own)):
                node = terms.first_nodes[k] + g
                size, entry = norm if terms.is_joint[k] else abs(own[g]), firsts[k] + g
                step, share = _ridge_step(size, terms.thresholds[entry], terms.ridge[entry], free_step)
                step, move = 0.0 if terms.nonnegative[k] and not own[g] else step, -share * own[g]
                if not stage:
                    steps[node] += step
                    moves[node] += move
                elif stage == 2:
                    own[g] += length * (move + step * gradient[node])
                elif length * (move + step * gradient[node]) < -own[g]:
                    length = -own[g] / (move + step * gradient[node])
        if stage:
            continue
        for node in range(len(parents)):
            parent = parents[node]
            if parent >= 0:
                kept = 1.0 / (1.0 + curvatures[node] * steps[node])
                curvatures[parent] += kept * curvatures[node]
                gradient[parent] += kept * (gradient[node] - curvatures[node] * moves[node])
        for node in range(len(parents) - 1, -1, -1):
            moves[node] += moves[parents[node]] if parents[node] >= 0 else 0.0
            gradient[node] = (gradient[node] - curvatures[node] * moves[node]) / (
                1.0 + curvatures[node] * steps[node]
            )
            moves[node] += steps[node] * gradient[node]
    for leaf in range(leaves):
        work.gradient[leaf] -= curvature[leaf] * length * moves[leaf]
        work.moved[leaf] += length * moves[leaf]


@lean_kernel
def sweep(columns: Columns, terms: Terms, runs: Indices, weights: Array, residual: Array, work: Work) -> None:
    """Minimise over each column's weights in turn, keeping the whitened `residual` in step.

    Each row of `runs` is a range of columns.
    """
    gradient, moved, count = work.gradient, work.moved, len(terms.counts)
    for run in range(len(runs)):
        for j in range(runs[run, 0], runs[run, 1]):
            first, last = columns.starts[j], columns.starts[j + 1]
            rows, leaves, values = (
                columns.rows[first:last],
                columns.leaves[first:last],
                columns.values[first:last],
            )
            curvature, firsts = columns.curvature[j], terms.firsts[j]
            for leaf in range(len(curvature)):
                gradient[leaf] = moved[leaf] = 0.0
            for k in range(len(rows)):
                gradient[leaves[k]] += values[k] * residual[rows[k]]
            rounds = 1
            if count > 1:  # a weight without a threshold always needs rebalancing
                least = 1 if terms.thresholds[firsts[count - 1]] else 2
                rounds = min(least + len(rows) // (_ENTRIES_PER_ROUND * len(terms.parents)), _MAX_ROUNDS)
            first_movement = 0.0
            for done in range(rounds):
                if done:
                    _rebalance(terms, firsts, curvature, weights, work)
                movement = 0.0
                for k in range(count):
                    movement += _minimise_term(terms, k, firsts[k], curvature, weights, work)
                first_movement = first_movement if done else movement
                if not movement > _SETTLED * first_movement:
                    break
            if first_movement:
                for k in range(len(rows)):
                    residual[rows[k]] -= values[k] * moved[leaves[k]]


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
                slot, slots[j] = np.uintp(slots[j]), slots[j] + 1
                columns.rows[slot], columns.leaves[slot] = i, leaf[i]
                columns.values[slot] = values[k] * sqrt_curvature[i]


@lean_kernel
def sum_squares(columns: Columns, terms: Terms, diagonal: Array) -> None:
    """Write the columns' curvature at each leaf, and their entries of the Hessian's diagonal."""
    for j in range(len(terms.firsts)):
        curvature = columns.curvature[j]
        for leaf in range(len(curvature)):
            curvature[leaf] = 0.0
        for k in range(columns.starts[j], columns.starts[j + 1]):
            curvature[columns.leaves[k]] += columns.values[k] * columns.values[k]
        for k in range(len(terms.counts)):
            own = diagonal[terms.firsts[j, k] :]
            for g in range(terms.counts[k]):
                own[g] = 0.0
            for leaf in range(len(curvature)):
                own[terms.groups[k, leaf]] += curvature[leaf]
