"""The parts that every model file has: the record of X's columns, and arrays of a known shape."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, float_array
from c2s_cvx.tables.columns import Kind
from c2s_cvx.tables.encoding import Column, Encoding

MISMATCH = "the model's weights do not match its description"


def describe_columns(estimator: Any, fitted: Sequence[str]) -> dict[str, Any]:
    """The description's record of the columns, and of those of these `fitted` attributes that exist."""
    names = (*fitted, "columns_in_", "feature_names_in_")
    return {
        "fitted": {name: getattr(estimator, name) for name in names if hasattr(estimator, name)},
        "columns": estimator.encoding_.columns,
    }


def restore_columns(estimator: Any, description: dict[str, Any]) -> None:
    """Give the estimator the record of the columns that `describe_columns` wrote."""
    fitted = description["fitted"]
    estimator.columns_in_ = stored_labels(fitted["columns_in_"])
    estimator.n_features_in_ = len(estimator.columns_in_)
    estimator.encoding_ = stored_encoding(description["columns"])
    if "feature_names_in_" in fitted:
        estimator.feature_names_in_ = np.array(fitted["feature_names_in_"], dtype=object)


def stored_numbers(arrays: dict[str, Any], name: str, shape: tuple[int, ...]) -> Array:
    """One of the file's arrays, which must be finite and have this shape."""
    if arrays[name].shape != shape:
        raise ValueError(MISMATCH)
    return float_array(name, arrays[name], len(shape))


def stored_encoding(columns: list[Any]) -> Encoding:
    """An encoding from its columns in JSON."""
    return Encoding([Column(name, Kind(kind), stored_labels(levels)) for name, kind, levels in columns])


def stored_labels(stored: Any) -> list[Any]:
    """Labels as they were before JSON made lists of tuples."""
    return [tuple(stored_labels(label)) if isinstance(label, list) else label for label in stored]
