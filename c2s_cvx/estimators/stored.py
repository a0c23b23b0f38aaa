"""Reading the parts that every model file has."""

from typing import Any

from c2s_cvx._support.validation import Array, float_array
from c2s_cvx.tables.columns import Kind
from c2s_cvx.tables.encoding import Column, Encoding

MISMATCH = "the model's weights do not match its description"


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
