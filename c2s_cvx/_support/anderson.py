"""Anderson extrapolation of a fixed-point iteration x → g(x).

Of the latest iterates g(x_i) it takes the affine combination whose steps g(x_i) − x_i cancel as nearly as
they can. The result may be worse than the last iterate, so every caller tests it before keeping it.
"""

import numpy as np
from scipy.linalg.lapack import dposv

from c2s_cvx._support.validation import Array


class Anderson:
    """The changes between the latest `memory` iterates of one iteration, and between their steps.

    `ridge` is relative to the steps' squared lengths. It bounds the weights where the steps hardly change.
    """

    def __init__(self, iterate_size: int, step_size: int, memory: int, ridge: float) -> None:
        self.iterate_changes = np.empty((memory - 1, iterate_size))
        self.step_changes = np.empty((memory - 1, step_size))
        self.products = np.empty((memory - 1, memory - 1))
        self.ridge = ridge
        self.forget()

    def forget(self) -> None:
        """Start again, after a jump that the iteration itself did not make."""
        self.last: tuple[Array, Array] | None = None
        self.count = 0

    def propose(self, iterate: Array, step: Array) -> Array | None:
        """Remember g(x) and the step g(x) − x, in any metric. Returns the extrapolation, if there is one."""
        before = self.last
        self.last = flat, step = iterate.flatten(), step.flatten()
        if before is None:
            return None
        row = self.count % len(self.products)
        self.count += 1
        used = slice(self.count)
        np.subtract(flat, before[0], out=self.iterate_changes[row])
        change = np.subtract(step, before[1], out=self.step_changes[row])
        self.products[row, used] = self.products[used, row] = self.step_changes[used] @ change
        self.products[row, row] += self.ridge * (self.products[row, row] + step @ step)
        _, weights, failure = dposv(self.products[used, used], self.step_changes[used] @ step)
        return None if failure else (flat - weights @ self.iterate_changes[used]).reshape(iterate.shape)
