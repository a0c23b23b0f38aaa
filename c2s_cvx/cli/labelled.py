"""A table of labelled rows, as `solve` and `fit` read it."""

import unicodedata
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from c2s_cvx._support.validation import Array
from c2s_cvx.tables import columns
from c2s_cvx.tables.frames import place, require_present
from c2s_cvx.tables.labels import as_categories
from c2s_cvx.tables.reading import Dialect, read_table

_TOTALS = ("total", "totals", "grand total", "sum")
_ROUNDED_SUM = 1e-3  # the cells may have been rounded after they were added up


@dataclass(frozen=True)
class Labelled:
    """The table without its target and weights, and those two."""

    frame: pd.DataFrame
    target: pd.Series
    weights: Array | None
    features: list[str] | None

    def has_two_values(self) -> bool:
        """Whether the target has exactly two."""
        return self.target.nunique() == 2

    def classes(self) -> np.ndarray:
        """The target as class labels."""
        require_present(self.target)
        labels, codes = as_categories(self.target)
        return np.array(labels, dtype=object if self.target.dtype.kind == "O" else None)[codes]


def read_labelled(
    path: Path,
    dialect: Dialect,
    target: str | None,
    weight: str | None,
    ids: list[Any],
    chosen: list[str],
    categories: list[str],
) -> Labelled:
    """Read the table, keeping `ids` as text and with `chosen` as features and `categories` as such."""
    if target is None:
        raise ValueError("--target must name the column to predict")
    frame, weights = read_rows(path, dialect, [target], weight, ids, chosen, categories)
    return Labelled(frame.drop(columns=target), frame[target], weights, chosen or None)


def roles(targets: list[str], weight: str | None, ids: list[Any], chosen: list[str]) -> list[str]:
    """The columns that are not features. None may have two roles."""
    names = [name for name in (*targets, *ids, weight) if name is not None]
    for name in names:
        if names.count(name) > 1 or (name in targets and name in chosen):
            raise ValueError(f"column {name!r} is given two roles")
    return names


def read_rows(
    path: Path,
    dialect: Dialect,
    targets: list[str],
    weight: str | None,
    ids: list[Any],
    chosen: list[str],
    categories: list[str],
) -> tuple[pd.DataFrame, Array | None]:
    """The table with any number of targets in it, and apart from it the weights."""
    ids = [name for name in ids if name is not None]
    names = [*roles(targets, weight, ids, chosen), *chosen, *categories]
    frame = read_table(path, dialect, names, [*ids, *categories])
    _refuse_totals(frame)
    for name in frame.columns[[kind.kind == "O" for kind in frame.dtypes]]:
        _warn_of_spellings(frame[name])
    weights = columns.as_weights(frame[weight]) if weight else None
    rest = frame.drop(columns=[weight] if weight and weight not in chosen else [])
    return rest.astype(
        {name: "category" for name in categories if name in rest and name not in targets}
    ), weights


def _refuse_totals(frame: pd.DataFrame) -> None:
    """A spreadsheet's last line of sums would be fitted as one huge observation."""
    words = [name for name, cell in frame.iloc[-1].items() if _plainly(str(cell)) in _TOTALS]
    numbers = frame.select_dtypes("number") if words else {}
    for name in numbers:
        last, others = frame[name].iloc[-1], frame[name].iloc[:-1]
        if last and len(others) > 1 and np.isclose(last, others.sum(), rtol=_ROUNDED_SUM, atol=0):
            raise ValueError(f"{place(frame[words[0]], -1)} begins a row of totals. Delete that row")


def _warn_of_spellings(column: pd.Series) -> None:
    spellings: dict[str, str] = {}
    for label in map(str, as_categories(column.dropna())[0]):
        if (first := spellings.setdefault(_plainly(label), label)) != label:
            message = f"column {column.name!r} has both {first!r} and {label!r}, which count as different"
            warnings.warn(message, stacklevel=1)
            return


def _plainly(label: str) -> str:
    """A label without its spacing, its case, a closing stop, or variants of letters such as full width."""
    return " ".join(unicodedata.normalize("NFKC", label).split()).casefold().rstrip(".:")
