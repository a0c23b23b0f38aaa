"""The closed forms that take Eq. 1 to a problem in W and H alone, and back.

The supplement's Eqs. 4, 12, 13 and 18, its γ and its Theorem 3 hold only for p = q. These hold for all.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from c2s_cvx._support.validation import Array, Indices

Pair = tuple[Array, Array]  # (W, H): a point of Eq. 2

_SMALLEST_DIVISOR = 1e-290  # the inverse of anything smaller is as good as infinite, and may overflow
_DYING_SHARES = (1e-5, 1e-9, 1e-13)  # of the objective: a block that costs less may be on its way to 0


def ratio(top: Array | float, bottom: Array) -> Array:
    """top / bottom, and 0 where the bottom is 0."""
    return top / np.where(bottom > _SMALLEST_DIVISOR, bottom, np.inf)


class Factors(NamedTuple):
    """A point of Eq. 1: A is (features, topics), B (views, topics) and H (topics, tasks)."""

    A: Array
    B: Array
    H: Array


@dataclass(frozen=True, eq=False)
class SplitPenalty:
    """λ1 Σ|A|^p + λ2 Σ B^q + η‖H‖². A block is the part of one topic's column that lies in one view."""

    sizes: Indices  # features in each view
    lambda1: float
    lambda2: float
    eta: float
    p: int
    q: int

    @cached_property
    def starts(self) -> Indices:
        """The first feature of each view."""
        return self.ends - self.sizes

    @cached_property
    def ends(self) -> Indices:
        """The feature after the last of each view."""
        return self.sizes.cumsum()

    @cached_property
    def view_of(self) -> Indices:
        """The view of each feature."""
        return self.expand(np.arange(len(self.sizes)))

    @cached_property
    def views(self) -> list[slice]:
        """The features of each view."""
        return list(map(slice, self.starts.tolist(), self.ends.tolist()))

    @cached_property
    def r(self) -> float:
        """With the best B, a block w costs γ‖w‖_p^r."""
        return self.p * self.q / (self.p + self.q)

    @cached_property
    def gamma(self) -> float:
        """The weight of the blocks' costs in Eq. 2."""
        p, q = self.p, self.q
        return (p + q) * (self.lambda1 / q) ** (q / (p + q)) * (self.lambda2 / p) ** (p / (p + q))

    @property
    def mu(self) -> tuple[float, float]:
        """The (μ1, μ2) for which Eq. 5 has the minimisers of Eq. 1, with ρ = B^q."""
        mu2 = self.lambda2 * (self.p + self.q) / (2 * self.p)
        return self.gamma**2 / (4 * mu2), mu2

    @property
    def combined(self) -> float:
        """λ1^(1/p)·λ2^(1/q)·η^(1/2). The best Θ depends on the three penalties through this alone."""
        return self.lambda1 ** (1 / self.p) * self.lambda2 ** (1 / self.q) * self.eta**0.5

    def expand(self, per_view: np.ndarray) -> np.ndarray:
        """Repeat each view's row for each of its features."""
        return per_view.repeat(self.sizes, axis=0)

    def combine(self, A: Array, B: np.ndarray) -> Array:
        """W = A ∘ B."""
        return A * self.expand(B)

    def view_sums(self, per_feature: Array) -> Array:
        """Add up the rows of each view."""
        return np.add.reduceat(per_feature, self.starts, axis=0)

    def masses(self, W: Array) -> Array:
        """‖w‖_p^p of every block, as (views, topics)."""
        return self.view_sums(np.abs(W) if self.p == 1 else np.square(W))

    def costs(self, W: Array) -> Array:
        """γ‖w‖_p^r of every block: the least that λ1‖α‖_p^p + λ2·β^q can be with α·β = w."""
        return self.gamma * self.masses(W) ** (self.r / self.p)

    def terms(self, A: Array, B: Array, H: Array) -> tuple[float, float, float]:
        """The penalties on A, B and H in Eq. 1."""
        return (
            self.lambda1 * float((np.abs(A) ** self.p).sum()),
            self.lambda2 * float((B**self.q).sum()),
            self.ridge(H),
        )

    def ridge(self, H: Array) -> float:
        """η‖H‖²."""
        return self.eta * float(np.square(H).sum())

    def reduced(self, W: Array, H: Array) -> float:
        """The penalty of Eq. 2: that of Eq. 1 at `factor(W)`."""
        return float(self.costs(W).sum()) + self.ridge(H)

    def best_B(self, W: Array) -> Array:
        """The B that minimises Eq. 1 while A ∘ B stays W."""
        p, q = self.p, self.q
        return (p * self.lambda1 / (q * self.lambda2) * self.masses(W)) ** (1 / (p + q))

    def weights(self, B: Array) -> Array:
        """λ1 / B^p: each block's weight on Σ|W|^p while B is fixed. It is infinite where B is 0."""
        powers = B**self.p / self.lambda1
        return np.divide(1.0, powers, out=np.full(B.shape, np.inf), where=powers > _SMALLEST_DIVISOR)

    def best_rho(self, W: Array) -> Array:
        """The ρ that minimises Eq. 5 (Eq. 6)."""
        return self.best_B(W) ** self.q

    def factor(self, W: Array, B: Array | None = None) -> tuple[Array, Array]:
        """The cheapest (A, B) with A ∘ B = W, or the A that goes with a given B."""
        B = self.best_B(W) if B is None else B
        return ratio(W, self.expand(B)), B

    def pruned(self, W: Array, H: Array, objective: float) -> Iterator[Pair]:
        """The point without the blocks that may be dying away, and then without fewer of them."""
        costs = self.costs(W)
        for share in _DYING_SHARES:
            kept = costs > share * objective
            if costs[~kept].any():
                yield self.combine(W, kept), H

    def balance(self, W: Array, H: Array) -> Pair:
        """Rescale each topic between W and H to its least penalty. W H does not change."""
        shares = ratio(np.square(H).sum(axis=1), self.costs(W).sum(axis=0))
        scales = (2 * self.eta / self.r * shares) ** (1 / (self.r + 2))
        return W * scales, ratio(H, scales[:, None])
