"""Kernels that eliminate each task's u exactly.

Task t owns rows `slots[t]:slots[t + 1]` of `rows` (B) and `targets` (z). Once it first turns active, they
are rotated so that T = BBᵀ is tridiagonal, which takes a third of the time of an eigendecomposition and
makes every later solve with I + ηT linear. `band` holds T's diagonal and subdiagonal.

For v = θ + p_a and ρ = z − Bv, the best u is ηBᵀr with residual r = (I + ηT)⁻¹ρ. Here η = 0 if
‖Bᵀρ‖ ≤ λ3/2; otherwise it is the root of λ3 / (2‖Bᵀr‖) + μη = 1.
"""

import math

import numpy as np

from c2s_cvx._support.compiled import PLAIN, TRANSPOSED, UPPER, WHOLE, fortran, lean_kernel, lean_subroutine
from c2s_cvx._support.validation import Array, Indices

dgemm, dgemv, dsyrk, dcopy = (fortran("blas", name) for name in ("dgemm", "dgemv", "dsyrk", "dcopy"))
dsytrd, dorgtr, dlaset = (fortran("lapack", name) for name in ("dsytrd", "dorgtr", "dlaset"))

_LAPACK_ROWS = 128  # below this, our own tridiagonalisation is up to three times as fast as LAPACK's


@lean_kernel
def rotate_grams(
    first: int,
    last: int,
    starts: Indices,
    slots: Indices,
    rows: Array,
    targets: Array,
    users: Array,
    band: Array,
    squares: Array,
    work: Array,
) -> None:
    """A short cut from Gram matrices straight to rotated rows, taken until one is ill-conditioned.

    If QGQᵀ = LLᵀ is tridiagonal, then B = LᵀQ has BᵀB = G, and BBᵀ = LᵀL is tridiagonal too.
    """
    d, square, stride = rows.shape[1], squares[0], squares.shape[2]
    diagonal, below, rotated = work[1], work[2], work[3]
    for t in range(first, last):
        if starts[t + 1] - starts[t] <= d:
            continue
        slot, trace = slots[t], 0.0
        dlaset(WHOLE, (d + 3) & ~3, (d + 3) & ~3, 0.0, 0.0, square, stride)
        for j in range(d):
            dcopy(j + 1, rows[slot + j], 1, square[j], 1)
            trace += square[j, j]
        _tridiagonalise(d, square, squares[1], diagonal, below, work[0])
        below[d - 1] = above = 0.0
        for k in range(d):
            if not diagonal[k] - above * above > 1e-5 * trace:
                return
            diagonal[k] = math.sqrt(diagonal[k] - above * above)
            below[k] = above = below[k] / diagonal[k]
        dgemv(TRANSPOSED, d, d, 1.0, square, stride, targets[slot:], 1, 0.0, rotated, 1)
        carried = 0.0
        for k in range(d):
            following = k + 1 if k + 1 < d else k
            row, line, other, own, shared = (
                rows[slot + k],
                square[k],
                square[following],
                diagonal[k],
                below[k],
            )
            for j in range(d):
                row[j] = own * line[j] + shared * other[j]
            targets[slot + k] = (rotated[k] - carried) / own
            carried = shared * targets[slot + k]
            band[0, slot + k], band[1, slot + k] = own * own + shared * shared, shared * diagonal[following]
        users[t, 2] = 1.0


@lean_subroutine
def _product(matrix: Array, size: int, vector: Array, out: Array) -> None:
    """The leading block of `matrix` times `vector`, four rows at a time; `size` is a multiple of 4."""
    for i in range(0, size, 4):
        first, second, third, fourth = matrix[i], matrix[i + 1], matrix[i + 2], matrix[i + 3]
        a = b = c = d = 0.0
        for j in range(size):
            a += first[j] * vector[j]
            b += second[j] * vector[j]
            c += third[j] * vector[j]
            d += fourth[j] * vector[j]
        out[i], out[i + 1], out[i + 2], out[i + 3] = a, b, c, d


