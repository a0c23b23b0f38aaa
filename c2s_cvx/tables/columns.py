"""What a column means. This is the whole contract, for every estimator and command.

A column means what its type says: numbers, time or categories. Only text needs a look at its cells.
"""

import re
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd

from c2s_cvx._support.validation import MAX_MAGNITUDE, Array
from c2s_cvx.tables.frames import refuse_cells, require_present

MAX_MIXED_LEVELS = 20  # more distinct values than this, mostly numbers, are a measurement with stray text
_MIN_ROWS_OF_NAMES = 10  # in fewer rows, categories may well fail to repeat
_DAY = pd.Timedelta(days=1)


class Kind(StrEnum):
    """How a column becomes features."""

    NUMBER = "number"
    TIME = "time"
    CATEGORY = "category"
    LEFT_OUT = "left out"


_KIND_OF_TYPE = {  # by the names of `pandas.api.types.infer_dtype`
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal", "complex"), Kind.NUMBER),
    **dict.fromkeys(("boolean", "timedelta", "timedelta64", "empty"), Kind.NUMBER),
    **dict.fromkeys(("date", "datetime", "datetime64", "period"), Kind.TIME),
    "categorical": Kind.CATEGORY,
}
_ID_NAME = re.compile(
    r"(?i:(.*[\s_.-])?(id|uuid)|index|row[\s_.]?(names?|numbers?|no|ids?)?|unnamed: \d+|#)|.*[a-z]I[dD]"
)
_MISSING = {"", "-", ".", "?", "na", "n/a", "#n/a", "nan", "none", "null", "missing"}
_CODE = re.compile(r"[-+]?\d+")
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
# Numbers as people format them, 1,5  1 200  $12  15%  (3), and with a unit or a bound, 3 kg  <0.1.
_FORMATTED = re.compile(r"[(']?[-+−]?[$€£¥]?\s*[-+−]?[.,]?\d[\d\s.,'’]*([eE][-+]?\d+)?\s*[-%$€£¥)]?")
_QUANTITY = re.compile(rf"[<>]?\s*{_FORMATTED.pattern}(\s[A-Za-zµ°/]{{1,4}})?")
_ISO_DATE = re.compile(r"\d{4}-(0[1-9]|1[0-2])(-\d\d([T ]\d\d.*)?)?")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(  # a whole date in any order
    rf"(\d{{4}}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d"
    rf"|(\d\d?[- ]{_MONTH}|{_MONTH} \d\d?),?[- ]\d{{2,4}})([T ].*)?",
    re.IGNORECASE,
)
_AS_CATEGORIES = "mark a column of categories as such (--categorical, or the category dtype)"


def kind_of(column: pd.Series) -> Kind:
    """Numbers, time or categories. Text with stray cells gets the kind whose reading will name them."""
    kind = _KIND_OF_TYPE.get(pd.api.types.infer_dtype(column))
    if kind:
        return kind
    cells = {cell.strip() for cell in column.dropna().astype(str).unique()}
    values = [cell for cell in cells if cell.lower() not in _MISSING]

    def share(pattern: re.Pattern[str]) -> float:
        return sum(pattern.fullmatch(cell) is not None for cell in values) / max(len(values), 1)

    if share(_ISO_DATE) == 1 or share(_DATE) > 0.5:
        return Kind.TIME
    if share(_QUANTITY) <= 0.5:
        return Kind.CATEGORY
    if len(values) < len(cells):  # a word for "missing" among numbers
        return Kind.NUMBER
    mixed_with_words = share(_FORMATTED) < 1 and len(cells) <= MAX_MIXED_LEVELS
    return Kind.CATEGORY if share(_CODE) == 1 or mixed_with_words else Kind.NUMBER


def has_id_name(name: Any) -> bool:
    """Whether a column's name is one that ids and row numbers go by."""
    return isinstance(name, str) and _ID_NAME.fullmatch(name.strip()) is not None


def names_rows(column: pd.Series, kind: Kind) -> bool:
    """Whether it is an id: by its name, unless it is a measurement, or as text that never repeats."""
    if has_id_name(column.name):
        return kind != Kind.TIME and not (column.dtype.kind == "f" and (column % 1 > 0).any())
    return kind == Kind.CATEGORY and len(column) >= _MIN_ROWS_OF_NAMES and column.is_unique


def as_numbers(column: pd.Series) -> Array:
    """The column as finite floats. A duration is in days."""
    require_present(column)
    if column.dtype.kind in "Mc":
        raise ValueError(f"column {column.name!r} holds {column.dtype}, where real numbers are needed")
    if pd.api.types.infer_dtype(column).startswith("timedelta"):
        column = pd.to_timedelta(column.astype(object)) / _DAY
    if column.dtype.kind in "biuf":
        numbers = column.to_numpy(dtype=np.float64)
    else:
        numbers = np.fromiter(map(_number, column.tolist()), np.float64)
    is_wrong = ~(np.abs(numbers) <= MAX_MAGNITUDE)
    if is_wrong.any():
        # With decimal commas the first cell that fails may be sound, and the culprit further down.
        is_sound = column.astype(str).str.fullmatch(r"[-+]?\d*,\d+([eE][-+]?\d+)?").to_numpy(bool)
        complaint = "which is not a plain finite number."
        refuse_cells(column, is_wrong & ~is_sound, f"{complaint} Correct it, or {_AS_CATEGORIES}")
        refuse_cells(
            column, is_wrong, f"{complaint} If ',' is the decimal mark, read the file with --decimal ','"
        )
    return numbers


def as_weights(column: pd.Series) -> Array:
    """The column as numbers that are not negative."""
    weights = as_numbers(column)
    refuse_cells(column, weights < 0, "a negative weight")
    return weights


def _number(cell: Any) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError):
        return np.nan


def as_days(column: pd.Series) -> Array:
    """Dates, periods or ISO 8601 text as days since 1970 in UTC. A period counts from its start."""
    require_present(column)
    codes, cells = pd.factorize(column)
    if not isinstance(cells, pd.DatetimeIndex):
        texts = (str(getattr(cell, "start_time", cell)).strip() for cell in cells)
        cells = pd.Index([text if _ISO_DATE.fullmatch(text) else None for text in texts], dtype=object)
    times = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    refuse_cells(
        column,
        times.isna()[codes],
        "which is not a date like 2024-01-31. Write dates year first or convert them with "
        f"pandas.to_datetime, or {_AS_CATEGORIES}",
    )
    return ((times.tz_localize(None).to_numpy() - np.datetime64(0, "D")) / np.timedelta64(1, "D"))[codes]
