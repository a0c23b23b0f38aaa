"""Ids and categories. A label means the same however it is held: 7, 7.0 and "7" are one, "007" another."""

import datetime
import re
import unicodedata
import warnings
from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from c2s_cvx._support.labels import encode_integers
from c2s_cvx._support.validation import Indices
from c2s_cvx.tables.frames import place, require_present

_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,99})(\.0)?")
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d.*)")


def as_categories(column: pd.Series) -> tuple[list[Any], Indices]:
    """The sorted distinct labels, and each row's position among them. Empty cells are the label None."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu":  # each has one spelling
        numbers, codes = encode_integers(column.to_numpy())
        return numbers.tolist(), codes
    seen, codes = _distinct(column)
    # Of several spellings of one label, the last in a fixed order stands for all, whatever the rows' order.
    spellings = {_sort_key(label): label for label in sorted(seen, key=repr)}
    labels = [spellings[key] for key in sorted(spellings)]
    return labels, KnownLabels(labels).positions(seen, column.name)[codes]


def as_ids(column: pd.Series) -> tuple[list[Any], Indices]:
    """`as_categories` for a column that must name a group in every row."""
    require_present(column)
    labels, codes = as_categories(column)
    for position, label in enumerate(labels):
        if isinstance(label, float):
            raise ValueError(
                f"{place(column, (codes == position).argmax())} has the id {label}, which is not a whole "
                "number or text. Did an earlier pipeline step scale or move the id columns? Pass them "
                "through unchanged and name them, for example with set_output(transform='pandas')"
            )
    return labels, codes


class KnownLabels:
    """Labels seen in fitting. After the first, a look-up takes no longer for there being many."""

    def __init__(self, labels: Sequence[Any]) -> None:
        self.labels = labels
        self._by_spelling = {label: index for index, label in enumerate(labels)}

    @cached_property
    def _by_meaning(self) -> dict[Any, int]:
        return {_sort_key(label): index for index, label in enumerate(self.labels)}

    @cached_property
    def _by_plain_spelling(self) -> dict[str, Any]:
        return {plain_spelling(label): label for label in self.labels}

    def positions(self, labels: Sequence[Any], column: Any) -> Indices:
        """Each label's position, or −1. One that is new only in its case or spacing gets a warning."""
        found = np.fromiter(map(self._position, labels), np.intp)
        for label in compress(labels, found < 0):
            similar = self._by_plain_spelling.get(plain_spelling(label))
            if None not in (label, similar):
                message = f"column {column!r} has {label!r}, which is new, unlike {similar!r}"
                warnings.warn(message, stacklevel=1)
                break
        return found

    def _position(self, label: Any) -> int:
        if label in self._by_spelling:  # far quicker than working out its meaning
            return self._by_spelling[label]
        return self._by_meaning.get(_sort_key(label), -1)


def look_up(column: pd.Series, known: Sequence[Any]) -> Indices:
    """Each row's position among `known`, or −1."""
    labels, codes = _distinct(column)
    return KnownLabels(known).positions(labels, column.name)[codes]


def plain_spelling(label: Any) -> str:
    """A label without its spacing, its case, a closing stop, or variants of letters such as full width."""
    return " ".join(unicodedata.normalize("NFKC", str(label)).split()).casefold().rstrip(".:")


def _distinct(column: pd.Series) -> tuple[list[Any], Indices]:
    """The labels in order of appearance, and each row's position among them. None is last, at −1."""
    try:
        codes, seen = pd.factorize(column)
    except (TypeError, NotImplementedError) as error:
        raise TypeError(
            f"column {column.name!r} holds lists or the like ({error}): "
            "an argument must be a string, a number, a date or a tuple"
        ) from None
    return [*map(plain_label, seen.tolist()), *[None] * (-1 in codes)], codes


def plain_label(label: Any) -> Any:
    """Python's own numbers in place of NumPy's, and whole ones as integers."""
    if isinstance(label, tuple):
        return tuple(map(plain_label, label))
    label = label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label
    return int(label) if isinstance(label, float) and label.is_integer() else label


def _meaning(label: Any) -> Any:
    """One value for all the ways to hold a label: an integer, a tuple, or text."""
    if isinstance(label, tuple):
        return tuple(map(_meaning, label))
    if isinstance(label, datetime.datetime | np.datetime64):
        label = pd.Timestamp(label)
        label = label.tz_convert("UTC") if label.tz else label
    text = str(label)
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return int(whole[1])
    if stamp := _TIMESTAMP.fullmatch(text):
        return f"{stamp[1]} {stamp[2]}".removesuffix(" 00:00:00")
    if text.lower() in ("true", "false"):  # a folder's name spells booleans in lower case
        return text.title()
    # Systems differ in how they store accents, and spreadsheets slip in no-break spaces.
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def _sort_key(label: Any) -> tuple[int, Any]:
    """Equal for labels that mean the same. Whole numbers sort first, and the empty label last."""
    if label is None:
        return 2, ""
    meaning = label if type(label) is int else _meaning(label)
    return (0, meaning) if isinstance(meaning, int) else (1, str(meaning))
