"""Kernels that eliminate each task's u exactly, and give the Hessian of what is left.

For v = θ + p_a and ρ = z − Bv, the best u is ηBᵀr with residual r = (I + ηT)⁻¹ρ, where T = BBᵀ. Here η = 0 if
‖Bᵀρ‖ ≤ λ3/2; otherwise it is the root of λ3 / (2‖Bᵀr‖) + μη = 1.
"""

import math
from typing import NamedTuple

import numpy as np

from c2s_cvx._support.compiled import LOWER, PLAIN, TRANSPOSED, fortran, lean_kernel, lean_subroutine
from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.solvers.three_level.rotation_kernels import rotate
from c2s_cvx.convex.solvers.three_level.state import Scratch, Tasks

dcopy, dgemv, dsyrk = (fortran("blas", name) for name in ("dcopy", "dgemv", "dsyrk"))

_ROOT_STEPS = 100
_ROOT_ERROR = 1e-12
_QUADRATIC_RANGE = 1e-3  # below this error, a Newton step on η that gains nothing has met rounding


@lean_subroutine
def _shrink(tasks: Tasks, t: int, half: float, ridge: float, work: Array) -> tuple[float, float, float]:
    """Turn ρ into r by Newton's method on η, which is monotone because the equation is concave.

    Returns η, ‖Bᵀr‖², and the share of curvature that u's own direction removes.
    """
    slot, size, eta = tasks.slots[t], tasks.slots[t + 1] - tasks.slots[t], tasks.eta[t]
    diagonal, below, rho = tasks.diagonal[slot:], tasks.subdiagonal[slot:], tasks.residual[slot:]
    lower, inverse, direction = tasks.multipliers[slot:], tasks.inverse_pivots[slot:], tasks.direction[slot:]
    square = slope = curvature = last = 0.0
    for _ in range(_ROOT_STEPS):
        factor = coupling = carried = 0.0
        for k in range(size):
            pivot = 1.0 + eta * diagonal[k] - factor * coupling
            carried = rho[k] - factor * carried
            lower[k], work[k] = factor, carried
            inverse[k] = 1.0 / pivot if pivot > 1.0 else 1.0  # exact pivots are never below 1
            coupling = eta * below[k]
            factor = coupling * inverse[k]
        carried = work[size] = 0.0
        for k in range(size - 1, -1, -1):
            carried = (work[k] - eta * below[k] * carried) * inverse[k]
            work[k] = carried
        square = curvature = carried = earlier = 0.0
        for k in range(size):
            product = earlier + diagonal[k] * work[k] + below[k] * work[k + 1]
            earlier = below[k] * work[k]
            square += product * work[k]
            carried = product - lower[k] * carried
            direction[k] = carried
            curvature += carried * carried * inverse[k]
        if not (square > 0 and curvature > 0):
            if eta == 0:
                return 0.0, 0.0, 0.0
            eta = 0.0
            continue
        ratio = half / math.sqrt(square)
        slope, error = ratio * curvature / square, 1.0 - ratio - ridge * eta
        if error <= _ROOT_ERROR and eta == 0:
            return 0.0, square, 0.0
        following = eta + error / (slope + ridge)
        if abs(error) <= _ROOT_ERROR or (0 < last < _QUADRATIC_RANGE and not 0 < error < last):
            break
        last = error
        eta = following if following > 0 else 0.0
    length = 1.0 / math.sqrt(curvature)
    for k in range(size):
        rho[k] = work[k]
        direction[k] *= length
    return eta, square, slope / (slope + ridge)


