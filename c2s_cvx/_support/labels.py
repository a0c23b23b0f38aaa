"""Labels of any sortable kind, as codes in sorted order."""

from typing import Any

import numpy as np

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
    """`encode` for integers. Small ones are counted, which takes linear time."""
    # A negative label wraps round to a huge one, so one comparison checks both ends.
    if (
        labels.dtype == np.int64
        and labels.size
        and _largest(labels.view(np.uint64)) <= 8 * labels.size + 1000
    ):
        rank = np.bincount(labels)
        (distinct,) = rank.nonzero()
        rank[distinct] = np.arange(len(distinct))
        return distinct, rank[labels]
    return np.unique(labels, return_inverse=True)


def _largest(values: np.ndarray) -> int:
    return values.item(values.argmax())  # a third of the overhead of `max`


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
