"""X as every estimator takes it: a data frame of any library, matched by name, or an array, by position."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from c2s_cvx._support.validation import require_size
from c2s_cvx.tables.frames import is_frame, require_columns, to_pandas


def read_frame(estimator: Any, X: Any, *, fitting: bool, ids: Sequence[Any] = ()) -> pd.DataFrame:
    """X as a pandas frame that has the columns `ids`.

    When `fitting`, the estimator gets scikit-learn's record of the columns, and `columns_in_`, which unlike
    `feature_names_in_` also holds names that are not text. Later arrays are given those names.
    """
    if is_frame(X):
        frame = to_pandas(X)
    else:
        frame = to_pandas(_as_array(X, ids)).infer_objects()
        if not fitting:
            validate_data(estimator, X if hasattr(X, "shape") else frame, reset=False, skip_check_array=True)
            frame.columns = estimator.columns_in_
    if fitting:
        require_columns(frame, frame.columns[frame.columns.duplicated()])
        named = all(isinstance(name, str) for name in frame.columns)
        validate_data(
            estimator,
            frame if named else frame.set_axis(range(frame.shape[1]), axis=1),
            skip_check_array=True,
        )
        estimator.columns_in_ = frame.columns.tolist()
    require_columns(frame, ids)
    if not len(frame):
        raise ValueError("X has no rows")
    return frame


def _as_array(X: Any, ids: Sequence[Any]) -> Any:
    if named := [name for name in ids if isinstance(name, str)]:
        raise ValueError(
            f"X has no column {named[0]!r}: it is an array, not a data frame. If an earlier pipeline step "
            "made it, pass the id columns through and call set_output(transform='pandas')"
        )
    require_size("X", getattr(X, "shape", ()))
    # NumPy would turn every cell of a list with text ids into text.
    dtype = "numeric" if not ids else object if isinstance(X, list) else None
    array = check_array(X, accept_sparse="csr", dtype=dtype, ensure_all_finite=False, input_name="X")
    return array.toarray() if hasattr(array, "toarray") else array
