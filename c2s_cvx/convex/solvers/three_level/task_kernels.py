"""Kernels that eliminate each task's u exactly, and give the Hessian of what is left.

A task's rows B and targets z have the loss of its raw rows, up to a constant, in the units of X·diag(s).
For v = θ + p_a and ρ = z − Bv, the best u is ηBᵀr with residual r = (I + ηT)⁻¹ρ, where T = BBᵀ. Here η = 0 if
‖Bᵀρ‖ ≤ λ3/2; otherwise it is the root of λ3 / (2‖Bᵀr‖) + μη = 1.

When a task first turns active, its rows are rotated so that T is tridiagonal. That takes a third of the time
of an eigendecomposition, and makes every later solve with I + ηT linear.

`scratch` is room for four matrices, each one larger both ways than any task's rows.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from c2s_cvx._support.compiled import (
    PLAIN,
    TRANSPOSED,
    UPPER,
    WHOLE,
    Fields,
    fortran,
    lean_kernel,
    lean_subroutine,
)
from c2s_cvx._support.sums import add, dot
from c2s_cvx._support.validation import EPSILON, Array, Indices

daxpy, dcopy, dgemm, dgemv, dscal, dsyrk, dtrsv = (
    fortran("blas", name) for name in ("daxpy", "dcopy", "dgemm", "dgemv", "dscal", "dsyrk", "dtrsv")
)
dlaset, dorgtr, dpstrf, dsytrd = (
    fortran("lapack", name) for name in ("dlaset", "dorgtr", "dpstrf", "dsytrd")
)

_NULL_PIVOT = 8 * EPSILON  # per feature, on a unit diagonal: what is left below this is rounding
_LAPACK_ROWS = 128  # below this, our own tridiagonalisation is up to twice as fast as LAPACK's
_UNDERFLOW = 1e-290  # a smaller square has no inverse root
_ROOT_STEPS = 100
_ROOT_ERROR = 1e-12  # well below any tolerance of the gap
_QUADRATIC_RANGE = 1e-3  # below this error, a Newton step on η that gains nothing has met rounding

# Records keep a kernel's arrays few, and each array costs time on every call and in compiling.
TASK = np.dtype(
    [
        ("slot", int),  # where its rows begin
        ("size", int),
        ("attribute", int),
        ("is_rotated", int),
        ("eta", float),
        ("removed_share", float),  # of the curvature along u, by u's own growth
    ]
)
# One for each row of a rotated task. The last evaluation leaves I + ηT = LDLᵀ here.
BAND = np.dtype(
    [
        ("diagonal", float),  # of T
        ("below", float),
        ("multiplier", float),  # the subdiagonal of L
        ("inverse_pivot", float),  # 1 / D
        ("direction", float),  # √D times the unit vector in which u's own growth removes curvature
    ]
)


class Hessian(NamedTuple):
    """The Hessians H_a = SᵀS of the attributes on some features, side by side.

    Attribute a owns the columns starts[a]:starts[a + 1] of `values`: H_a if `is_gram`, and otherwise Sᵀ.
    """

    values: Array
    starts: Indices
    is_gram: bool
    features: Indices


@lean_kernel
def factor_grams(slots: Indices, rows: Array, targets: Array, scratch: Array, pivots: np.ndarray) -> float:
    """Turn the Gram matrix at each slot into its pivoted Cholesky factor. Returns the sum of zᵀz."""
    d = rows.shape[1]
    gram = scratch[0]
    lengths = scratch[1, 0]
    inverse = scratch[1, 1]
    moments = scratch[2, 0]
    rank = pivots[d:]
    explained = 0.0
    for slot in slots:
        block = rows[slot:]
        z = targets[slot : slot + d]
        # With a unit diagonal, the rank does not depend on the columns' units.
        for j in range(d):
            lengths[j] = length = math.sqrt(block[j, j])
            inverse[j] = scale = 1.0 / length if length > 0 else 0.0
            for k in range(j + 1):
                gram[j, k] = block[j, k] * scale * inverse[k]
        dpstrf(UPPER, d, gram, d + 1, pivots, rank, _NULL_PIVOT * d, moments, 0)
        dcopy(d, z, 1, moments, 1)
        dlaset(WHOLE, d, d, 0.0, 0.0, block, d)
        for j in range(d):
            column = pivots[j] - 1
            is_kept = j < rank[0]
            z[j] = moments[column] * inverse[column] if is_kept else 0.0
            for k in range(j + 1 if is_kept else rank[0]):
                block[k, column] = gram[j, k] * lengths[column]
        dtrsv(UPPER, TRANSPOSED, PLAIN, rank, gram, d + 1, z, 1)
        explained += dot(z, z)
    return explained


@lean_subroutine
def _mirror(matrix: Array, size: int, column: int) -> None:
    """Fill in the upper triangle of the square block that begins at this column."""
    for i in range(size):
        for j in range(i):
            matrix[j, column + i] = matrix[i, column + j]


@lean_subroutine
def _tridiagonalise(size: int, square: Array, reflectors: Array, work: Array) -> None:
    """Replace the lower triangle of a symmetric matrix by the rotation that makes it tridiagonal."""
    stride = square.shape[1]
    product = work[0]
    if size >= _LAPACK_ROWS:
        dsytrd(UPPER, size, square, stride, work[1], work[2], product, reflectors, size * size, 0)
        dorgtr(UPPER, size, square, stride, product, reflectors, size * size, 0)
        return
    _mirror(square, size, np.intp(0))  # a literal would compile it a second time
    for k in range(size - 1, 0, -1):  # Householder's reflections, each I − vvᵀ
        vector = reflectors[k, :k]
        dcopy(k, square[k], 1, vector, 1)
        total = dot(vector, vector)
        norm = math.copysign(math.sqrt(total), vector[k - 1])
        vector[k - 1] += norm
        dscal(k, 1.0 / math.sqrt(norm * vector[k - 1]) if total > _UNDERFLOW else 0.0, vector, 1)
        dgemv(PLAIN, k, k, 1.0, square, stride, vector, 1, 0.0, product, 1)
        daxpy(k, -0.5 * dot(vector, product), vector, 1, product, 1)
        for i in range(k):
            left = vector[i]
            right = product[i]
            for j in range(k):
                square[i, j] -= left * product[j] + right * vector[j]
    dlaset(WHOLE, size, size, 0.0, 1.0, square, stride)
    for k in range(1, size):
        vector = reflectors[k]
        dgemv(TRANSPOSED, k, k, 1.0, square, stride, vector, 1, 0.0, product, 1)
        for i in range(k):
            add(square[i, :k], -product[i], vector)


@lean_subroutine
def _rotate(rows: Array, targets: Array, residual: Array, bands: Any, scratch: Array) -> None:
    """Rotate one task's rows, targets and residual so that T is tridiagonal, and note its bands."""
    size, d = rows.shape
    square = scratch[0]
    work = scratch[1]
    dsyrk(UPPER, TRANSPOSED, size, d, 1.0, rows, d, 0.0, square, d + 1)
    _tridiagonalise(size, square, scratch[2], work)
    dgemm(PLAIN, PLAIN, d, size, size, 1.0, rows, d, square, d + 1, 0.0, work, d)
    dcopy(size * d, work, 1, rows, 1)
    for vector in (targets, residual):
        dgemv(TRANSPOSED, size, size, 1.0, square, d + 1, vector, 1, 0.0, work, 1)
        dcopy(size, work, 1, vector, 1)
    for k in range(size):
        row = rows[k]
        bands[k].diagonal = dot(row, row)
        bands[k].below = dot(row, rows[k + 1]) if k + 1 < size else 0.0


