"""Kernels over tasks: compress each to at most d rows, and eliminate its u exactly.

Task t owns rows `slots[t]:slots[t + 1]` of `rows` (B) and `targets` (z). Once it first turns active, they
are rotated so that T = BBᵀ is tridiagonal, which takes a third of the time of an eigendecomposition and
makes every later solve with I + ηT linear. `band` holds T's diagonal and subdiagonal.

For v = θ + p_a and ρ = z − Bv, the best u is ηBᵀr with residual r = (I + ηT)⁻¹ρ. Here η = 0 if
‖Bᵀρ‖ ≤ λ3/2; otherwise it is the root of λ3 / (2‖Bᵀr‖) + μη = 1.
"""

import math

import numpy as np

from c2s_cvx.compiled import LOWER, PLAIN, TRANSPOSED, UPPER, fortran, kernel, subroutine
from c2s_cvx.validation import EPSILON, Array, Indices

dgemm, dgemv, dsyrk, dcopy = (fortran("blas", name) for name in ("dgemm", "dgemv", "dsyrk", "dcopy"))
dpstrf, dsytrd, dorgtr = (fortran("lapack", name) for name in ("dpstrf", "dsytrd", "dorgtr"))

_BUFFER_ROWS = 256


@kernel
def compress(
    first: int,
    last: int,
    X: Array,
    y: Array,
    roots: Array,
    scales: Array,
    order: Indices,
    starts: Indices,
    slots: Indices,
    rows: Array,
    targets: Array,
) -> float:
    """Fill B and z from the weighted, scaled raw rows. Returns the loss that no weights can remove.

    A task with more rows than features is replaced by the pivoted Cholesky factor of its Gram matrix.
    """
    d, constant = X.shape[1], 0.0
    width = d + 1
    buffer, gram = np.empty((0, 0)), np.empty((0, 0))
    work, pivots = np.empty((3, d)), np.empty(d + 2, np.int32)
    for t in range(first, last):
        slot, size = slots[t], starts[t + 1] - starts[t]
        if size > d and not len(gram):
            buffer, gram = np.empty((_BUFFER_ROWS, width)), np.empty((width, width))
        for k in range(size):
            i = order[starts[t] + k]
            out, root, filled = (
                (rows[slot + k] if size <= d else buffer[k % _BUFFER_ROWS]),
                roots[i],
                k % _BUFFER_ROWS + 1,
            )
            for j in range(d):
                out[j] = root * scales[j] * X[i, j]
            if size <= d:
                targets[slot + k] = root * y[i]
                continue
            out[d] = root * y[i]
            if filled == _BUFFER_ROWS or k == size - 1:
                dsyrk(
                    UPPER,
                    PLAIN,
                    width,
                    filled,
                    1.0,
                    buffer,
                    width,
                    0.0 if k < _BUFFER_ROWS else 1.0,
                    gram,
                    width,
                )
        if size <= d:
            continue
        # With a unit diagonal, the rank does not depend on the columns' units.
        for j in range(d):
            work[2, j] = math.sqrt(gram[j, j])
            work[0, j] = 1.0 / work[2, j] if work[2, j] > 0 else 0.0
            for k in range(j + 1):
                gram[j, k] *= work[0, j] * work[0, k]
        dpstrf(UPPER, d, gram, width, pivots, pivots[d:], 8 * EPSILON * d, work, pivots[d + 1 :])
        rank, rest = pivots[d], gram[d, d]
        for k in range(d):
            for j in range(d):
                column = pivots[j] - 1
                rows[slot + k, column] = gram[j, k] * work[2, column] if k <= j and k < rank else 0.0
            value = 0.0
            if k < rank:
                value = gram[d, pivots[k] - 1] / work[2, pivots[k] - 1]
                for j in range(k):
                    value -= gram[k, j] * targets[slot + j]
                value /= gram[k, k]
            targets[slot + k] = value
            rest -= value * value
        constant += rest if rest > 0 else 0.0
    return constant


@subroutine
def _rotate(slot: int, size: int, rows: Array, targets: Array, residual: Array, band: Array) -> None:
    """Rotate one task's B, z and ρ so that BBᵀ is tridiagonal."""
    d = rows.shape[1]
    square, work, status = np.empty((size, size)), np.empty((size + 2, d)), np.empty(1, np.int32)
    dsyrk(UPPER, TRANSPOSED, size, d, 1.0, rows[slot], d, 0.0, square, size)
    dsytrd(UPPER, size, square, size, band[0, slot:], band[1, slot:], work[0], work[1], size, status)
    band[1, slot + size - 1] = 0.0
    dorgtr(UPPER, size, square, size, work[0], work[1], size, status)
    dgemm(PLAIN, PLAIN, d, size, size, 1.0, rows[slot], d, square, size, 0.0, work, d)
    dcopy(size * d, work, 1, rows[slot], 1)
    for vector in (targets[slot:], residual[slot:]):
        dgemv(TRANSPOSED, size, size, 1.0, square, size, vector, 1, 0.0, work, 1)
        dcopy(size, work, 1, vector, 1)


