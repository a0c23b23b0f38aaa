"""Labels of any sortable kind, as codes in sorted order."""

from functools import partial
from typing import Any

import numpy as np
from numba import types

from c2s_cvx._support.compiled import kernel
from c2s_cvx._support.validation import Array, Indices


def encode(name: str, values: Any) -> tuple[np.ndarray, Indices]:
    """The sorted distinct labels, and each row's position among them."""
    labels = np.asarray(values) if hasattr(values, "__array__") else _from_sequence(name, values)
    if labels.ndim == 2 and 1 in labels.shape:
        labels = labels.ravel()
    if labels.ndim != 1:
        raise ValueError(f"{name} must hold one label per row, but has shape {labels.shape}")
    if labels.dtype.kind in "iu":
        return encode_integers(labels)
    if labels.dtype.kind in "fmMb":
        distinct, codes = np.unique(labels, return_inverse=True)
        _require_present(name, distinct != distinct, codes)
        return distinct, codes
    # Hashing every row and sorting only the distinct labels is far faster than sorting text.
    cells = labels.tolist()
    try:
        seen = list(dict.fromkeys(cells))
        position = {label: index for index, label in enumerate(seen)}
        codes = np.fromiter(map(position.__getitem__, cells), np.intp, len(cells))
        _require_present(name, np.array([_is_missing(label) for label in seen], dtype=bool), codes)
        distinct, rank = np.unique(np.fromiter(seen, object, len(seen)), return_inverse=True)
    except TypeError as error:
        raise ValueError(f"{name} has labels that cannot be sorted together: {error}") from None
    return distinct, rank[codes]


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
    """`encode` for integers."""
    if labels.dtype == np.int64 and len((counted := _count(labels))[1]):
        return counted
    return np.unique(labels, return_inverse=True)


def encode_pairs(first: Indices, second: Indices, second_count: int) -> tuple[Indices, Indices, Indices]:
    """For two columns of codes: the two parts of each distinct pair, in sorted order, and each row's pair."""
    counted = _count_pairs(first, second, second_count)
    if len(counted[2]):
        return counted
    pairs, codes = np.unique(first * second_count + second, return_inverse=True)
    return *np.divmod(pairs, second_count), codes


_CODES = types.Array(types.int64, 1, "A", readonly=True)


@partial(kernel, signature_or_function=[(_CODES,)])
def _count(labels: Indices) -> tuple[Indices, Indices]:
    """`encode` in linear time, by a table of the labels' range. Empty if any is negative or large."""
    largest, is_small = -1, True
    for label in labels:
        largest, is_small = max(largest, label), is_small and 0 <= label <= 8 * len(labels) + 1000
    rank, codes = np.zeros((largest + 1) * is_small, np.int64), np.empty(len(labels) * is_small, np.int64)
    count = 0
    for row in range(len(codes)):
        count, rank[labels[row]] = count + 1 - rank[labels[row]], 1
    distinct, count = np.empty(count, np.int64), 0
    for label in range(len(rank)):
        if rank[label]:
            distinct[count], rank[label], count = label, count, count + 1
    for row in range(len(codes)):
        codes[row] = rank[labels[row]]
    return distinct, codes


@partial(kernel, signature_or_function=[(_CODES, _CODES, types.int64)])
def _count_pairs(first: Indices, second: Indices, second_count: int) -> tuple[Indices, Indices, Indices]:
    keys = np.empty(len(first), np.int64)
    for row in range(len(keys)):
        keys[row] = first[row] * second_count + second[row]
    left, codes = _count(keys)
    right = np.empty(len(left), np.int64)
    for pair in range(len(left)):
        left[pair], right[pair] = left[pair] // second_count, left[pair] % second_count
    return left, right, codes


def _from_sequence(name: str, values: Any) -> np.ndarray:
    """An object array: NumPy's own conversion would turn a NaN among strings into the label "nan"."""
    if isinstance(values, str) or not hasattr(values, "__len__"):
        raise ValueError(f"{name} must hold one label per row, not {values!r}")
    return np.fromiter(values, object, len(values))


def _is_missing(label: Any) -> bool:
    same = label == label  # False for NaN and NaT; not a bool at all for pandas' NA
    return label is None or not (isinstance(same, bool | np.bool_) and same)


def _require_present(name: str, missing: np.ndarray, codes: Indices) -> None:
    if missing.any():
        raise ValueError(f"{name} is missing at row {missing[codes].argmax()}")
