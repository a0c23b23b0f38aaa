"""What every estimator reads: X, and the arrays of a model file.

X is a data frame of any library, matched by name, or an array, by position.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from c2s_cvx._support.validation import Array, float_array, nonnegative_vector, require_size, some_weight
from c2s_cvx.tables.frames import SparseTable, is_frame, require_columns, to_pandas

MISMATCH = "the model's weights do not match its description"
ANY = None  # in a shape: any length

_MOST_COLUMNS_MADE_DENSE = 100  # so few can be centred, and then give what the dense array gives


class TableEstimator(BaseEstimator):
    """An estimator that takes sparse matrices, needs y, and hands `groups` to its splitter."""

    __metadata_request__fit = {"groups": True}  # noqa: RUF012

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _require_target(self, y: Any) -> None:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")


def read_weights(sample_weight: Any, rows: Any, default: float = 1.0) -> Array:
    """A checked weight for each of the rows."""
    given = default if sample_weight is None else sample_weight
    return some_weight(nonnegative_vector("sample_weight", given, len(rows)))


def read_frame(
    estimator: Any, X: Any, *, fitting: bool, ids: Sequence[Any] = (), keep_sparse: bool = False
) -> Any:
    """X as a pandas frame that has the columns `ids`.

    When `fitting`, the estimator gets scikit-learn's record of the columns, and `columns_in_`, which unlike
    `feature_names_in_` also holds names that are not text. Later arrays are given those names.
    With `keep_sparse`, a sparse matrix of many columns becomes a `SparseTable` instead.
    """
    if is_frame(X):
        frame = to_pandas(X)
    else:
        array = _as_array(X, ids, keep_sparse)
        frame = SparseTable(array) if hasattr(array, "toarray") else to_pandas(array).infer_objects()
        if not fitting:
            validate_data(estimator, array, reset=False, skip_check_array=True)
            frame.columns = pd.Index(estimator.columns_in_)
    if fitting:
        require_columns(frame, frame.columns)  # none may be repeated
        # scikit-learn refuses names of mixed types, so it is shown only the shape of such a table.
        named = all(isinstance(name, str) for name in frame.columns)
        validate_data(estimator, frame if named else np.broadcast_to(0.0, frame.shape), skip_check_array=True)
        estimator.columns_in_ = frame.columns.tolist()
    require_columns(frame, ids)
    if not len(frame):
        raise ValueError("X has no rows")
    return frame


def _as_array(X: Any, ids: Sequence[Any], keep_sparse: bool) -> Any:
    if named := [name for name in ids if isinstance(name, str)]:
        raise ValueError(
            f"X has no column {named[0]!r}: it is an array, not a data frame. If an earlier pipeline step "
            "made it, pass the id columns through and call set_output(transform='pandas')"
        )
    keep_sparse = keep_sparse and hasattr(X, "toarray") and X.shape[-1] > _MOST_COLUMNS_MADE_DENSE
    if not keep_sparse:
        require_size("X", getattr(X, "shape", ()))
    # NumPy would turn every cell of a list with text ids into text.
    dtype = "numeric" if not ids else object if isinstance(X, list) else None
    array = check_array(X, accept_sparse="csr", dtype=dtype, ensure_all_finite=False, input_name="X")
    return array.toarray() if hasattr(array, "toarray") and not keep_sparse else array


def require_match(conditions: Any) -> None:
    """Refuse a model file unless all these hold of its arrays."""
    if not np.all(conditions):
        raise ValueError(MISMATCH)


def stored_numbers(arrays: dict[str, Any], name: str, *shape: Any) -> Array:
    """One of the file's arrays, which must be finite and have this shape."""
    numbers = float_array(name, arrays[name], len(shape))
    require_match([wanted in (ANY, length) for wanted, length in zip(shape, numbers.shape, strict=True)])
    return numbers