@lean_subroutine
def _eliminate(task: Any, bands: Any, residual: Array, strength: float, ridge: float, work: Array) -> float:
    """Turn ρ into r by Newton's method on η, which is monotone as the equation is concave.

    Returns u's penalty.
    """
    size = task.size
    eta = task.eta
    task.eta = square = slope = curvature = last = 0.0
    for _ in range(_ROOT_STEPS):
        factor = coupling = carried = 0.0
        for k in range(size):
            band = bands[k]
            pivot = 1.0 + eta * band.diagonal - factor * coupling
            work[k] = carried = residual[k] - factor * carried
            band.multiplier = factor
            band.inverse_pivot = 1.0 / pivot if pivot > 1.0 else 1.0  # exact pivots are never below 1
            coupling = eta * band.below
            factor = coupling * band.inverse_pivot
        carried = work[size] = 0.0
        for k in range(size - 1, -1, -1):
            band = bands[k]
            work[k] = carried = (work[k] - eta * band.below * carried) * band.inverse_pivot
        square = curvature = carried = earlier = 0.0
        for k in range(size):
            band = bands[k]
            value = work[k]
            product = earlier + band.diagonal * value + band.below * work[k + 1]
            earlier = band.below * value
            square += product * value
            band.direction = carried = product - band.multiplier * carried
            curvature += carried * carried * band.inverse_pivot
        if not (square > 0 and curvature > 0):
            if eta == 0:
                return 0.0
            eta = 0.0
            continue
        ratio = 0.5 * strength / math.sqrt(square)
        slope = ratio * curvature / square
        error = 1.0 - ratio - ridge * eta
        if error <= _ROOT_ERROR and eta == 0:
            return 0.0
        if abs(error) <= _ROOT_ERROR or (0 < last < _QUADRATIC_RANGE and not 0 < error < last):
            break
        last = error
        following = eta + error / (slope + ridge)
        eta = following if following > 0 else 0.0
    length = 1.0 / math.sqrt(curvature)
    for k in range(size):
        residual[k] = work[k]
        bands[k].direction *= length
    task.eta = eta
    task.removed_share = slope / (slope + ridge)
    return eta * (strength * math.sqrt(square) + ridge * eta * square)