@lean_subroutine
def _tridiagonalise(
    size: int, square: Array, reflectors: Array, diagonal: Array, below: Array, work: Array
) -> None:
    """Householder reduction of the zero-padded `square`, which is replaced by the rotation."""
    for i in range(size):
        for j in range(i):
            square[j, i] = square[i, j]
    diagonal[size - 1] = square[size - 1, size - 1]
    for k in range(size - 1, 0, -1):
        padded, vector, total = (k + 3) & ~3, reflectors[k], 0.0
        for j in range(padded):
            vector[j] = square[k, j] if j < k else 0.0
            total += vector[j] * vector[j]
        below[k - 1] = -math.copysign(math.sqrt(total), vector[k - 1])
        scale = 1.0 / math.sqrt(total - below[k - 1] * vector[k - 1]) if total > 1e-290 else 0.0
        vector[k - 1] -= below[k - 1]
        for j in range(padded):
            vector[j] *= scale  # the reflection is now I − vvᵀ
        _product(square, padded, vector, work)
        total = 0.0
        for j in range(padded):
            total += work[j] * vector[j]
        for j in range(padded):
            work[j] -= 0.5 * total * vector[j]
        for i in range(k):
            line, left, right = square[i], vector[i], work[i]
            for j in range(padded):
                line[j] -= left * work[j] + right * vector[j]
        diagonal[k - 1] = square[k - 1, k - 1]
    padded = (size + 3) & ~3
    dlaset(WHOLE, padded, padded, 0.0, 1.0, square, square.shape[1])
    for k in range(1, size):
        padded, vector = (k + 3) & ~3, reflectors[k]
        _product(square, padded, vector, work)
        for i in range(k):
            line, left = square[i], work[i]
            for j in range(padded):
                line[j] -= left * vector[j]


@lean_subroutine
def _rotate(
    slot: int,
    size: int,
    rows: Array,
    targets: Array,
    residual: Array,
    band: Array,
    squares: Array,
    work: Array,
) -> None:
    """Rotate one task's B, z and ρ so that BBᵀ is tridiagonal."""
    d, square, stride, padded = rows.shape[1], squares[0], squares.shape[2], (size + 3) & ~3
    dlaset(WHOLE, padded, padded, 0.0, 0.0, square, stride)
    dsyrk(UPPER, TRANSPOSED, size, d, 1.0, rows[slot], d, 0.0, square, stride)
    if size < _LAPACK_ROWS:
        _tridiagonalise(size, square, squares[1], band[0, slot:], band[1, slot:], work[0])
    else:
        dsytrd(
            UPPER,
            size,
            square,
            stride,
            band[0, slot:],
            band[1, slot:],
            work[0],
            squares[1],
            size * size,
            work[1],
        )
        dorgtr(UPPER, size, square, stride, work[0], squares[1], size * size, work[1])
    band[1, slot + size - 1] = 0.0
    dgemm(PLAIN, PLAIN, d, size, size, 1.0, rows[slot], d, square, stride, 0.0, work, d)
    dcopy(size * d, work, 1, rows[slot], 1)
    for vector in (targets[slot:], residual[slot:]):
        dgemv(TRANSPOSED, size, size, 1.0, square, stride, vector, 1, 0.0, work, 1)
        dcopy(size, work, 1, vector, 1)


@lean_subroutine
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
    square = slope = bend = last = 0.0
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
        # Once it is positive, the error falls and stays so; if it does not, only rounding is left.
        if abs(error) <= 1e-12 or (0 < last < 1e-3 and not 0 < error < last):
            break
        last = error
        eta = following if following > 0 else 0.0
    length = 1.0 / math.sqrt(bend)
    for k in range(size):
        rho[k] = work[k]
        bent[k] *= length
    return eta, square, slope / (slope + ridge)


@lean_kernel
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
    pull: Array,
    squares: Array,
    work: Array,
) -> tuple[float, float]:
    """Eliminate U at `blocks` = [θ, P]. Returns the loss and U's penalty.

    `pull` gets 2ΣBᵀr for each attribute reached. `users[t]` holds η, the curvature share from `_shrink`,
    and whether the task has been rotated. For tasks of up to m rows, the scratch space `squares` is
    (2, m + 3, m + 3) and `work` is (m + 3, d + 3).
    """
    d, half, base = rows.shape[1], strength / 2, attribute[first]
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
                _rotate(slot, size, rows, targets, residual, band, squares, work[2:])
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
    return loss, penalty


@lean_kernel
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
