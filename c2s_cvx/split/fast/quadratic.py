"""The loss as a quadratic in Θ on a set of features: exact for the squared loss, else Newton's model."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from c2s_cvx._support.validation import Array, Indices, require_size
from c2s_cvx.losses import SMOOTH_LOSSES, Squared
from c2s_cvx.split.problem import SplitProblem

_CHEAP_ENTRIES = 25_000_000  # of Gram matrices
_DRIFT = 0.1  # the relative change of curvature up to which Gram matrices are reused
_FLOPS_PER_CALL = 10**10  # BLAS cannot be interrupted, so long products go in pieces


@dataclass(frozen=True, eq=False)
class Quadratic:
    """constant + Σ_t (θ_tᵀ G_t θ_t − 2·linear[t]·θ_t), where Θ is zero outside `features`."""

    features: Indices
    views: Indices  # of each of those features
    grams: Array  # (features, tasks, features), or with just one G where they are all the same
    linear: Array
    constant: float

    @property
    def shared(self) -> bool:
        return self.grams.shape[1] == 1

    @property
    def diagonals(self) -> Array:
        return self.grams.diagonal(axis1=0, axis2=2)

    @cached_property
    def order(self) -> Indices:
        """A fixed shuffle: neighbouring features are often alike, which slows sweeps in plain order."""
        return np.random.default_rng(0).permutation(len(self.features))

    def state(self, W: Array) -> Array:
        """What the kernels work on: each column w of W, followed by every G w."""
        state = np.empty((W.shape[1], 1 + self.grams.shape[1], len(W)))
        state[:, 0] = W.T
        state[:, 1:] = (state[:, 0] @ self.grams.reshape(len(W), -1)).reshape(len(state), -1, len(W))
        return state

    def couplings(self, H: Array) -> Array:
        """Σ h_t h_tᵀ over the tasks of each Gram matrix."""
        return (H @ H.T)[:, :, None] if self.shared else np.multiply(H[:, None], H, order="C")

    def residuals(self, state: Array, H: Array) -> Array:
        """linear[t] − G_t θ_t for each task: minus half the gradient in Θᵀ."""
        return self.linear - (H.T @ state[:, 1] if self.shared else np.einsum("kt,kti->ti", H, state[:, 1:]))

    def value(self, Theta: Array) -> float:
        """The model at Θ, given as (tasks, features)."""
        return self.constant + float(((self.times(Theta) - 2 * self.linear) * Theta).sum())

    def times(self, Theta: Array) -> Array:
        """Each G_t θ_t, with Θ and the result as (tasks, features)."""
        return Theta @ self.grams[:, 0] if self.shared else (Theta[:, None] @ self.grams.swapaxes(0, 1))[:, 0]


class Expansions:
    """Makes quadratic models of one data set's loss, and keeps the Gram matrices while they serve.

    Where p = 1 and a model of all features would be dear, it covers a working set of them.
    """

    def __init__(self, problem: SplitProblem) -> None:
        self.problem, self.loss = problem, SMOOTH_LOSSES[problem.loss]
        self.squared, d = isinstance(self.loss, Squared), problem.n_features
        self.count = len(problem.rows.designs) if self.squared else problem.n_tasks
        affordable = max(_CHEAP_ENTRIES, sum(X.size for X in problem.rows.designs))
        self.capacity = d if problem.p == 2 else min(d, max(100, math.isqrt(affordable // self.count)))
        self._require_size(self.capacity)
        self.complete = problem.p == 2 or (self.squared and self.capacity == d)
        self.last: Quadratic | None = None
        self.centred: Quadratic  # the last model, in the change of Θ: its linear term has not been rounded
        self.curvature = np.zeros(1)  # of each row, in the last Gram matrices
        self.exact: Quadratic | None = None  # the loss itself, where one model holds for every Θ
        if self.squared and self.complete:
            features, linear = np.arange(d), problem.correlations(problem.rows.y).T.copy()
            grams, views = self._grams(features, None), problem.penalty.view_of
            self.exact = self.last = Quadratic(features, views, grams, linear, problem.null_objective)

    def about(
        self, W: Array, H: Array, weights: Array, damping: float = 0.0, reuse: bool = True
    ) -> Quadratic:
        """A model with the raw rows' value and gradient at W H. `weights` are the blocks' weights on |W|.

        `damping` moves the curvature from the true one (0) to its bound (1), for a model above the loss.
        """
        problem, y, last = self.problem, self.problem.rows.y, self.last
        fitted = problem.fitted_by(Theta := W @ H)
        slopes = 0.5 * problem.correlations(self.loss.dual(y, fitted))
        needed, wanted = self._working_set(W, H, weights, slopes)
        curvature = (1 - damping) * self.loss.curvature(y, fitted) + damping * self.loss.max_curvature
        fresh = reuse and np.abs(curvature - self.curvature).sum() <= _DRIFT * curvature.sum()
        if last is not None and (self.squared or fresh) and np.isin(needed, last.features).all():
            features, grams = last.features, last.grams
        else:
            features, grams = wanted, self._grams(wanted, None if self.squared else curvature)
            self.curvature = curvature
        centre, slopes = Theta[features].T.copy(), slopes[features].T.copy()
        model = Quadratic(features, problem.penalty.view_of[features], grams, slopes, 0)
        self.centred, linear = model, slopes + model.times(centre)
        constant = problem.total_loss(fitted) + float(((linear + slopes) * centre).sum())
        self.last = replace(model, linear=linear, constant=constant)
        return self.last

    def _working_set(self, W: Array, H: Array, weights: Array, slopes: Array) -> tuple[Indices, Indices]:
        """The features that are in use or most want to be, and those with some likely to follow."""
        penalty, everything = self.problem.penalty, np.arange(len(W))
        if self.complete:
            return everything, everything
        used = np.abs(W).max(axis=1) > 0
        urges = np.where(used, 0.0, (2 * np.abs(slopes @ H.T) / penalty.expand(weights)).max(axis=1))
        keenest = np.argsort(-urges)[: max(20, used.sum() // 2)]
        used[keenest[urges[keenest] > 1]] = True
        needed = np.flatnonzero(used)
        used[keenest[urges[keenest] > 0.7]] = True
        strengths = np.square(slopes).sum(axis=1)
        for view in penalty.views:  # so that blocks and topics out of use can come back
            used[view.start + np.argsort(-strengths[view])[:10]] = True
        return needed, np.flatnonzero(used)

    def _require_size(self, features: int) -> None:
        require_size("the Gram matrices of the features in use", (self.count, features, features))

    def _grams(self, features: Indices, curvature: Array | None) -> Array:
        problem, rows = self.problem, self.problem.rows
        self._require_size(len(features))
        designs = [X if len(features) == problem.n_features else X[:, features] for X in rows.designs]
        grams = np.empty((len(features), self.count, len(features)))
        height = max(_FLOPS_PER_CALL // len(features) ** 2, 16)
        for task in range(self.count):
            X, out = designs[task % len(designs)], grams[:, task]
            if curvature is not None:
                X = X * np.sqrt(0.5 * curvature[rows.tasks[task], None])
            np.matmul(X[:height].T, X[:height], out=out)
            for start in range(height, len(X), height):
                out += X[start : start + height].T @ X[start : start + height]
        grams *= 1 / problem.n_views**2
        return grams