@lean_kernel
def evaluate(
    first: int,
    last: int,
    tasks: Tasks,
    shared: Array,
    strength: float,
    ridge: float,
    negative_gradient: Array,
    scratch: Scratch,
) -> tuple[float, float]:
    """Eliminate U at `shared` = [θ, P]. Returns the loss and U's penalty.

    `negative_gradient` gets 2ΣBᵀr for each attribute that these tasks reach.
    """
    rows, residual, attribute, work = tasks.rows, tasks.residual, tasks.attribute, scratch.work
    d, weights, own = rows.shape[1], work[0], work[1]
    loss = penalty = 0.0
    for t in range(first, last):
        slot, size, a = tasks.slots[t], tasks.slots[t + 1] - tasks.slots[t], attribute[t]
        total = negative_gradient[a - attribute[first]]
        if t == first or a != attribute[t - 1]:
            for j in range(d):
                weights[j], total[j] = shared[j, 0] + shared[j, a + 1], 0.0
        dcopy(size, tasks.targets[slot:], 1, residual[slot:], 1)
        dgemv(TRANSPOSED, d, size, -1.0, rows[slot], d, weights, 1, 1.0, residual[slot:], 1)
        eta = 0.0
        if not tasks.is_rotated[t]:
            dgemv(PLAIN, d, size, 2.0, rows[slot], d, residual[slot:], 1, 0.0, own, 1)
            square = 0.0
            for j in range(d):
                square += own[j] * own[j]
            if square > strength * strength:
                rotate(tasks, t, scratch.square, scratch.reflectors, work[2:])
            else:
                for j in range(d):
                    total[j] += own[j]
        if tasks.is_rotated[t]:
            if strength < np.inf:
                eta, square, tasks.removed_share[t] = _shrink(tasks, t, strength / 2, ridge, work[2])
                penalty += eta * (strength * math.sqrt(square) + ridge * eta * square)
            dgemv(PLAIN, d, size, 2.0, rows[slot], d, residual[slot:], 1, 1.0, total, 1)
        tasks.eta[t] = eta
        for k in range(size):
            loss += residual[slot + k] * residual[slot + k]
    return loss, penalty


@lean_kernel
def user_weights(slots: Indices, rows: Array, residual: Array, eta: Array, out: Array) -> None:
    """out[t] = ηBᵀr for the active tasks, at the point last evaluated."""
    d = rows.shape[1]
    for t in range(len(out)):
        if eta[t] > 0:
            slot = slots[t]
            dgemv(PLAIN, d, slots[t + 1] - slot, eta[t], rows[slot], d, residual[slot:], 1, 0.0, out[t], 1)


class Hessian(NamedTuple):
    """The Hessians H_a = SᵀS of the attributes on some features, side by side.

    Attribute a owns the columns starts[a]:starts[a + 1] of `values`: H_a if `is_gram`, and otherwise Sᵀ.
    """

    values: Array
    starts: Indices
    is_gram: bool
    features: Indices


@lean_kernel
def curvature(first: int, last: int, tasks: Tasks, damping: float, hessian: Hessian, work: Array) -> None:
    """Fill `hessian`, at the point last evaluated, from these tasks, which must be whole attributes.

    `damping` = 1 ignores that u can grow along itself at constant cost, which majorises; 0 gives the true
    Hessian. `work` has a column per feature, and room for one task's rows and one more.
    """
    out, features, attribute, d = hessian.values, hessian.features, tasks.attribute, tasks.rows.shape[1]
    width, stride, along = len(features), out.shape[1], work[-1]
    for t in range(first, last):
        slot, size, a = tasks.slots[t], tasks.slots[t + 1] - tasks.slots[t], attribute[t]
        source = tasks.rows[slot:]
        if width < d:
            for k in range(size):
                line, row = source[k], work[k]
                for j in range(width):
                    row[j] = line[np.uintp(features[j])]
            source = work[0:]
        if tasks.eta[t] > 0:
            if width == d:
                dcopy(size * width, source, 1, work, 1)
                source = work[0:]
            for j in range(width):
                along[j] = 0.0
            for k in range(size):
                row, weight = work[k], tasks.inverse_pivots[slot + k] * tasks.direction[slot + k]
                if k:
                    above, factor = work[k - 1], tasks.multipliers[slot + k]
                    for j in range(width):
                        row[j] -= factor * above[j]
                for j in range(width):
                    along[j] += weight * row[j]
            removed = 1.0 - math.sqrt(1.0 - tasks.removed_share[t] * (1.0 - damping))
            for k in range(size):
                row, weight = work[k], removed * tasks.direction[slot + k]
                scale = math.sqrt(tasks.inverse_pivots[slot + k])
                for j in range(width):
                    row[j] = scale * (row[j] - weight * along[j])
        if not hessian.is_gram:
            for j in range(width):
                for k in range(size):
                    out[j, slot + k] = math.sqrt(2.0) * source[k, j]
            continue
        kept = 0.0 if t == first or a != attribute[t - 1] else 1.0
        dsyrk(LOWER, PLAIN, width, size, 2.0, source, width, kept, out[0, a * width :], stride)
        if t == last - 1 or a != attribute[t + 1]:
            for j in range(width):
                for k in range(j):
                    out[j, a * width + k] = out[k, a * width + j]
