"""For p = 2 the penalty ignores rotations within a view, so a shared X can be put on its principal axes.

A sweep then solves each block exactly, and a view keeps no more columns than X has rows.
"""

import copy
from dataclasses import replace

import numpy as np

from c2s_cvx._support.validation import Array, frozen, require_size
from c2s_cvx.split.problem import SplitProblem

_MAX_WIDTH = 1_500  # the factorisation of a view with more rows and columns than this would hold up Ctrl-C


class PrincipalAxes:
    """An orthonormal basis of each view's row space, and the problem in those coordinates."""

    def __init__(self, problem: SplitProblem) -> None:
        X, self.views = problem.rows.designs[0], problem.penalty.views
        widths = [min(size, len(X)) if len(X) <= _MAX_WIDTH else size for size in problem.view_sizes]
        require_size("the Gram matrix of the features", (sum(widths), sum(widths)))
        self.bases = [_basis(X[:, view]) for view in self.views]
        self.sizes = frozen(np.array(widths))
        self.rows = replace(problem.rows, designs=(frozen(np.ascontiguousarray(self.forward(X.T).T)),))

    def rotated(self, problem: SplitProblem) -> SplitProblem:
        other = copy.copy(problem)
        other.rows, other.penalty = self.rows, replace(problem.penalty, sizes=self.sizes)
        other.view_sizes, other.n_features = tuple(self.sizes.tolist()), int(self.sizes.sum())
        return other

    def forward(self, W: Array) -> Array:
        parts = zip(self.bases, self.views, strict=True)
        return np.vstack([W[view] if basis is None else basis.T @ W[view] for basis, view in parts])

    def back(self, W: Array) -> Array:
        parts = zip(self.bases, np.split(W, np.cumsum(self.sizes)[:-1]), strict=True)
        return np.vstack([part if basis is None else basis @ part for basis, part in parts])


def _basis(X: Array) -> Array | None:
    if min(X.shape) > _MAX_WIDTH:
        return None
    if len(X) < X.shape[1]:
        return np.linalg.svd(X, full_matrices=False)[2].T
    return np.linalg.eigh(X.T @ X)[1]
