"""The squared loss through Gram matrices, and its points and expansions."""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.split.expansion import Expansion
from c2s_cvx.split.fast import kernels
from c2s_cvx.split.problem import SplitProblem

_FLOPS_PER_CALL = 10**10  # BLAS cannot be interrupted, so long products go in pieces


def count_grams(problem: SplitProblem) -> int:
    """One Gram matrix serves all tasks if they share their design and their weights."""
    return 1 if problem.rows.alike else problem.n_tasks


@lru_cache(maxsize=16)
def _sweep_order(n_features: int) -> Indices:
    """A fixed shuffle: neighbouring features are often alike, which slows sweeps in plain order."""
    return np.random.default_rng(0).permutation(n_features)


class Grams:
    """The squared loss as constant + Σ_t (θ_tᵀ G_t θ_t − 2·linear[t]·θ_t).

    `matrices` is (features, tasks, features), with a single G in place of the tasks' where they are alike.
    """

    def __init__(self, problem: SplitProblem) -> None:
        rows, n_features = problem.rows, problem.n_features
        self.constant = problem.null_objective
        self.linear = np.ascontiguousarray(problem.correlations(rows.weighted(rows.y)).T)
        self.matrices = np.empty((n_features, count_grams(problem), n_features))
        self.shared = rows.alike
        height = max(_FLOPS_PER_CALL // n_features**2, 16)
        for task, X in enumerate(problem.Xs[: self.matrices.shape[1]]):
            if rows.weights is not None:
                X = X * np.sqrt(rows.weights[rows.tasks[task], None])
            np.matmul(X[:height].T, X[:height], out=self.matrices[:, task])
            for start in range(height, len(X), height):
                self.matrices[:, task] += X[start : start + height].T @ X[start : start + height]
        self.matrices *= 1 / problem.n_views**2
        self.diagonals = self.matrices.diagonal(axis1=0, axis2=2).copy()
        self.diagonals_by_feature = self.diagonals.T.copy()
        self.mean_diagonal = self.diagonals.mean(axis=0)
        self.order = _sweep_order(n_features)

    def state(self, W: Array) -> Array:
        """What the kernels work on: each column w of W, followed by every G w."""
        state = np.zeros((W.shape[1], 1 + self.matrices.shape[1], len(W)))
        kernels.add_to_state(self.matrices, state, W.T.copy())
        return state

    def times(self, Theta: Array) -> Array:
        """Each G_t θ_t, with Θ and the result as (tasks, features)."""
        if self.shared:
            return Theta @ self.matrices[:, 0]
        return (Theta[:, None] @ self.matrices.swapaxes(0, 1))[:, 0]


class GramIterate(NamedTuple):
    """An `Iterate` that is balanced once its state is multiplied by `scales`. H and `weights` already are."""

    value: float
    loss: float
    cost: float
    noise: float
    state: Array
    scales: Array
    weights: Array
    H: Array

    @property
    def W(self) -> Array:
        return self.state[:, 0].T * self.scales


class GramExpansion(Expansion):
    """The expansion of the squared loss, which is exact."""

    def __init__(self, grams: Grams, view_of: Indices, point: GramIterate) -> None:
        self.grams, self.view_of, self.state = grams, view_of, point.state * point.scales[:, None, None]
        self.W, self.H = self.state[:, 0].T, point.H

    @cached_property
    def residuals(self) -> Array:
        if self.grams.shared:
            return self.grams.linear - self.H.T @ self.state[:, 1]
        return self.grams.linear - np.einsum("kt,kti->ti", self.H, self.state[:, 1:])

    @property
    def diagonals(self) -> Array:
        return self.grams.diagonals

    @property
    def products(self) -> Array:
        return self.state[:, 1:].swapaxes(0, 1)

    def hessian(self, topics: Indices, features: Indices) -> Array:
        hessian = np.zeros((len(topics), len(topics)))
        kernels.support_hessian(self.grams.matrices, self.H, topics, features, hessian)
        return hessian

    def block_curvatures(self, directions: Array) -> Array:
        curvatures = np.zeros((self.view_of[-1] + 1, len(self.H)))
        kernels.block_curvatures(self.grams.matrices, self.H, directions.T.copy(), self.view_of, curvatures)
        return curvatures

    def curvature_along(self, w: Array, h: Array) -> float:
        return float((np.square(h) * (self.grams.state(w[:, None])[0, 1:] @ w)).sum())
