"""A table of labelled rows, as `solve` and `fit` read it: in memory, or from a large folder over Dask."""

import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from c2s_cvx._support import cluster
from c2s_cvx.cli import options
from c2s_cvx.tables import columns
from c2s_cvx.tables.encoding import MAX_LEVELS
from c2s_cvx.tables.frames import place, require_present, text_columns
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


def read_labelled(
    path: Path,
    reading: options.Reading,
    roles: options.Roles,
    ids: Sequence[Any],
    targets: Sequence[Any],
    open_folder: Any = None,
    further: Sequence[Any] = (),
) -> Labelled:
    """The table, with its ids as text. No column may have two roles, but weights may be a feature too.

    Given `open_folder`, a folder that gets a cluster becomes a Dask frame. `further` columns must be there.
    """
    if not roles.target:
        raise ValueError("--target must name the column to predict")
    ids = list(filter(None, ids))
    apart = list(filter(None, [*targets, roles.weight]))
    for name, times in Counter([*apart, *ids, *set(targets).intersection(roles.features)]).items():
        if times > 1:
            raise ValueError(f"column {name!r} is given two roles")
    names = [*apart, *ids, *roles.features, *roles.categorical, *filter(None, further)]
    categories = set(roles.categorical).difference(apart)
    folder = open_folder and open_folder(path, names, others=not roles.features)
    if folder and cluster.current_client():
        frame = folder.on_dask(categories)
        partitions = cluster.partitions(frame[list({*text_columns(frame), *targets})])
        parts = [cluster.task(_distinct_values, each, ids) for each in partitions]
        values = cluster.total(parts, _joined_values, "Reading the labels")
        weights = roles.weight and frame[roles.weight]
    else:
        values = reading.table(path, names, [*ids, *roles.categorical])
        _refuse_totals(values)
        frame = values.astype(dict.fromkeys(categories, "category"))
        weights = roles.weight and columns.as_weights(frame[roles.weight])
    for name in text_columns(frame):
        _warn_of_spellings(values[name])
    rest = frame.drop(columns=[name for name in apart if name not in roles.features])
    return Labelled(rest, frame[targets], weights, values)


def open_folder(
    stack: ExitStack, scheduler: str | None, path: Path, names: list[Any], others: bool
) -> ParquetTable:
    """A folder's table. One that does not fit in memory gets a cluster, which lasts as long as the stack."""
    table = ParquetTable(path, names, others)
    stack.enter_context(table.naming_files())
    if scheduler or not table.fits_in_memory():
        stack.enter_context(cluster.client(scheduler))
    return table


def as_classes(target: pd.Series) -> np.ndarray:
    """A target as class labels, with one spelling for each."""
    require_present(target)
    labels, codes = as_categories(target)
    return np.array(labels, dtype=object if target.dtype.kind == "O" else None)[codes]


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
    for name, cell in frame.iloc[-1].items():
        if plain_spelling(cell) in _TOTALS and len(frame) > 2:
            numbers = frame.select_dtypes("number").astype(float)
            last = numbers.iloc[-1]
            if np.isclose(last, numbers.iloc[:-1].sum(), rtol=_ROUNDED_SUM, atol=0)[last != 0].any():
                raise ValueError(f"{place(frame[name], -1)} begins a row of totals. Delete that row")


def _warn_of_spellings(column: pd.Series) -> None:
    spellings: dict[str, Any] = {}
    for label in as_categories(column.dropna())[0]:
        first = spellings.setdefault(plain_spelling(label), label)
        if first != label:
            message = f"column {column.name!r} has both {first!r} and {label!r}, which count as different"
            warnings.warn(message, stacklevel=1)
            return