@lean_kernel
def evaluate(
    first: int, last: int, state: Fields, shared: Array, strength: float, ridge: float, scratch: Array
) -> tuple[float, float]:
    """Eliminate these tasks' u at `shared` = [θ, P], and leave each one's Bᵀr in the state.

    Returns their loss and their penalty.
    """
    tasks, all_rows, all_bands, all_targets, correlations = state
    d = len(shared)
    weights = scratch[3, 0]
    attribute = -1
    loss = penalty = 0.0
    for t in range(first, last):
        task = tasks[t]
        size = task.size
        own = slice(task.slot, task.slot + size)
        rows = all_rows[own]
        bands = all_bands[own]
        targets = all_targets[own]
        residual = scratch[3, 1, :size]
        correlation = correlations[t]
        if task.attribute != attribute:
            attribute = task.attribute
            for j in range(d):
                weights[j] = shared[j, 0] + shared[j, attribute + 1]
        dcopy(size, targets, 1, residual, 1)
        dgemv(TRANSPOSED, d, size, -1.0, rows, d, weights, 1, 1.0, residual, 1)
        if not task.is_rotated:
            task.eta = 0.0  # it may be left from other rows
            dgemv(PLAIN, d, size, 1.0, rows, d, residual, 1, 0.0, correlation, 1)
            task.is_rotated = 4.0 * dot(correlation, correlation) > strength * strength
            if task.is_rotated:
                _rotate(rows, targets, residual, bands, scratch)
        if task.is_rotated:
            penalty += _eliminate(task, bands, residual, strength, ridge, scratch[0, 0])
            dgemv(PLAIN, d, size, 1.0, rows, d, residual, 1, 0.0, correlation, 1)
        loss += dot(residual, residual)
    return loss, penalty


@lean_kernel
def add_by_attribute(tasks: Any, correlations: Array, slopes: Array) -> None:
    """Add minus each task's gradient, 2Bᵀr, to its attribute's row of `slopes`."""
    for t in range(len(tasks)):
        add(slopes[tasks[t].attribute], 2.0, correlations[t])


@lean_kernel
def curvature(first: int, last: int, state: Fields, damping: float, hessian: Fields, work: Array) -> None:
    """Fill `hessian`, at the point last evaluated, from these tasks, which must be whole attributes.

    `damping` = 1 ignores that u can grow along itself at constant cost, which majorises; 0 gives the true
    Hessian. `work` has a column per feature, and one row more than any task.
    """
    tasks, rows, bands = state
    out, _, is_gram, features = hessian
    width = len(features)
    along = work[-1]
    kept = 0.0
    for t in range(first, last):
        task = tasks[t]
        slot = task.slot
        size = task.size
        source = rows[slot:]
        if width < rows.shape[1]:
            for k in range(size):
                for j in range(width):
                    work[k, j] = source[k, np.uintp(features[j])]
            source = work
        elif task.eta > 0:
            dcopy(size * width, source, 1, work, 1)
        if task.eta > 0:  # S = (I − removed·nnᵀ) D^-½ L⁻¹ B, for the unit vector n of `direction`
            dlaset(WHOLE, width, 1, 0.0, 0.0, along, width)
            for k in range(size):
                band = bands[slot + k]
                row = work[k]
                if k:
                    add(row, -band.multiplier, work[k - 1])
                add(along, band.inverse_pivot * band.direction, row)
            removed = 1.0 - math.sqrt(1.0 - task.removed_share * (1.0 - damping))
            for k in range(size):
                band = bands[slot + k]
                weight = removed * band.direction
                scale = math.sqrt(band.inverse_pivot)
                for j in range(width):
                    work[k, j] = scale * (work[k, j] - weight * along[j])
            source = work
        if is_gram:
            column = task.attribute * width
            dsyrk(UPPER, PLAIN, width, size, 2.0, source, width, kept, out[0, column:], out.shape[1])
            kept = 1.0
            if t == last - 1 or task.attribute != tasks[t + 1].attribute:
                _mirror(out, width, column)
                kept = 0.0
        else:
            for j in range(width):
                line = out[j, slot:]
                for k in range(size):
                    line[k] = math.sqrt(2.0) * source[k, j]
