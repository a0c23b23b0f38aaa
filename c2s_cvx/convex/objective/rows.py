"""A problem's data in memory: X, dense or sparse behind one interface, and what belongs to its rows."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from c2s_cvx._support.validation import (
    MAX_ENTRIES,
    MAX_MAGNITUDE,
    Array,
    Indices,
    column_names,
    float_array,
    frozen,
    require_length,
    require_nonnegative,
    require_size,
    some_weight,
)
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.losses import Loss


class Rows:
    """A read-only `matrix`: a C-ordered array, or a `csr_array` in canonical form.

    It has each row of `stored` `repeats` times running, once for each output, and is built only if asked for.
    `layout` is what the kernels take of it: the values, and for a sparse matrix the row starts and columns.
    """

    def __init__(self, stored: Any, repeats: int = 1) -> None:
        self.stored = stored
        self.repeats = repeats
        self.is_sparse = not isinstance(stored, np.ndarray)
        self.shape = stored.shape[0] * repeats, stored.shape[1]
        self.stored_layout: tuple[Array, Indices | None, Indices | None] = (
            (frozen(stored.data), frozen(stored.indptr), frozen(stored.indices))
            if self.is_sparse
            else (frozen(stored).reshape(-1), None, None)
        )

    @property
    def matrix(self) -> Any:
        return self.stored if self.repeats == 1 else self._repeated.stored

    @property
    def layout(self) -> tuple[Array, Indices | None, Indices | None]:
        return self.stored_layout if self.repeats == 1 else self._repeated.stored_layout

    @cached_property
    def _repeated(self) -> "Rows":
        require_size("X, repeated for each output,", (self.repeats, self.stored.size))
        return Rows(self.stored[np.arange(self.shape[0]) // self.repeats])

    def select(self, features: Indices | None) -> "Rows":
        """These columns, in this order."""
        if features is None:
            return self
        columns = (
            self.stored[:, features].sorted_indices() if self.is_sparse else self.stored.take(features, 1)
        )
        return Rows(columns, self.repeats)

    def dense(self) -> Array:
        """The matrix as a read-only array."""
        if not self.is_sparse:
            return self.matrix
        require_size("X, made dense,", self.shape)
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
        if self.repeats > 1:
            weights = weights.reshape(-1, self.repeats).sum(axis=1)
        if self.is_sparse:
            return weights @ self.stored.power(2)
        return np.einsum("i,ij,ij->j", weights, self.stored, self.stored)

    @cached_property
    def column_norms(self) -> Array:
        """Each column's 2-norm."""
        return np.sqrt(self.column_squares(np.ones(self.shape[0])))

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (self.stored, self.repeats)

    def shaped(self, vector: Array) -> Array:
        """A vector over the rows, with a column for each output if there are several."""
        return vector if self.repeats == 1 else vector.reshape(-1, self.repeats)

    def vector(self, name: str, values: Any) -> Array:
        """A checked copy of a number for each row. With several outputs, they may come as a matrix."""
        if self.repeats == 1:
            vector = float_array(name, values, 1)
            require_length(name, vector, self.shape[0])
            return vector
        array = float_array(name, values, 1 if dimensions(values) == 1 else 2)
        shape = self.stored.shape[0], self.repeats
        if array.shape not in (shape, self.shape[:1]):
            hint = ": it looks transposed" * (array.shape[::-1] == shape)
            raise ValueError(f"{name} has shape {array.shape}, but the rows and outputs need {shape}{hint}")
        return array.reshape(-1)


class Observations(NamedTuple):
    """The rows, and read-only vectors with an entry for each."""

    rows: Rows
    targets: Array
    sample_weight: Array | None = None
    offset: Array | None = None
    column_names: tuple[Any, ...] | None = None

    @classmethod
    def checked(cls, X: Any, y: Any, sample_weight: Any, offset: Any) -> "Observations":
        """Checked copies of a user's arguments, which later edits by the caller cannot reach."""
        matrix = _sparse_copy(X) if hasattr(X, "tocsr") else float_array("X", X, 2)
        if 0 in matrix.shape:
            raise ValueError(
                f"X has no {'features' if matrix.shape[0] else 'rows'}: its shape is {matrix.shape}"
            )
        outputs = 1
        if dimensions(y) == 2:
            y = float_array("y", y, 2)
            if len(y) > 1 or matrix.shape[0] == 1:  # otherwise it is a vector, lying as a row
                outputs = y.shape[1]
                require_length("y", y, matrix.shape[0])
            if not outputs:
                raise ValueError(f"y has no outputs: its shape is {y.shape}")
        rows = Rows(matrix, outputs)
        targets = rows.vector("y", y)
        weights = _checked_weights(rows, sample_weight)
        return cls(rows, targets, weights, _spread(rows, "offset", offset), column_names(X))

    def with_column(self, name: str, values: Any) -> "Observations":
        """With another "y", "sample_weight" or "offset", which is checked."""
        if name == "y":
            return self._replace(targets=self.rows.vector(name, values))
        if name == "offset":
            return self._replace(offset=_spread(self.rows, name, values))
        return self._replace(sample_weight=_checked_weights(self.rows, values))

    def require_suited(self, terms: Any, loss: Loss) -> None:
        """Refuse a loss that is not defined for these targets. Any terms suit rows in memory."""
        loss.check_targets("y", self.rows.shaped(self.targets))

    @property
    def n_rows(self) -> int:
        return self.rows.shape[0]

    @property
    def n_features(self) -> int:
        return self.rows.shape[1]

    @property
    def n_outputs(self) -> int:
        return self.rows.repeats

    def __reduce__(self) -> tuple[Any, ...]:
        return _read_only, tuple(self)  # a plain copy would drop the flag


def _read_only(*fields: Any) -> Observations:
    return Observations._make(frozen(each) if isinstance(each, np.ndarray) else each for each in fields)


def dimensions(values: Any) -> int:
    """`np.ndim`. Ragged lists count as a matrix, whose fault `float_array` then puts into words."""
    try:
        return np.ndim(values)
    except ValueError:
        return 2


def _spread(rows: Rows, name: str, values: Any) -> Array | None:
    """A number for each row. One number stands for all, and one for each row of X for all its outputs."""
    if values is None:
        return None
    if np.isscalar(values):
        values = np.full(rows.shape[0], values)
    elif rows.repeats > 1 and dimensions(values) == 1 and len(values) == rows.stored.shape[0]:
        values = float_array(name, values, 1).repeat(rows.repeats)
    return rows.vector(name, values)


def _checked_weights(rows: Rows, sample_weight: Any) -> Array | None:
    weights = _spread(rows, "sample_weight", sample_weight)
    if weights is not None:
        require_nonnegative("sample_weight", rows.shaped(some_weight(weights)))
    return weights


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
        row = matrix.indptr.searchsorted(entry, side="right") - 1
        value = matrix.data[entry]
        raise ValueError(
            f"X has {value} at row {row}, column {matrix.indices[entry]}: "
            f"values must be finite and at most {MAX_MAGNITUDE:g} in size"
        )
    return matrix
