"""The design matrix of all unknowns, and the linear system of a Newton step."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.linalg import lapack

from c2s_cvx._support.threads import spread
from c2s_cvx._support.validation import Array
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.convex.solvers.newton.jacobian import Factor
from c2s_cvx.convex.solvers.unknowns import Unknowns, sparse_design

_DENSE_WORK = 5e8  # operations in a QR factorisation: up to here its accuracy is worth its cost
_NARROW = 100  # columns: up to here the more accurate of the two QR forms is also quick
_LONG_ENTRIES = 300_000  # from here on, a factorisation may keep Ctrl-C waiting


def design_matrix(rows: Mapping[str, Rows], unknowns: Unknowns) -> Any:
    """A, such that A @ unknowns are the fitted values: an array if it is small, else a `csr_array`."""
    count = next(iter(rows.values())).matrix.shape[0]
    if (count + unknowns.size) * min(count, unknowns.size) ** 2 > _DENSE_WORK:
        return sparse_design(rows, unknowns.terms)
    matrix = np.zeros((count, unknowns.size))
    every_row = np.arange(count)[:, None]
    for name, term in unknowns.terms.items():
        first = unknowns.slices[name].start + term.grouping.index[:, None]
        matrix[every_row, first + term.shape[1] * np.arange(term.shape[0])] = rows[name].dense()
    return matrix


class NewtonSystem:
    """Solves one step after another, keeping a sparse matrix's order."""

    def __init__(self) -> None:
        self.pattern: tuple[Any, Any] = None, None
        self.solver: Any = None

    def solve(self, matrix: Any, factor: Factor, right: Array, prior: Array) -> tuple[Array, Array]:
        """The residual and the u that minimise ‖right − Mu‖² + ‖u − prior‖², for M = matrix @ factor."""
        if not factor.width:
            return right, np.empty(0)
        if isinstance(matrix, np.ndarray):
            return _solve_dense(factor.after(matrix), right, prior)
        import scipy.sparse

        rows = len(right)
        width = factor.width
        M = matrix @ scipy.sparse.csr_array(
            (factor.values, (factor.rows, factor.columns)), (matrix.shape[1], width)
        )
        upper = scipy.sparse.block_array(
            [[scipy.sparse.eye_array(rows), M], [None, -scipy.sparse.eye_array(width)]], format="csc"
        )
        try:
            spread(lambda *_: self._factorise(upper), [(0, 1)], long=M.nnz > _LONG_ENTRIES)
        except RuntimeError as error:
            raise np.linalg.LinAlgError(str(error)) from None
        both = self.solver.solve(np.concatenate([right, -prior]))
        return both[:rows], both[rows:]

    def _factorise(self, upper: Any) -> None:
        """A fill-reducing order eliminates each group's rows or its weights, whichever are fewer."""
        import qdldl

        pattern = upper.indptr, upper.indices
        if self.solver and all(map(np.array_equal, pattern, self.pattern)):
            self.solver.update(upper, upper=True)
        else:
            self.solver = None  # free the old factor first
            self.solver = qdldl.Solver(upper, upper=True)
            self.pattern = pattern


def _solve_dense(M: Array, right: Array, prior: Array) -> tuple[Array, Array]:
    """By QR of M over an identity, which does not square the condition number as normal equations would."""
    rows, width = M.shape
    if width > max(2 * rows, _NARROW):
        stacked = np.concatenate([right - M @ prior, np.zeros(width)])
        both = lapack.dgels(np.concatenate([M.T, np.eye(rows)]), stacked, trans="T")[1]
        return both[width:], prior + both[:width]
    u = lapack.dgels(np.concatenate([M, np.eye(width)]), np.concatenate([right, prior]))[1][:width]
    return right - M @ u, u
