"""Reading a pandas frame or a Dask frame's partitions: the numbers, and the combinations of ids."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from c2s_cvx._support import cluster
from c2s_cvx._support.validation import Array, Indices, float_array, require_nonnegative, type_name
from c2s_cvx.losses import Loss

Counts = tuple[Any, Indices]  # a table of ids, and how many rows have each of its rows


class Numbers(NamedTuple):
    """Some rows, as a problem takes them."""

    X: Array
    y: Array
    weights: Array | None


class NumberReader:
    """Which of a frame's columns are the features, the target and the weights.

    By default the features are all that have no other role. `columns` lists every one that is used.
    """

    def __init__(
        self, frame: Any, features: Any, target: Any, weight: Any, ids: list[Any], loss: Loss
    ) -> None:
        if not hasattr(frame, "select_dtypes"):
            raise ValueError(f"frame must be a pandas or a Dask data frame, not {type_name(frame)}")
        if isinstance(features, str):
            raise ValueError(f"features must be a list of column names, not the text {features!r}")
        names = list(frame.columns)
        roles = [target, *ids, *[weight] * (weight is not None)]
        if not all(isinstance(name, str | int) for name in roles):
            raise ValueError("target, attribute, user and sample_weight must be names of the frame's columns")
        features = [name for name in names if name not in roles] if features is None else list(features)
        for name in (*roles, *features):
            if names.count(name) != 1:
                raise ValueError(f"the frame has {names.count(name) or 'no'} columns named {name!r}")
        if not features or target in features:
            raise ValueError(f"features must list at least one column, and not the target {target!r}")
        self.features = features
        self.target = target
        self.weight = weight
        self.loss = loss
        self.columns = list(dict.fromkeys(features + roles))

    def __call__(self, frame: Any) -> Numbers:
        y = _numbers(frame, [self.target])[:, 0]
        self.loss.check_targets(f"column {self.target!r}", y)
        weights = None
        if self.weight is not None:
            weights = _numbers(frame, [self.weight])[:, 0]
            require_nonnegative(f"column {self.weight!r}", weights)
        return Numbers(_numbers(frame, self.features), y, weights)


def _numbers(frame: Any, names: list[Any]) -> Array:
    """These columns as one C-ordered array of finite numbers."""
    columns = frame[names]
    if all(dtype.kind in "biuf" for dtype in columns.dtypes):  # a mixture would pass through objects
        columns = columns.astype(float)
    return float_array("the frame", columns, 2)


@contextmanager
def naming_partition(number: int) -> Iterator[None]:
    """Put the partition's number before any complaint about bad input."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"partition {number}: {error}") from None


class Cells:
    """The distinct combinations of ids in a Dask frame. For the paper's model they are the tasks.

    `table` has a row for each, and `sizes` counts each one's rows. Finding them takes one pass over the id
    columns. Only those in `optional` may have missing values.
    """

    def __init__(self, frame: Any, ids: Sequence[Any], optional: Collection[Any] = ()) -> None:
        self.ids = ids = list(dict.fromkeys(ids))
        partitions = cluster.partitions(frame[ids or list(frame.columns[:1])])
        counts = [cluster.task(_count, each, number, ids, optional) for number, each in enumerate(partitions)]
        found = cluster.total(counts, _merge, "Finding the groups")
        if found is None:
            raise ValueError("the frame has no rows")
        self.table, self.sizes = found


def find_cells(table: Any, partition: Any) -> Indices:
    """Each row's position in `Cells.table`."""
    import pandas as pd

    cell = combinations(pd.concat([table, partition[table.columns]]), table.columns)[len(table) :]
    if cell.max() >= len(table):
        raise ValueError(f"the ids in {list(table.columns)} have changed since they were first read")
    return cell


def combinations(table: Any, names: Iterable[Any]) -> Indices:
    """Each row's combination of these columns, numbered in the order in which they first appear."""
    import pandas as pd

    known = np.zeros(len(table), np.intp)
    for name in names:
        codes, labels = pd.factorize(table[name], use_na_sentinel=False)
        known = pd.factorize(known * len(labels) + codes)[0]
    return known


def _count(partition: Any, number: int, ids: list[Any], optional: Collection[Any]) -> Counts | None:
    if not len(partition):  # its dtypes may differ from the others'
        return None
    table = partition[ids].copy()
    for name, column in table.items():
        if name not in optional and column.hasnans:
            with naming_partition(number):
                raise ValueError(f"column {name!r} is missing at row {column.isna().idxmax()}")
        if column.dtype == "category":  # each partition may number its categories in its own way
            table[name] = column.astype(object).infer_objects()
    return _distinct(table, None)


def _merge(first: Counts, second: Counts) -> Counts:
    import pandas as pd

    return _distinct(pd.concat([first[0], second[0]]), np.append(first[1], second[1]))


def _distinct(table: Any, sizes: Indices | None) -> Counts:
    """The distinct rows, in the order in which they first appear, with their summed sizes."""
    known = combinations(table, table.columns)
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(known), prepend=-1))
    return table.take(firsts).reset_index(drop=True), np.bincount(known, sizes).astype(np.intp)
