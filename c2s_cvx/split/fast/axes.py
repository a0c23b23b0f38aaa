"""For p = 2 the penalty ignores rotations within a view, so each view may take any orthonormal basis.

A view then needs no more columns than there are rows. On the principal axes of a shared X, a sweep also
solves each block exactly.
"""

from dataclasses import replace

import numpy as np

from c2s_cvx._support.validation import Array, frozen
from c2s_cvx.split.problem import SplitProblem

_MAX_WIDTH = 1_500  # the factorisation of a view with more rows and columns than this would hold up Ctrl-C
_NULL = 1e-12  # of the lengths of the columns that an axis combines


class PrincipalAxes:
    """An orthonormal basis of the rows' span in each view that gains by one, and the problem in those."""

    def __init__(self, problem: SplitProblem) -> None:
        rows, self.views = problem.rows, problem.penalty.views
        self.bases = [_basis(rows.designs, view) if problem.p == 2 else None for view in self.views]
        self.is_identity = all(basis is None for basis in self.bases)
        if not self.is_identity:
            widths = zip(self.bases, problem.view_sizes, strict=True)
            self.sizes = np.array([size if basis is None else basis.shape[1] for basis, size in widths])
            designs = (frozen(np.ascontiguousarray(self.forward(X.T).T)) for X in rows.designs)
            self.rows = replace(rows, designs=tuple(designs))

    def rotated(self, problem: SplitProblem) -> SplitProblem:
        """A problem on the same data, in the new coordinates."""
        return problem if self.is_identity else problem.on_columns(self.rows, self.sizes)

    def forward(self, W: Array) -> Array:
        """A matrix with a row per feature, in the new coordinates."""
        if self.is_identity:
            return W
        parts = zip(self.bases, self.views, strict=True)
        return np.vstack([W[view] if basis is None else basis.T @ W[view] for basis, view in parts])

    def back(self, W: Array) -> Array:
        """The inverse of `forward`."""
        if self.is_identity:
            return W
        parts = zip(self.bases, np.split(W, np.cumsum(self.sizes)[:-1]), strict=True)
        return np.vstack([part if basis is None else basis @ part for basis, part in parts])


def _basis(designs: tuple[Array, ...], view: slice) -> Array | None:
    height, width = sum(map(len, designs)), view.stop - view.start
    if min(height, width) > _MAX_WIDTH:
        return None
    if height >= width and len(designs) > 1:
        return None
    X = np.vstack([X[:, view] for X in designs])
    basis = np.linalg.svd(X, full_matrices=False)[2].T if height < width else np.linalg.eigh(X.T @ X)[1]
    # Repeated rows or columns leave axes along which X is rounding error. One axis stays, even so.
    matters = np.linalg.norm(X @ basis, axis=0) > _NULL * np.linalg.norm(X, axis=0) @ np.abs(basis)
    return basis[:, matters] if matters.any() else basis[:, :1]
