"""A table of labelled rows, as `solve` and `fit` read it: in memory, or from a large folder over Dask."""

import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from c2s_cvx._support import cluster
from c2s_cvx.cli import options
from c2s_cvx.tables import columns
from c2s_cvx.tables.encoding import MAX_LEVELS
from c2s_cvx.tables.frames import place, require_present
from c2s_cvx.tables.labels import as_categories, plain_spelling
from c2s_cvx.tables.parquet import ParquetTable

_TOTALS = ("total", "totals", "grand total", "sum")
_ROUNDED_SUM = 1e-3  # the cells may have been rounded after they were added up


class Labelled(NamedTuple):
    """A pandas or Dask frame in parts. `values` has the cells of each target, or over Dask some of each."""

    frame: Any
    targets: Any
    weights: Any
    values: Any


class Layout:
    """The columns that a command names. None may have two roles, but weights may be a feature too."""

    def __init__(self, roles: options.Roles, ids: list[Any], targets: list[str] | None = None) -> None:
        if not roles.target:
            raise ValueError("--target must name the column to predict")
        self.targets = targets or [roles.target]
        self.weight = roles.weight
        self.ids = [name for name in ids if name is not None]
        self.features = roles.features
        self.categories = roles.categorical
        others = [*self.targets, *self.ids] + [self.weight] * bool(self.weight)
        for name in others:
            if others.count(name) > 1 or (name in self.targets and name in self.features):
                raise ValueError(f"column {name!r} is given two roles")
        self.names = [*others, *self.features, *self.categories]

    def read(self, path: Path, reading: options.Reading) -> Labelled:
        """The table in memory, with its ids as text."""
        frame = reading.table(path, self.names, [*self.ids, *self.categories])
        _refuse_totals(frame)
        for name in _text_columns(frame):
            _warn_of_spellings(frame[name])
        weights = columns.as_weights(frame[self.weight]) if self.weight else None
        rest = frame.drop(columns=self._apart())
        rest = rest.astype({name: "category" for name in self.categories if name in rest})
        return Labelled(rest, frame[self.targets], weights, frame)

    def read_partitions(self, table: ParquetTable) -> Labelled:
        """The table as a Dask frame, after one pass over its targets and its text."""
        frame = table.on_dask(set(self.categories) - {*self.targets, self.weight})
        text = _text_columns(frame)
        partitions = cluster.partitions(frame[list({*text, *self.targets})])
        parts = [cluster.task(_distinct_values, each, self.ids) for each in partitions]
        values = cluster.total(parts, _joined_values, "Reading the labels")
        for name in text:
            _warn_of_spellings(values[name])
        weights = frame[self.weight] if self.weight else None
        return Labelled(frame.drop(columns=self._apart()), frame[self.targets], weights, values)

    def _apart(self) -> list[str]:
        return (
            [*self.targets, self.weight] if self.weight and self.weight not in self.features else self.targets
        )


def open_folder(
    stack: ExitStack, path: Path, scheduler: str | None, names: list[Any], others: bool
) -> tuple[ParquetTable, bool]:
    """A folder's table, and whether there is a cluster for it, which lasts as long as the stack.

    One is started only for a folder that does not fit in memory.
    """
    table = ParquetTable(path, names, others)
    stack.enter_context(table.naming_files())
    has_cluster = bool(scheduler or cluster.current_client() or not table.fits_in_memory())
    if has_cluster:
        stack.enter_context(cluster.client(scheduler))
    return table, has_cluster


def as_classes(target: pd.Series) -> np.ndarray:
    """A target as class labels, with one spelling for each."""
    require_present(target)
    labels, codes = as_categories(target)
    return np.array(labels, dtype=object if target.dtype.kind == "O" else None)[codes]


def _text_columns(frame: Any) -> list[Any]:
    return [name for name, dtype in frame.dtypes.items() if dtype.kind == "O"]


def _distinct_values(partition: pd.DataFrame, ids: list[Any]) -> dict[Any, pd.Series]:
    """All of each id, and of other columns as many as there can be categories."""
    return {
        name: column.drop_duplicates().iloc[: None if name in ids else MAX_LEVELS]
        for name, column in partition.items()
    }


def _joined_values(first: dict[Any, pd.Series], second: dict[Any, pd.Series]) -> dict[Any, pd.Series]:
    return {name: pd.concat([first[name], second[name]]).drop_duplicates() for name in first}


def _refuse_totals(frame: pd.DataFrame) -> None:
    """A spreadsheet's last line of sums would be fitted as one huge observation."""
    words = [name for name, cell in frame.iloc[-1].items() if plain_spelling(cell) in _TOTALS]
    if words and len(frame) > 2:
        numbers = frame.select_dtypes("number").astype(float)
        last = numbers.iloc[-1]
        if (last.ne(0) & np.isclose(last, numbers.iloc[:-1].sum(), rtol=_ROUNDED_SUM, atol=0)).any():
            raise ValueError(f"{place(frame[words[0]], -1)} begins a row of totals. Delete that row")


def _warn_of_spellings(column: pd.Series) -> None:
    spellings: dict[str, Any] = {}
    for label in as_categories(column.dropna())[0]:
        first = spellings.setdefault(plain_spelling(label), label)
        if first != label:
            message = f"column {column.name!r} has both {first!r} and {label!r}, which count as different"
            warnings.warn(message, stacklevel=1)
            return
