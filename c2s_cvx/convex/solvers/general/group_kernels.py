"""Kernels that minimise one term's groups exactly, each in the eigenvectors of its own Hessian.

Tables have a row per group and a column per feature, in the units of W / s.
"""

import math
from typing import NamedTuple

import numpy as np

from c2s_cvx._support.compiled import UPPER, fortran, lean_kernel, lean_subroutine
from c2s_cvx._support.sums import add, dot
from c2s_cvx._support.validation import Array, Indices, Mask
from c2s_cvx.convex.solvers.general.weighted_prox import minimise_with_norm

dsyev = fortran("lapack", "dsyev")
WITH_VECTORS = ord("V")

_COMMON_SWEEPS = 2000
_SETTLED = 1e-8  # a sweep's squared movement, relative to the first one's


class Groups(NamedTuple):
    """`blocks[g]` is group g's Hessian until the group first turns active, and then its eigenvectors."""

    blocks: Array
    eigenvalues: Array
    is_rotated: Mask
    thresholds: Array
    ridge: float


@lean_kernel
def add_hessians(X: Array, group: Indices, curvature: Array, blocks: Array) -> None:
    """Add each row's part to the lower triangle of its group's block."""
    for i in range(len(X)):
        row, block = X[i], blocks[np.uintp(group[i])]
        for j in range(len(row)):
            weighted, line = curvature[i] * row[j], block[j]
            for k in range(j + 1):
                line[k] += weighted * row[k]


@lean_kernel
def pass_up(
    groups: Groups,
    gradient: Array,
    applied: Array,
    weights: Array,
    total: Array,
    hessian: Array,
    turned: Array,
) -> None:
    """Add up minus the gradient that common weights see once each group has answered, and their `hessian`.

    A group answers under the ridge that majorises its penalty at `weights`. `gradient` is minus the loss's at
    the weights `applied`; a rotated group's is replaced by that at zero, in its eigenvectors. An empty
    `hessian` is left out, and `turned` is room for a row.
    """
    d = gradient.shape[1]
    for g in range(len(gradient)):
        block, own = groups.blocks[g], gradient[g]
        if not groups.is_rotated[g]:
            add(total, 1.0, own)
            for j in range(len(hessian)):
                add(hessian[j], 1.0, block[j])
            continue
        norm = math.sqrt(dot(weights[g], weights[g]))
        step = norm / (groups.thresholds[g] + 2.0 * groups.ridge * norm)
        for k in range(d):
            value = groups.eigenvalues[g, k]
            turned[k], kept = (
                dot(block[k], own) + value * dot(block[k], applied[g]),
                1.0 / (1.0 + step * value),
            )
            add(total, kept * turned[k], block[k])
            for j in range(len(hessian)):
                add(hessian[j], kept * value * block[k, j], block[k])
        for k in range(d):
            own[k] = turned[k]


@lean_subroutine
def _rotate(groups: Groups, g: int, work: Array, failure: np.ndarray) -> None:
    values = groups.eigenvalues[g]
    dsyev(WITH_VECTORS, UPPER, len(values), groups.blocks[g], len(values), values, work, work.size, failure)
    for k in range(len(values)):
        values[k] = values[k] if values[k] > 0 else 0.0
    groups.is_rotated[g] = True


@lean_kernel
def rotate_active(groups: Groups, weights: Array, work: Array, failure: np.ndarray) -> None:
    """Rotate the groups that have any weight."""
    for g in range(len(weights)):
        if not groups.is_rotated[g] and dot(weights[g], weights[g]):
            _rotate(groups, g, work, failure)


@lean_kernel
def pass_down(
    groups: Groups, gradient: Array, move: Array, weights: Array, work: Array, failure: np.ndarray
) -> None:
    """Minimise each group's `weights`, after `pass_up` and this `move` of the common weights."""
    d = len(move)
    linear, curvature, turned = work[0], work[1], work[2]
    for g in range(len(gradient)):
        block, own, values, threshold = (
            groups.blocks[g],
            gradient[g],
            groups.eigenvalues[g],
            groups.thresholds[g],
        )
        if groups.is_rotated[g]:
            for k in range(d):
                linear[k] = own[k] - values[k] * dot(block[k], move)
        else:
            for j in range(d):
                own[j] -= dot(block[j], move)
            if not dot(own, own) > threshold * threshold:
                continue
            _rotate(groups, g, work, failure)
            for k in range(d):
                linear[k] = dot(block[k], own)
        guess = math.sqrt(dot(weights[g], weights[g]))
        for k in range(d):
            curvature[k], weights[g, k] = values[k] + 2.0 * groups.ridge, 0.0
        if dot(linear, linear) > threshold * threshold:
            minimise_with_norm(linear, curvature, threshold, guess, turned)
            for k in range(d):
                add(weights[g], turned[k], block[k])


class Common(NamedTuple):
    """For each weight that all rows share: its feature, its penalties, and its least value."""

    features: Indices
    thresholds: Array
    ridge: Array
    least: Array


@lean_kernel
def minimise_common(common: Common, hessian: Array, gradient: Array, weights: Array, move: Array) -> None:
    """Coordinate descent from `weights`, given minus the `gradient` there. Adds to each feature's `move`."""
    first = 0.0
    for done in range(_COMMON_SWEEPS):
        movement = 0.0
        for e in range(len(weights)):
            j = common.features[e]
            centre, curvature = (
                gradient[j] + hessian[j, j] * weights[e],
                hessian[j, j] + 2.0 * common.ridge[e],
            )
            excess = abs(centre) - common.thresholds[e]
            weight = math.copysign(excess, centre) / curvature if excess > 0 and curvature > 0 else 0.0
            change = (weight if weight > common.least[e] else common.least[e]) - weights[e]
            weights[e], move[j], movement = (
                weights[e] + change,
                move[j] + change,
                movement + curvature * change * change,
            )
            add(gradient, -change, hessian[j])
        first = first if done else movement
        if not movement > _SETTLED * first:
            break
