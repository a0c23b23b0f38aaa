"""Labels of any sortable kind, as codes in sorted order."""

from functools import partial
from typing import Any

import numpy as np
from numba import types

from c2s_cvx._support.compiled import lean_kernel
from c2s_cvx._support.validation import Array, Indices

_TABLE_PER_ROW = 8  # up to a range of this many numbers for each row, counting them beats sorting them
_INTEGERS = types.Array(types.int64, 1, "A", readonly=True)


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
    if labels.dtype != np.int64 or not labels.flags.aligned:
        return np.unique(labels, return_inverse=True)
    _, distinct, codes = encode_pairs(labels, labels, 0)  # under which the first column counts for nothing
    return distinct, codes


def encode_pairs(first: Indices, second: Indices, second_count: int) -> tuple[Indices, Indices, Indices]:
    """For two columns of codes: the two parts of each distinct pair, in sorted order, and each row's pair."""
    rows = np.empty(len(first), np.intp)
    codes = np.empty(len(first), np.intp)
    count = _rank(first, second, second_count, np.zeros(_TABLE_PER_ROW * len(first), np.intp), rows, codes)
    if count:
        rows = rows[:count]
    else:
        _, rows, codes = np.unique(first * second_count + second, return_index=True, return_inverse=True)
    return first[rows], second[rows], codes


@partial(lean_kernel, signature_or_function=[(_INTEGERS, _INTEGERS, types.intp, *[types.intp[::1]] * 3)])
def _rank(
    first: Indices, second: Indices, second_count: int, table: Indices, rows: Indices, codes: Indices
) -> int:
    """Write a row of each pair, and each row's code. Returns the count, or 0 if `table` is short."""
    end = count = 0
    for row in range(len(first)):
        codes[row] = key = first[row] * second_count + second[row]
        if not 0 <= key < len(table):
            return 0
        table[key] = row + 1  # 0 stands for none
        end = max(end, key + 1)
    for key in range(end):
        if table[key]:
            rows[count] = table[key] - 1
            table[key] = count
            count += 1
    for row in range(len(codes)):
        codes[row] = table[codes[row]]
    return count


def _is_missing(label: Any) -> bool:
    same = label == label  # False for NaN and NaT; not a bool at all for pandas' NA
    return label is None or not (isinstance(same, bool | np.bool_) and same)
