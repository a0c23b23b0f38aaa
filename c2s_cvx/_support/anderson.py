"""Anderson extrapolation of a fixed-point iteration x → g(x), for Python and for kernels.

Of the latest iterates g(x_i) it takes the affine combination whose steps g(x_i) − x_i cancel as nearly as
they can. The result may be worse than the last iterate, so every caller tests it before keeping it.

A kernel owns three arrays: `iterates` (memory, any length), `steps` (memory, any length) and
`workspace(memory)`. It writes its n-th pair, counted from 1, to row (n − 1) % memory of the first two, calls
`record(steps, n, work)`, and then `extrapolate(iterates, n, work, ridge, out)` whenever it wants a proposal.
Counting from 1 again forgets the past. Neither function allocates. Python code uses the class `Anderson`.
"""

import numpy as np

from c2s_cvx._support.compiled import lean_kernel
from c2s_cvx._support.validation import Array

_SMALLEST_SQUARE = 1e-200  # a shorter step has converged, and its products would underflow
_BLOCK = 1024  # entries combined at a time, so that they stay in the cache


def workspace(memory: int) -> Array:
    """Room for the steps' inner products, their Cholesky factor and the combination's weights."""
    return np.empty((2 * memory + 1, memory))


@lean_kernel
def record(steps: Array, count: int, work: Array) -> None:
    """Update the inner products after the `count`-th step has been written to its row of `steps`."""
    memory = work.shape[1]
    newest = (count - 1) % memory
    for other in range(min(count, memory)):
        total = 0.0
        for i in range(steps.shape[1]):
            total += steps[other, i] * steps[newest, i]
        work[newest, other] = work[other, newest] = total


@lean_kernel
def extrapolate(iterates: Array, count: int, work: Array, ridge: float, out: Array) -> bool:
    """Write the best combination of the iterates' first len(out) entries to `out`, and say if there is one.

    `ridge` is added to the inner products, relative to their diagonal: larger is more cautious.
    """
    memory = work.shape[1]
    used, newest = min(count, memory), (count - 1) % memory
    if used < 2 or not work[newest, newest] > _SMALLEST_SQUARE:
        return False
    factor, weights = work[memory:], work[2 * memory]
    for i in range(used):  # factorise as L Lᵀ, and solve L z = 1 on the way
        weights[i] = 1.0
        for j in range(i + 1):
            rest = work[i, j]
            for k in range(j):
                rest -= factor[i, k] * factor[j, k]
            if j < i:
                factor[i, j] = rest / factor[j, j]
                weights[i] -= factor[i, j] * weights[j]
            else:
                factor[i, i] = (max(rest, 0.0) + max(ridge * work[i, i], _SMALLEST_SQUARE)) ** 0.5
        weights[i] /= factor[i, i]
    total = 0.0
    for i in range(used - 1, -1, -1):
        for j in range(i + 1, used):
            weights[i] -= factor[j, i] * weights[j]
        weights[i] /= factor[i, i]
        total += weights[i]
    if not 0.0 < total < np.inf:
        return False
    # Combining differences from the newest iterate keeps large weights from amplifying rounding.
    for first in range(0, len(out), _BLOCK):
        block, last = out[first : first + _BLOCK], iterates[newest, first:]
        for i in range(len(block)):
            block[i] = last[i]
        for other in range(used):
            if other != newest:
                weight, earlier = weights[other] / total, iterates[other, first:]
                for i in range(len(block)):
                    block[i] += weight * (earlier[i] - last[i])
    return True


class Anderson:
    """The latest `memory` iterates and steps of one iteration, whose shapes must not change."""

    def __init__(self, iterate_size: int, step_size: int, memory: int, ridge: float) -> None:
        self.iterates, self.steps = np.empty((memory, iterate_size)), np.empty((memory, step_size))
        self.work, self.ridge, self.count = workspace(memory), ridge, 0

    def forget(self) -> None:
        """Start again, after a jump that the iteration itself did not make."""
        self.count = 0

    def propose(self, iterate: Array, step: Array) -> Array | None:
        """Remember g(x) and the step g(x) − x, in any metric. Returns the extrapolation, if there is one."""
        row, self.count = self.count % len(self.steps), self.count + 1
        self.iterates[row], self.steps[row] = iterate.ravel(), step.ravel()
        record(self.steps, self.count, self.work)
        out = np.empty(iterate.size)
        found = extrapolate(self.iterates, self.count, self.work, self.ridge, out)
        return out.reshape(iterate.shape) if found else None
