"""X, dense or sparse, behind one interface."""

from functools import cached_property
from typing import Any

import numpy as np

from c2s_cvx._support.validation import (
    MAX_ENTRIES,
    MAX_MAGNITUDE,
    Array,
    Indices,
    float_array,
    frozen,
    require_size,
)
from c2s_cvx.convex.objective.grouping import Grouping


class Rows:
    """A read-only `matrix`: a C-ordered array, or a `csr_array` in canonical form.

    `layout` is what the kernels take of it: the values, and for a sparse matrix the row starts and columns.
    """

    def __init__(self, matrix: Any) -> None:
        self.matrix, self.is_sparse = matrix, not isinstance(matrix, np.ndarray)
        self.layout: tuple[Array, Indices | None, Indices | None] = (
            (frozen(matrix.data), frozen(matrix.indptr), frozen(matrix.indices))
            if self.is_sparse
            else (frozen(matrix).reshape(-1), None, None)
        )

    @classmethod
    def of(cls, X: Any) -> "Rows":
        """A checked copy of a user's X, which later edits by the caller cannot reach."""
        rows = cls(_sparse_copy(X) if hasattr(X, "tocsr") else float_array("X", X, 2))
        if 0 in (shape := rows.matrix.shape):
            raise ValueError(f"X has no {'features' if shape[0] else 'rows'}: its shape is {shape}")
        return rows

    def select(self, features: Indices | None) -> "Rows":
        """These columns, in this order."""
        if features is None:
            return self
        return Rows(
            self.matrix[:, features].sorted_indices() if self.is_sparse else self.matrix.take(features, 1)
        )

    def dense(self) -> Array:
        """The matrix as a read-only array."""
        if not self.is_sparse:
            return self.matrix
        require_size("X, made dense,", self.matrix.shape)
        return frozen(self.matrix.toarray())

    def by_group(self, grouping: Grouping) -> Any:
        """The sparse matrix Z of a term's fitted values, Z @ W.ravel(order="F"). Zeros are not stored."""
        import scipy.sparse

        X = self.matrix if self.is_sparse else scipy.sparse.csr_array(self.matrix)
        n_rows, width = X.shape
        columns = X.indices + width * grouping.index.repeat(np.diff(X.indptr))
        return scipy.sparse.csr_array((X.data, columns, X.indptr), (n_rows, width * grouping.count))

    def column_squares(self, weights: Array) -> Array:
        """Σ_i weights[i]·x_ij² for each column j."""
        if self.is_sparse:
            return weights @ self.matrix.power(2)
        return np.einsum("i,ij,ij->j", weights, self.matrix, self.matrix)

    @cached_property
    def column_norms(self) -> Array:
        """Each column's 2-norm."""
        return np.sqrt(self.column_squares(np.ones(self.matrix.shape[0])))

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (self.matrix,)


def _sparse_copy(X: Any) -> Any:
    import scipy.sparse

    if X.ndim != 2:
        raise ValueError(f"X must be 2-dimensional, but has shape {X.shape}")
    if X.dtype.kind == "c":
        raise ValueError(f"X must hold real numbers, not {X.dtype}")
    require_size("the stored entries of X", (max(X.nnz, *X.shape),), MAX_ENTRIES)
    matrix = scipy.sparse.csr_array(X, dtype=np.float64, copy=True)
    matrix.check_format()  # the kernels do not check an index before they use it
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    for entry in np.flatnonzero(~(np.abs(matrix.data) <= MAX_MAGNITUDE))[:1]:
        row, value = matrix.indptr.searchsorted(entry, side="right") - 1, matrix.data[entry]
        raise ValueError(
            f"X has {value} at row {row}, column {matrix.indices[entry]}: "
            f"values must be finite and at most {MAX_MAGNITUDE:g} in size"
        )
    return matrix
