"""Kernels that eliminate each task's u exactly, and give the Hessian of what is left.

For v = θ + p_a and ρ = z − Bv, the best u is ηBᵀr with residual r = (I + ηT)⁻¹ρ, where T = BBᵀ. Here η = 0 if
‖Bᵀρ‖ ≤ λ3/2; otherwise it is the root of λ3 / (2‖Bᵀr‖) + μη = 1.
"""

import math
from typing import NamedTuple

import numpy as np

from c2s_cvx._support.compiled import LOWER, PLAIN, TRANSPOSED, Fields, fortran, lean_kernel, lean_subroutine
from c2s_cvx._support.sums import add, dot
from c2s_cvx._support.validation import Array, Indices, Mask
from c2s_cvx.convex.solvers.three_level.rotation_kernels import rotate

dcopy, dgemv, dsyrk = (fortran("blas", name) for name in ("dcopy", "dgemv", "dsyrk"))

_ROOT_STEPS = 100
_ROOT_ERROR = 1e-12  # well below any tolerance of the gap
_QUADRATIC_RANGE = 1e-3  # below this error, a Newton step on η that gains nothing has met rounding


class Tasks(NamedTuple):
    """Task t owns the entries slots[t]:slots[t + 1] of the arrays from `rows` to `direction`.

    Its rows B and targets z have the loss of its raw rows, up to a constant, in the units of X·diag(s). Once
    it first turns active they are rotated so that T = BBᵀ is tridiagonal. The last evaluation leaves the
    rest, with I + ηT = LDLᵀ.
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


@lean_subroutine
def _eliminate(tasks: Tasks, t: int, half: float, ridge: float, work: Array) -> tuple[float, float, float]:
    """Turn ρ into r by Newton's method on η, which is monotone because the equation is concave.

    Returns η, ‖Bᵀr‖², and the share of curvature that u's own direction removes.
    """
    slot = tasks.slots[t]
    size = tasks.slots[t + 1] - tasks.slots[t]
    eta = tasks.eta[t]
    diagonal = tasks.diagonal[slot:]
    below = tasks.subdiagonal[slot:]
    rho = tasks.residual[slot:]
    lower = tasks.multipliers[slot:]
    inverse = tasks.inverse_pivots[slot:]
    direction = tasks.direction[slot:]
    square = slope = curvature = last = 0.0
    for _ in range(_ROOT_STEPS):
        factor = coupling = carried = 0.0
        for k in range(size):
            pivot = 1.0 + eta * diagonal[k] - factor * coupling
            carried = rho[k] - factor * carried
            lower[k] = factor
            work[k] = carried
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
        slope = ratio * curvature / square
        error = 1.0 - ratio - ridge * eta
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
    task_fields: Fields,
    shared: Array,
    strength: float,
    ridge: float,
    negative_gradient: Array,
    scratch: Fields,
) -> tuple[float, float]:
    """Eliminate U at `shared` = [θ, P]. Returns the loss and U's penalty.

    `negative_gradient` gets 2ΣBᵀr for each attribute that these tasks reach.
    """
    tasks = Tasks(*task_fields)
    square_room, reflectors, work = scratch
    d = len(shared)
    attribute = tasks.attribute
    weights = work[0]
    gradient = work[1, :d]
    loss = penalty = 0.0
    for t in range(first, last):
        own = slice(tasks.slots[t], tasks.slots[t + 1])
        a = attribute[t]
        rows = tasks.rows[own]
        residual = tasks.residual[own]
        total = negative_gradient[a - attribute[first]]
        if t == first or a != attribute[t - 1]:
            for j in range(d):
                weights[j] = shared[j, 0] + shared[j, a + 1]
                total[j] = 0.0
        dcopy(len(rows), tasks.targets[own], 1, residual, 1)
        dgemv(TRANSPOSED, d, len(rows), -1.0, rows, d, weights, 1, 1.0, residual, 1)
        eta = 0.0
        if not tasks.is_rotated[t]:
            dgemv(PLAIN, d, len(rows), 2.0, rows, d, residual, 1, 0.0, gradient, 1)
            if dot(gradient, gradient) > strength * strength:
                room = square_room, reflectors, work[2:]
                rotate(
                    rows, (tasks.targets[own], residual), tasks.diagonal[own], tasks.subdiagonal[own], room
                )
                tasks.is_rotated[t] = True
            else:
                add(total, 1.0, gradient)
        if tasks.is_rotated[t]:
            if strength < np.inf:
                eta, square, tasks.removed_share[t] = _eliminate(tasks, t, strength / 2, ridge, work[2])
                penalty += eta * (strength * math.sqrt(square) + ridge * eta * square)
            dgemv(PLAIN, d, len(rows), 2.0, rows, d, residual, 1, 1.0, total, 1)
        tasks.eta[t] = eta
        loss += dot(residual, residual)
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
def curvature(
    first: int, last: int, task_fields: Fields, damping: float, hessian: Fields, work: Array
) -> None:
    """Fill `hessian`, at the point last evaluated, from these tasks, which must be whole attributes.

    `damping` = 1 ignores that u can grow along itself at constant cost, which majorises; 0 gives the true
    Hessian. `work` has a column per feature, and room for one task's rows and one more.
    """
    tasks = Tasks(*task_fields)
    out, _, is_gram, features = hessian
    attribute = tasks.attribute
    d = tasks.rows.shape[1]
    width = len(features)
    stride = out.shape[1]
    along = work[-1]
    for t in range(first, last):
        slot = tasks.slots[t]
        size = tasks.slots[t + 1] - tasks.slots[t]
        a = attribute[t]
        source = tasks.rows[slot:]
        if width < d:
            for k in range(size):
                line = source[k]
                row = work[k]
                for j in range(width):
                    row[j] = line[np.uintp(features[j])]
        elif tasks.eta[t] > 0:
            dcopy(size * width, source, 1, work, 1)
        source = work[0:] if width < d or tasks.eta[t] > 0 else source
        if tasks.eta[t] > 0:
            for j in range(width):
                along[j] = 0.0
            for k in range(size):
                if k:
                    add(work[k], -tasks.multipliers[slot + k], work[k - 1])
                add(along, tasks.inverse_pivots[slot + k] * tasks.direction[slot + k], work[k])
            removed = 1.0 - math.sqrt(1.0 - tasks.removed_share[t] * (1.0 - damping))
            for k in range(size):
                row = work[k]
                weight = removed * tasks.direction[slot + k]
                scale = math.sqrt(tasks.inverse_pivots[slot + k])
                for j in range(width):
                    row[j] = scale * (row[j] - weight * along[j])
        if not is_gram:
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
