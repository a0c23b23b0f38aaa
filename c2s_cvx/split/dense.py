"""Small dense linear algebra, compiled: Cholesky factors, and quadratic steps that keep signs."""

import numpy as np

from c2s_cvx._support.compiled import kernel, subroutine
from c2s_cvx._support.sums import add, dot
from c2s_cvx._support.validation import Array

_DAMPING_ATTEMPTS = 9
_DROP_FLOPS = 10**9  # the most that one step spends on entries that reach zero


@subroutine
def factorise(matrix: Array, ridge: float, relative_ridge: float, factor: Array) -> None:
    """The Cholesky factor of a semidefinite matrix plus a ridge, which no pivot is allowed to fall below."""
    for i in range(len(factor)):
        floor = max(ridge, relative_ridge * matrix[i, i])
        for j in range(i + 1):
            rest = matrix[i, j] - dot(factor[i, :j], factor[j])
            factor[i, j] = rest / factor[j, j] if j < i else (max(rest, 0.0) + floor) ** 0.5


@subroutine
def solve_factored(factor: Array, size: int, x: Array) -> None:
    """Overwrite x with (L Lᵀ)⁻¹ x, for the leading `size` rows of the lower-triangular L."""
    for i in range(size):
        x[i] = (x[i] - dot(factor[i, :i], x)) / factor[i, i]
    for i in range(size - 1, -1, -1):
        x[i] /= factor[i, i]
        add(x[:i], -x[i], factor[i])


def minimise_signed(
    hessian: Array, negative_gradient: Array, x: Array, signs: Array, concavity: Array | float = 0.0
) -> Array:
    """A step δ that lowers ½δᵀ·hessian·δ − negative_gradientᵀδ and keeps the signs of x + δ.

    A sign of 0 leaves its entry free. `hessian` is overwritten: it is damped until it has a Cholesky factor.
    `concavity` is the size of the negative curvature to expect, which can be far below the diagonal.
    """
    diagonal = np.abs(hessian.diagonal())
    diagonal = np.where(diagonal > 0, diagonal, diagonal.max() or 1.0)
    for attempt in range(_DAMPING_ATTEMPTS):
        against_rounding = 1e-15 * 30**attempt * diagonal
        hessian.flat[:: len(x) + 1] += against_rounding + (attempt > 0) * 3e-4 * 10**attempt * concavity
        try:
            factor = np.linalg.cholesky(hessian)
        except np.linalg.LinAlgError:
            continue
        step = _signed_step(factor, negative_gradient.copy(), x.copy(), signs, _DROP_FLOPS // len(x) ** 2)
        if np.isfinite(step).all():
            return step
    return np.zeros_like(x)


@kernel
def _signed_step(factor: Array, rest: Array, x: Array, signs: Array, max_drops: int) -> Array:
    """A step δ that lowers ½δᵀ L Lᵀ δ − restᵀδ while x + δ keeps `signs` (0 leaves an entry free).

    It heads for the minimum, and drops each entry that reaches zero on the way. It overwrites L and `rest`.
    """
    size = len(x)
    step, direction, free = np.zeros(size), np.empty(size), np.empty(size, np.intp)
    cosines, sines = np.empty(size), np.empty(size)
    for i in range(size):
        free[i] = i
    for _ in range(max_drops + 1):
        for i in range(size):
            direction[i] = rest[i]
        solve_factored(factor, size, direction)
        length, dropped = 1.0, -1
        for i in range(size):
            room, speed = (x[free[i]] + step[free[i]]) * signs[free[i]], -direction[i] * signs[free[i]]
            if speed > 0.0 and room < length * speed:
                length, dropped = max(room / speed, 0.0), i
        for i in range(size):
            step[free[i]] += length * direction[i]
            rest[i] *= 1.0 - length
        if dropped < 0:
            break
        step[free[dropped]] = -x[free[dropped]]
        size -= 1
        for i in range(dropped, size):  # delete a row of L, and rotate it back to triangular
            free[i], rest[i], carried = free[i + 1], rest[i + 1], factor[i + 1, dropped]
            for j in range(dropped):
                factor[i, j] = factor[i + 1, j]
            for j in range(dropped, i):
                factor[i, j] = cosines[j] * carried + sines[j] * factor[i + 1, j + 1]
                carried = cosines[j] * factor[i + 1, j + 1] - sines[j] * carried
            factor[i, i] = (carried * carried + factor[i + 1, i + 1] ** 2) ** 0.5
            cosines[i], sines[i] = carried / factor[i, i], factor[i + 1, i + 1] / factor[i, i]
    return step
