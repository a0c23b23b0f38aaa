"""The distinct combinations of ids in a Dask frame. For the paper's model they are the tasks."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from c2s_cvx._support import cluster
from c2s_cvx._support.validation import Indices
from c2s_cvx.convex.partitioned.frames import naming_partition

# A column's name, its labels, and the combinations of the columns up to it, each as one number.
Step = tuple[Any, Any, Indices]


class Cells:
    """`table` has a row for each combination of the id columns, and `sizes` counts each one's rows.

    Finding them takes one pass over those columns. Only the columns in `optional` may have empty cells.
    """

    def __init__(self, frame: Any, ids: Sequence[Any], optional: Collection[Any] = ()) -> None:
        self.ids = ids = list(dict.fromkeys(ids))
        partitions = cluster.partitions(frame[ids or list(frame.columns[:1])])
        counts = [cluster.task(_count, each, number, ids, optional) for number, each in enumerate(partitions)]
        self.table, self.sizes = cluster.total(counts, _merge, "Finding the groups")
        if not len(self.sizes):
            raise ValueError("the frame has no rows")
        self.steps = _numbered(self.table, ids)[1]


def find_cells(steps: list[Step], partition: Any) -> Indices:
    """Each row's cell, from `Cells.steps`."""
    import pandas as pd

    known = np.zeros(len(partition), np.intp)
    for name, labels, keys in steps:
        own, distinct = pd.factorize(_plain(partition[name]), use_na_sentinel=False)
        codes = pd.Index(labels).get_indexer(distinct)
        known = pd.Index(keys).get_indexer(known * len(labels) + codes[own])
        if min(codes.min(initial=0), known.min(initial=0)) < 0:
            raise ValueError(f"column {name!r} has changed since it was first read")
    return known


def _plain(column: Any) -> Any:
    """A column of categories as their labels, since each partition may number them in its own way."""
    return column.astype(object).infer_objects() if column.dtype == "category" else column


def _count(partition: Any, number: int, ids: list[Any], optional: Collection[Any]) -> tuple[Any, Indices]:
    table = partition[ids].reset_index(drop=True)
    for name in ids:
        missing = table[name].isna()
        if name not in optional and missing.any():
            with naming_partition(number):
                raise ValueError(f"column {name!r} is missing at row {partition.index[missing.argmax()]}")
        table[name] = _plain(table[name])
    return _distinct(table, np.ones(len(table), np.intp))


def _merge(first: tuple[Any, Indices], second: tuple[Any, Indices]) -> tuple[Any, Indices]:
    import pandas as pd

    if not (len(first[1]) and len(second[1])):  # an empty partition may have other dtypes
        return first if len(first[1]) else second
    return _distinct(pd.concat([first[0], second[0]], ignore_index=True), np.append(first[1], second[1]))


def combinations(table: Any, names: Iterable[Any]) -> Indices:
    """Each row's combination of these columns, numbered in the order in which they first appear."""
    return _numbered(table, names)[0]


def _numbered(table: Any, names: Iterable[Any]) -> tuple[Indices, list[Step]]:
    import pandas as pd

    known = np.zeros(len(table), np.intp)
    steps = []
    for name in names:
        codes, labels = pd.factorize(table[name], use_na_sentinel=False)
        known, keys = pd.factorize(known * len(labels) + codes)
        steps.append((name, labels.array, keys))
    return known, steps


def _distinct(table: Any, sizes: Indices) -> tuple[Any, Indices]:
    """The distinct rows, in the order in which they first appear, with their summed sizes."""
    known = combinations(table, table.columns)
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(known), prepend=-1))
    return table.take(firsts).reset_index(drop=True), np.bincount(known, sizes).astype(np.intp)
