"""Which columns a descent works on, and whether Gram matrices or the raw rows stand behind it."""

import math

import numpy as np

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.split.fast.coordinate import CoordinateDescent, TaskGrams
from c2s_cvx.split.fast.descent import ReducedDescent
from c2s_cvx.split.fast.quasi_newton import QuasiNewtonDescent
from c2s_cvx.split.problem import SplitProblem

_CHEAP_ENTRIES = 25_000_000  # of Gram matrices: 200 MB. X's own size is always allowed.
_LEAST_CAPACITY = 100  # features: with fewer, the working set would change at every turn
_FEWEST_ENTERING = 20  # features at a time; more where many are in use
_NEARLY_ENTERING = 0.7  # of the slope at which a feature enters: taking these in saves a later change
_SPARES_PER_VIEW = 10  # so that blocks and topics out of use can come back
_MOST = 0.7  # a working set with this share of the features is not worth its copy of X
_MAX_WIDTH = 1_500  # the factorisation of a view with more rows and columns than this would hold up Ctrl-C
_NULL = 1e-12  # of the lengths of the columns that an axis combines: a shorter axis is rounding error


class PrincipalAxes:
    """For p = 2 the penalty ignores rotations within a view, so each view may take any orthonormal basis.

    A view then needs no more columns than there are rows. On the principal axes of a shared X, a sweep also
    solves each block exactly. A view that gains nothing has None for its basis.
    """

    def __init__(self, problem: SplitProblem) -> None:
        self.views = problem.penalty.views
        self.bases = [_basis(problem.rows.designs, view) if problem.p == 2 else None for view in self.views]
        self.rotated = problem
        if any(basis is not None for basis in self.bases):
            widths = zip(self.bases, problem.view_sizes, strict=True)
            sizes = np.array([size if basis is None else basis.shape[1] for basis, size in widths])
            rows = problem.rows.with_designs(self.forward(X.T).T.copy() for X in problem.rows.designs)
            self.rotated = problem.on_rows(rows, sizes)

    def forward(self, W: Array) -> Array:
        """A matrix with a row per feature, in the new coordinates."""
        parts = zip(self.bases, self.views, strict=True)
        return np.vstack([W[view] if basis is None else basis.T @ W[view] for basis, view in parts])

    def back(self, W: Array) -> Array:
        """The inverse of `forward`."""
        parts = zip(self.bases, self.rotated.penalty.views, strict=True)
        return np.vstack([W[view] if basis is None else basis @ W[view] for basis, view in parts])


def _basis(designs: tuple[Array, ...], view: slice) -> Array | None:
    height = sum(map(len, designs))
    width = view.stop - view.start
    if min(height, width) > _MAX_WIDTH or (height >= width and len(designs) > 1):
        return None
    X = np.vstack([X[:, view] for X in designs])
    basis = np.linalg.svd(X, full_matrices=False)[2].T if height < width else np.linalg.eigh(X.T @ X)[1]
    # Repeated rows or columns leave axes along which X is rounding error. One axis stays, even so.
    matters = np.linalg.norm(X @ basis, axis=0) > _NULL * np.linalg.norm(X, axis=0) @ np.abs(basis)
    return basis[:, matters] if matters.any() else basis[:, :1]


class FeatureSet:
    """What depends on the data alone, for all features or, where p = 1 and they are many, for a working set.

    `capacity` is the number of features whose Gram matrices are cheap.
    """

    def __init__(self, problem: SplitProblem) -> None:
        self.whole = problem
        affordable = max(_CHEAP_ENTRIES, sum(X.size for X in problem.rows.designs))
        self.capacity = max(_LEAST_CAPACITY, math.isqrt(affordable // len(problem.rows.distinct_designs)))
        self.features = np.empty(0, np.intp)
        self.grams: TaskGrams | None = None
        self.uses_grams = problem.is_least_squares
        # How many features a start may use. A sparse answer needs no more than there are rows.
        self.room = min(self.capacity // 2, max(len(problem.rows.y), _LEAST_CAPACITY))
        if problem.p == 2 or problem.n_features <= self.capacity:
            self._select(np.arange(problem.n_features))
            self.room = problem.n_features

    @property
    def is_complete(self) -> bool:
        return len(self.features) == self.whole.n_features

    def descent(self, problem: SplitProblem, W: Array, H: Array, B: Array | None = None) -> ReducedDescent:
        """A descent on the present features, under this problem's penalties. W has a row for each of them."""
        problem = problem.on_rows_of(self.part)
        if self.grams and self.uses_grams:
            return CoordinateDescent(self.grams, problem, W, H, B)
        return QuasiNewtonDescent(problem, W, H, B)

    def cover(self, problem: SplitProblem, W: Array, H: Array, B: Array | None = None) -> bool:
        """Take in the features that W uses and those that most want to enter. Says if any was missing."""
        if self.is_complete:
            return False
        penalty = problem.penalty
        slopes = problem.correlations(problem.dual_at(problem.fitted_by(W @ H)))
        weights = penalty.expand(penalty.weights(penalty.best_B(W) if B is None else B))
        chosen = np.count_nonzero(W, axis=1) > 0
        violations = np.where(chosen, 0.0, (np.abs(slopes @ H.T) / weights).max(axis=1))
        worst = np.argsort(-violations)[: max(_FEWEST_ENTERING, chosen.sum() // 2)]
        chosen[worst[violations[worst] > 1]] = True
        if len(self.features) and chosen[self.features].sum() == chosen.sum():
            return False
        chosen[worst[violations[worst] > _NEARLY_ENTERING]] = True
        strengths = np.square(slopes).sum(axis=1)
        for view in penalty.views:
            chosen[view.start + np.argsort(-strengths[view])[:_SPARES_PER_VIEW]] = True
        self._select(np.flatnonzero(chosen | (chosen.mean() > _MOST)))
        return True

    def _select(self, features: Indices) -> None:
        self.features = features
        self.part = self.whole
        if not self.is_complete:
            rows = self.whole.rows.with_designs(X.take(features, axis=1) for X in self.whole.rows.designs)
            self.part = self.whole.on_rows(rows, np.bincount(self.whole.penalty.view_of[features]))
        self.grams = None  # the old ones are freed first
        if self.uses_grams and len(features) <= self.capacity:
            self.grams = TaskGrams(self.part)
