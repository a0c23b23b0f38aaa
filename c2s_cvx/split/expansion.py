"""The loss to second order about a point Θ = W H: what Newton steps and the search for blocks need."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.split.objective import SplitObjective

_ROWS_PER_CALL = 2_000  # of a product that forms a Hessian: it bounds the memory, and the wait for Ctrl-C


class Expansion(ABC):
    """loss(Θ + Δ) ≈ loss(Θ) + Σ_t (δ_tᵀ G_t δ_t − 2·residuals[t]·δ_t), so derivatives are halved.

    Arrays with an entry per task have a single one where every G_t is the same.
    """

    W: Array
    H: Array

    @property
    @abstractmethod
    def residuals(self) -> Array:
        """Minus half the gradient in Θ, as (tasks, features)."""

    @property
    @abstractmethod
    def diagonals(self) -> Array:
        """The diagonal of each G_t, or an estimate of it, as (tasks, features)."""

    @property
    @abstractmethod
    def products(self) -> Array:
        """Each G_t W, as (tasks, topics, features)."""

    @property
    def task_hessians(self) -> Array:
        """Each Wᵀ G_t W."""
        return self.products @ self.W

    @abstractmethod
    def hessian(self, topics: Indices, features: Indices) -> Array:
        """In these entries of W, which are sorted by topic. Only its lower triangle need be right."""

    @abstractmethod
    def block_curvatures(self, directions: Array) -> Array:
        """The curvature along each block of `directions`, which is shaped like W, as (views, topics)."""

    @abstractmethod
    def curvature_along(self, w: Array, h: Array) -> float:
        """The curvature along Δ = w hᵀ."""

    def entry_curvatures(self) -> Array:
        """The curvature in each entry of W, from `diagonals`, as (topics, features)."""
        squares = np.square(self.H)
        return (squares.sum(axis=1, keepdims=True) if len(self.diagonals) == 1 else squares) @ self.diagonals


class RowExpansion(Expansion):
    """The expansion of any smooth loss, from the raw rows. No matrix over all pairs of features is formed."""

    def __init__(self, problem: SplitObjective, W: Array, H: Array) -> None:
        self.problem, self.rows, self.W, self.H = problem, problem.rows, W, H
        self.projected = self.rows.projected(W / problem.n_views)
        self.fitted = self.projected.apply(H)
        # G_t = X_tᵀ diag(row_curvatures) X_t, with the 1/V of the fitted values taken in.
        self.row_curvatures = problem.curvature_at(self.fitted) / (2 * problem.n_views**2)
        self.by_task = self.rows.split(self.row_curvatures)

    @cached_property
    def residuals(self) -> Array:
        return 0.5 * self.problem.correlations(self.problem.dual_at(self.fitted)).T

    @cached_property
    def diagonals(self) -> Array:
        totals = self.rows.total_weights
        means = self.rows.task_sums(self.row_curvatures) / np.where(totals > 0, totals, 1.0)
        return means[:, None] * self.rows.weighted_squares

    @cached_property
    def products(self) -> Array:
        tasks = zip(self.problem.Xs, self.projected.task_designs, self.by_task, strict=True)
        return self.problem.n_views * np.array([(F.T * curvatures) @ X for X, F, curvatures in tasks])

    @property
    def task_hessians(self) -> Array:
        return self.problem.n_views**2 * np.array(list(self.projected.grams(self.row_curvatures)))

    def task_curvatures(self) -> Array:
        """The curvature in each entry of H."""
        squares = replace(self.rows, designs=tuple(np.square(F) for F in self.projected.designs))
        return self.problem.n_views**2 * squares.adjoint(self.row_curvatures)

    def hessian(self, topics: Indices, features: Indices) -> Array:
        hessian, H = np.zeros((len(topics), len(topics))), self.H
        if not self.rows.shared:
            for X, curvatures, h in zip(self.rows.designs, self.by_task, H.T, strict=True):
                for piece in _pieces(len(X)):
                    columns = X[piece][:, features] * h[topics] * np.sqrt(curvatures[piece, None])
                    hessian += columns.T @ columns
            return hessian
        X, curvatures = self.rows.designs[0], self.row_curvatures.reshape(H.shape[1], -1)
        ends = np.searchsorted(topics, np.arange(len(H) + 1))
        for piece in _pieces(len(X)):
            columns = X[piece].T[features]
            for topic, (start, end) in enumerate(pairwise(ends)):
                couplings = (H * H[topic]) @ curvatures[:, piece]  # of this topic with each, row by row
                hessian[start:end, :end] += columns[start:end] @ (columns[:end] * couplings[topics[:end]]).T
        return hessian

    def block_curvatures(self, directions: Array) -> Array:
        designs, squares = self.rows.designs, np.square(self.H.T)
        if self.rows.shared:
            couplings = [self.row_curvatures.reshape(len(squares), -1).T @ squares]
        else:
            couplings = [np.outer(*task) for task in zip(self.by_task, squares, strict=True)]
        curvatures = np.zeros((self.problem.n_views, len(self.H)))
        for view, features in enumerate(self.problem.penalty.views):
            for X, coupling in zip(designs, couplings, strict=True):
                curvatures[view] += (np.square(X[:, features] @ directions[features]) * coupling).sum(axis=0)
        return curvatures

    def curvature_along(self, w: Array, h: Array) -> float:
        return float(self.row_curvatures @ np.square(self.rows.projected(w[:, None]).apply(h[None])))


def _pieces(n_rows: int) -> list[slice]:
    return [slice(start, start + _ROWS_PER_CALL) for start in range(0, n_rows, _ROWS_PER_CALL)]