@subroutine
def _shrink(
    slot: int,
    size: int,
    band: Array,
    residual: Array,
    eta: float,
    half: float,
    ridge: float,
    state: Array,
    work: Array,
) -> tuple[float, float, float]:
    """Turn ρ into r by Newton's method on η, which is monotone because the equation is concave.

    Returns η, ‖Bᵀr‖², and the share of curvature that u's own direction removes. With I + ηT = LDLᵀ,
    leaves L's subdiagonal, 1/D and the unit vector of that direction (times √D) in `state`.
    """
    diagonal, below, rho = band[0, slot:], band[1, slot:], residual[slot:]
    lower, inverse, bent = state[0, slot:], state[1, slot:], state[2, slot:]
    square = slope = bend = 0.0
    for _ in range(100):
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
        square = bend = carried = earlier = 0.0
        for k in range(size):
            product = earlier + diagonal[k] * work[k] + below[k] * work[k + 1]
            earlier = below[k] * work[k]
            square += product * work[k]
            carried = product - lower[k] * carried
            bent[k] = carried
            bend += carried * carried * inverse[k]
        if not (square > 0 and bend > 0):
            if eta == 0:
                return 0.0, 0.0, 0.0
            eta = 0.0
            continue
        ratio = half / math.sqrt(square)
        slope, error = ratio * bend / square, 1.0 - ratio - ridge * eta
        if error <= 1e-12 and eta == 0:
            return 0.0, square, 0.0
        following = eta + error / (slope + ridge)
        if abs(error) <= 1e-12 or abs(following - eta) <= 1e-13 * eta:
            break
        eta = following if following > 0 else 0.0
    length = 1.0 / math.sqrt(bend)
    for k in range(size):
        rho[k] = work[k]
        bent[k] *= length
    return eta, square, slope / (slope + ridge)


@kernel
def evaluate(
    first: int,
    last: int,
    rows: Array,
    targets: Array,
    slots: Indices,
    attribute: Indices,
    band: Array,
    state: Array,
    users: Array,
    residual: Array,
    blocks: Array,
    strength: float,
    ridge: float,
) -> tuple[float, float, Array]:
    """Eliminate U at `blocks` = [θ, P]. Returns the loss, U's penalty, and 2ΣBᵀr for the attributes reached.

    `users[t]` holds η, the curvature share from `_shrink`, and whether the task has been rotated.
    """
    d, half, base = rows.shape[1], strength / 2, attribute[first]
    pull, work = np.empty((attribute[last - 1] + 1 - base, d)), np.empty((3, d + 1))
    weights, own = work[0], work[1]
    loss = penalty = 0.0
    for t in range(first, last):
        slot, size, a = slots[t], slots[t + 1] - slots[t], attribute[t]
        total = pull[a - base]
        if t == first or a != attribute[t - 1]:
            for j in range(d):
                weights[j], total[j] = blocks[j, 0] + blocks[j, a + 1], 0.0
        dcopy(size, targets[slot:], 1, residual[slot:], 1)
        dgemv(TRANSPOSED, d, size, -1.0, rows[slot], d, weights, 1, 1.0, residual[slot:], 1)
        eta = 0.0
        if not users[t, 2]:
            dgemv(PLAIN, d, size, 2.0, rows[slot], d, residual[slot:], 1, 0.0, own, 1)
            square = 0.0
            for j in range(d):
                square += own[j] * own[j]
            if square > strength * strength:
                _rotate(slot, size, rows, targets, residual, band)
                users[t, 2] = 1.0
            else:
                for j in range(d):
                    total[j] += own[j]
        if users[t, 2]:
            if strength < np.inf:
                eta, square, users[t, 1] = _shrink(
                    slot, size, band, residual, users[t, 0], half, ridge, state, work[2]
                )
                penalty += eta * (strength * math.sqrt(square) + ridge * eta * square)
            dgemv(PLAIN, d, size, 2.0, rows[slot], d, residual[slot:], 1, 1.0, total, 1)
        users[t, 0] = eta
        for k in range(size):
            loss += residual[slot + k] * residual[slot + k]
    return loss, penalty, pull


@kernel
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
) -> None:
    """The Hessian H_a = SᵀS of attributes first…last − 1 on `features`, at the point last evaluated.

    With `gram`, `out` is [H_0, H_1, …]; otherwise it is Sᵀ, with the columns of B's rows. `damping` = 1
    ignores that u can grow along itself at constant cost, which majorises; 0 gives the true Hessian.
    """
    width, stride = len(features), out.shape[1]
    whitened, along = np.empty((0, 0)), np.empty((1, width))[0]
    for a in range(first, last):
        for t in range(task_starts[a], task_starts[a + 1]):
            slot, size = slots[t], slots[t + 1] - slots[t]
            if size > len(whitened):
                whitened = np.empty((size, width))
            for k in range(size):
                source, row = rows[slot + k], whitened[k]
                if width == len(source):
                    for j in range(width):
                        row[j] = source[j]
                else:
                    for j in range(width):
                        row[j] = source[features[j]]
            if users[t, 0] > 0:
                for j in range(width):
                    along[j] = 0.0
                for k in range(size):
                    row, above = whitened[k], whitened[k - 1 if k else 0]
                    factor, weight = state[0, slot + k], state[1, slot + k] * state[2, slot + k]
                    for j in range(width):
                        row[j] -= factor * above[j]
                        along[j] += weight * row[j]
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
                    whitened,
                    width,
                    0.0 if t == task_starts[a] else 1.0,
                    out[0, a * width :],
                    stride,
                )
            else:
                for j in range(width):
                    for k in range(size):
                        out[j, slot + k] = math.sqrt(2.0) * whitened[k, j]
        if gram:
            for j in range(width):
                for k in range(j):
                    out[j, a * width + k] = out[k, a * width + j]


@kernel
def user_weights(
    first: int, last: int, rows: Array, slots: Indices, users: Array, residual: Array, out: Array
) -> None:
    """out[t] = ηBᵀr for the active tasks, at the point last evaluated."""
    d = rows.shape[1]
    for t in range(first, last):
        if users[t, 0] > 0:
            dgemv(
                PLAIN,
                d,
                slots[t + 1] - slots[t],
                users[t, 0],
                rows[slots[t]],
                d,
                residual[slots[t] :],
                1,
                0.0,
                out[t],
                1,
            )
