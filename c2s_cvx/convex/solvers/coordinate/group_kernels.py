"""Kernels that minimise one term's groups exactly, each in the eigenvectors of its own Hessian.

Tables have a row per group and a column per feature, in the units of W / s.
"""

import math
from typing import NamedTuple

import numpy as np

from c2s_cvx._support.compiled import UPPER, Fields, fortran, lean_kernel, lean_subroutine
from c2s_cvx._support.sums import add, dot
from c2s_cvx._support.validation import Array, Mask
from c2s_cvx.convex.solvers.coordinate.column_kernels import minimise_with_norm, minimise_with_size

dsyev = fortran("lapack", "dsyev")
WITH_VECTORS = ord("V")

_COMMON_SWEEPS = 2000  # over a few dozen weights, they cost less than a pass over the rows
_SETTLED = 1e-8  # a sweep's squared movement, relative to the first one's


class Groups(NamedTuple):
    """`blocks[g]` is group g's Hessian until the group first turns active, and then its eigenvectors."""

    blocks: Array
    eigenvalues: Array
    is_rotated: Mask
    thresholds: Array
    ridge: float


@lean_subroutine
def _rotate(groups: Groups, g: int, work: Array, failure: np.ndarray) -> None:
    values = groups.eigenvalues[g]
    dsyev(WITH_VECTORS, UPPER, len(values), groups.blocks[g], len(values), values, work, work.size, failure)
    for k in range(len(values)):
        values[k] = max(0.0, values[k])
    groups.is_rotated[g] = True


@lean_kernel
def pass_up(
    groups: Groups,
    gradient: Array,
    applied: Array,
    weights: Array,
    total: Array,
    hessian: Array,
    work: Array,
    failure: np.ndarray,
) -> None:
    """Add up minus the gradient that common weights see once each group has answered, and their `hessian`.

    A group answers under the ridge that majorises its penalty at `weights`. `gradient` is minus the loss's at
    the weights `applied`; a rotated group's is replaced by that at zero, in its eigenvectors. An empty
    `hessian` is left out.
    """
    rotated = work[0]
    for g in range(len(gradient)):
        block = groups.blocks[g]
        own = gradient[g]
        if not groups.is_rotated[g] and dot(applied[g], applied[g]):
            _rotate(groups, g, work, failure)
        if not groups.is_rotated[g]:
            add(total, 1.0, own)
            for j in range(len(hessian)):
                add(hessian[j], 1.0, block[j])
            continue
        norm = math.sqrt(dot(weights[g], weights[g]))
        step = norm / (groups.thresholds[g] + 2.0 * groups.ridge * norm)
        for k in range(len(own)):
            value = groups.eigenvalues[g, k]
            kept = 1.0 / (1.0 + step * value)
            rotated[k] = dot(block[k], own) + value * dot(block[k], applied[g])
            add(total, kept * rotated[k], block[k])
            for j in range(len(hessian)):
                add(hessian[j], kept * value * block[k, j], block[k])
        for k in range(len(own)):
            own[k] = rotated[k]


@lean_kernel
def pass_down(
    groups: Groups, gradient: Array, move: Array, weights: Array, work: Array, failure: np.ndarray
) -> None:
    """Minimise each group's `weights`, after `pass_up` and this `move` of the common weights."""
    linear = work[0]
    curvature = work[1]
    rotated = work[2]
    for g in range(len(gradient)):
        block = groups.blocks[g]
        own = gradient[g]
        values = groups.eigenvalues[g]
        threshold = groups.thresholds[g]
        if groups.is_rotated[g]:
            for k in range(len(own)):
                linear[k] = own[k] - values[k] * dot(block[k], move)
        else:
            for j in range(len(own)):
                own[j] -= dot(block[j], move)
            if not dot(own, own) > threshold * threshold:
                continue
            _rotate(groups, g, work, failure)
            for k in range(len(own)):
                linear[k] = dot(block[k], own)
        guess = math.sqrt(dot(weights[g], weights[g]))
        for k in range(len(own)):
            curvature[k] = values[k] + 2.0 * groups.ridge
            weights[g, k] = 0.0
        if dot(linear, linear) > threshold * threshold:
            minimise_with_norm(linear, curvature, threshold, guess, rotated)
            for k in range(len(own)):
                add(weights[g], rotated[k], block[k])


@lean_kernel
def minimise_common(penalties: Fields, hessian: Array, gradient: Array, weights: Array, move: Array) -> None:
    """Coordinate descent from `weights`, given minus the `gradient` there. Adds to each feature's `move`.

    `penalties` has each weight's feature, threshold, ridge and least value.
    """
    features, thresholds, ridge, least = penalties
    first = 0.0
    for done in range(_COMMON_SWEEPS):
        movement = 0.0
        for k, j in enumerate(features):
            curvature = hessian[j, j] + 2.0 * ridge[k]
            weight = minimise_with_size(gradient[j] + hessian[j, j] * weights[k], curvature, thresholds[k])
            change = max(least[k], weight) - weights[k]
            weights[k] += change
            move[j] += change
            movement += curvature * change * change
            add(gradient, -change, hessian[j])
        first = first if done else movement
        if not movement > _SETTLED * first:
            break
