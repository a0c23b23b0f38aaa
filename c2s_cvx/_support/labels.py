"""Labels of any sortable kind, as codes in sorted order."""

from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, Indices

_TABLE_PER_ROW = 8  # up to a range of this many numbers for each row, counting them beats sorting them


def encode(name: str, values: Any) -> tuple[np.ndarray, Indices]:
    """The sorted distinct labels, and each row's position among them."""
    if hasattr(values, "__array__"):
        labels = np.asarray(values)
    elif hasattr(values, "__len__") and not isinstance(values, str):
        labels = np.fromiter(values, object)  # NumPy's own conversion would make the label "nan" of a NaN
    else:
        raise ValueError(f"{name} must hold one label per row, not {values!r}")
    if labels.ndim == 2 and 1 in labels.shape:
        labels = labels.ravel()
    if labels.ndim != 1:
        raise ValueError(f"{name} must hold one label per row, but has shape {labels.shape}")
    if labels.dtype.kind in "iu":
        return encode_integers(labels)
    if labels.dtype.kind in "fmMb":
        for row in np.flatnonzero(labels != labels):
            raise ValueError(f"{name} is missing at row {row}")
        return np.unique(labels, return_inverse=True)
    # Hashing every row and sorting only the distinct labels is far faster than sorting text.
    cells = labels.tolist()
    try:
        present = dict.fromkeys(cells)
        if any(map(_is_missing, present)):
            raise ValueError(f"{name} is missing at row {list(map(_is_missing, cells)).index(True)}")
        position = {label: index for index, label in enumerate(sorted(present))}
    except TypeError as error:
        raise ValueError(f"{name} has labels that cannot be sorted together: {error}") from None
    return np.fromiter(position, object), np.fromiter(map(position.__getitem__, cells), np.intp, len(cells))


def two_classes(name: str, values: Any) -> tuple[np.ndarray, Array]:
    """The two sorted classes, and −1 or +1 for each row."""
    classes, codes = encode(name, values)
    if len(classes) != 2:
        shown = ", ".join(map(repr, classes[:5].tolist())) + ", …" * (len(classes) > 5)
        raise ValueError(
            f"Only binary classification is supported. {name} must have two classes, but has "
            f"{len(classes)} class{'es' * (len(classes) > 1)}: {shown}"
        )
    return classes, 2.0 * codes - 1.0


def encode_integers(labels: np.ndarray) -> tuple[np.ndarray, Indices]:
    """`encode` for integers: in linear time, by a table of their range, unless any is negative or large."""
    limit = _TABLE_PER_ROW * len(labels)
    # Seen without its sign, a negative label is a huge one.
    if labels.dtype != np.intp or np.maximum.reduce(labels.view(np.uintp), initial=0) >= limit:
        return np.unique(labels, return_inverse=True)
    table = np.bincount(labels)
    (distinct,) = table.nonzero()
    table[distinct] = np.arange(len(distinct))
    return distinct, table[labels]


def encode_pairs(first: Indices, second: Indices, second_count: int) -> tuple[Indices, Indices, Indices]:
    """For two columns of codes: the two parts of each distinct pair, in sorted order, and each row's pair."""
    distinct, codes = encode_integers(first * second_count + second)
    return *np.divmod(distinct, second_count), codes


def _is_missing(label: Any) -> bool:
    same = label == label  # False for NaN and NaT; not a bool at all for pandas' NA
    return label is None or not (isinstance(same, bool | np.bool_) and same)
