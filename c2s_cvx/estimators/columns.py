"""Reading one column of a data frame as numbers, as categories or as ids. Errors name the cell."""

import re
from typing import Any

import numpy as np
import pandas as pd

from c2s_cvx._support.labels import encode
from c2s_cvx._support.validation import MAX_MAGNITUDE, Array, Indices

# Numbers as people dress them: 1,5  1 200  $12  15%  3 kg  (3)  <0.1
_NUMBER_LIKE = re.compile(
    r"[\s(<>']*[-+−]?[$€£¥]?\s*[-+−]?[.,]?\d[\d\s.,'’]*([eE][-+]?\d+)?(\s*[-%$€£¥)]|\s[A-Za-zµ°/]{1,4})?\s*"
)
_NO_VALUE = {"", "-", ".", "?", "na", "n/a", "#n/a", "nan", "none", "null"}
_ID_NAME = re.compile(
    r"(?i:(.*[\s_.-])?(id|uuid)|index|row[\s_.]?(names?|numbers?|no|ids?)?|unnamed: \d+|#)|.*[a-z]I[dD]"
)


def place(column: pd.Series, position: Any) -> str:
    """A cell's name. Tables read from files are indexed by line."""
    return f"column {column.name!r}, {column.index.name or 'row'} {column.index[position]}"


def require_present(column: pd.Series) -> None:
    """Refuse empty cells."""
    if (missing := column.isna().to_numpy()).any():
        raise ValueError(f"{place(column, missing.argmax())} is empty (NaN). Fill it in or drop the row")


def as_numbers(column: pd.Series) -> Array:
    """The column as finite floats."""
    require_present(column)
    if column.dtype.kind in "mMc":
        raise ValueError(
            f"column {column.name!r} holds {column.dtype}. Convert it to numbers, or leave it out"
        )
    values = pd.to_numeric(column.astype(object) if column.dtype.kind == "O" else column, errors="coerce")
    numbers = values.to_numpy(dtype=np.float64, na_value=np.nan)
    if (wrong := ~(np.abs(numbers) <= MAX_MAGNITUDE)).any():
        # With decimal commas the first cell that fails may be sound, and the culprit further down.
        texts = column[wrong].astype(str)
        unlike = ~texts.str.fullmatch(_NUMBER_LIKE).to_numpy(dtype=bool)
        cell, position = texts.iloc[unlike.argmax()], np.flatnonzero(wrong)[unlike.argmax()]
        advice = "Correct it, or mark a column of categories as such (--categorical, or the category dtype)"
        if re.fullmatch(r"\s*[-+]?\d*[,.]\d+([eE][-+]?\d+)?\s*", cell) and np.isnan(numbers[position]):
            mark = "," if "," in cell else "."
            advice = f"If {mark!r} is the decimal mark, read the file with --decimal {mark!r}"
        raise ValueError(
            f"{place(column, position)} has {cell!r}, which is not a plain finite number. {advice}"
        )
    return numbers


def is_categorical(column: pd.Series) -> bool:
    """Whether to make indicators. Text that is mostly numbers is a damaged numeric column, and is not."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if column.dtype.kind != "O":
        return False
    counts = column.iloc[:: 1 + len(column) // 5_000].astype(str).value_counts()
    counts = counts[[str(cell).strip().lower() not in _NO_VALUE for cell in counts.index]]
    numbers = counts[[_NUMBER_LIKE.fullmatch(cell) is not None for cell in counts.index]]
    return bool(counts.empty or 2 * numbers.sum() < counts.sum())


def looks_like_id(column: pd.Series) -> bool:
    """Whether the column names rows, by its name, by counting through them, or as text that never repeats."""
    named, rows = _ID_NAME.fullmatch(str(column.name).strip()) is not None, len(column)
    if column.dtype.kind == "O":
        return named or (rows >= 10 and is_categorical(column) and column.nunique() > 0.9 * rows)
    if column.dtype.kind not in "iuf" or column.iloc[:1].hasnans or not float(column.iloc[0]).is_integer():
        return False
    values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    if not (np.isfinite(values).all() and np.array_equal(values, np.rint(values))):
        return False
    steps = np.diff(values)
    counts = (steps == 1).all() or (rows >= 20 and ((steps > 0).all() or np.ptp(values) < 1.5 * rows))
    return named or bool(rows >= 5 and counts and np.ptp(values) >= rows - 1 and column.is_unique)


def as_labels(column: pd.Series, ids: bool = False) -> tuple[list[Any], Indices]:
    """The sorted distinct labels, and each row's position among them."""
    require_present(column)
    codes, seen = pd.factorize(column)
    labels = seen.tolist()
    if ids and any(isinstance(label, float) and not label.is_integer() for label in labels):
        position = next(
            code for code, label in enumerate(labels) if isinstance(label, float) and not label.is_integer()
        )
        raise ValueError(
            f"{place(column, (codes == position).argmax())} has the id {labels[position]}, which is not a "
            "whole number or text. Did an earlier pipeline step scale or move the id columns? Pass them "
            "through unchanged and name them, for example with set_output(transform='pandas')"
        )
    distinct, rank = encode(f"column {column.name!r}", [_plain(label) for label in labels])
    return distinct.tolist(), rank[codes]


def look_up(column: pd.Series, known: list[Any], ids: bool = False) -> Indices:
    """Each row's position among `known`, or −1. The number 7 and the text "7" match; "007" does not."""
    labels, codes = as_labels(column, ids)
    position = {str(label): index for index, label in enumerate(known)}
    return np.array([position.get(str(label), -1) for label in labels], dtype=np.intp)[codes]


def _plain(label: Any) -> Any:
    label = label.item() if isinstance(label, np.number) else label
    return int(label) if isinstance(label, float) and label.is_integer() else label
