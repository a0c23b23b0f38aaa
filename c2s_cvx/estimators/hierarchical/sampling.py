"""A sample of a Dask frame that is small enough to tune on, and that shows every column's kind."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from c2s_cvx._support import cluster
from c2s_cvx._support.validation import Indices, Mask
from c2s_cvx.convex.partitioned.cells import Cells, combinations, find_cells
from c2s_cvx.convex.partitioned.frames import naming_partition
from c2s_cvx.estimators.hierarchical.models import choose_groups
from c2s_cvx.tables.encoding import MANY_LEVELS

SAMPLE_ROWS = 200_000


class Sample(NamedTuple):
    """`within` is the share of each sampled task's rows that `rows` holds."""

    rows: pd.DataFrame
    within: float


def every_row(frame: Any) -> pd.DataFrame:
    """A frame that is no larger than a sample, in memory."""
    parts = cluster.compute(cluster.partitions(frame), "Reading the rows")
    return _joined([_taken(part, number, np.arange(len(part))) for number, part in enumerate(parts)], frame)


def draw_sample(frame: Any, cells: Cells, attribute: Any, user: Any, seed: int) -> Sample:
    """About `SAMPLE_ROWS` rows from one pass: of whole users, or where those are few, of whole tasks."""
    task = [name for name in (attribute, user) if name is not None]
    levels = [combinations(cells.table, names) for names in ([cells.ids] if user is None else [[user], task])]
    share = SAMPLE_ROWS / cells.sizes.sum()
    chosen, within = choose_groups(levels, cells.sizes, share, np.random.default_rng(seed))
    plan = cluster.constant((cells.steps, chosen, within, seed, cells.ids))
    parts = [
        cluster.task(_sample_of, each, number, plan) for number, each in enumerate(cluster.partitions(frame))
    ]
    found = [each for each in cluster.compute(parts, "Drawing a sample") if len(each[1])]
    rows, witnesses = (pd.concat(each) for each in zip(*found, strict=True))
    missed = np.zeros(len(witnesses), bool)
    for name in rows.columns.drop(cells.ids):
        if not _is_numeric(rows[name]) or rows[name].nunique() <= 2:
            unseen = ~witnesses[name].isin(rows[name]) & ~witnesses[name].duplicated()
            missed[np.flatnonzero(unseen)[: MANY_LEVELS + 1]] = True
    return Sample(_joined([rows, witnesses[missed]], frame), within)


def _joined(parts: list[pd.DataFrame], frame: Any) -> pd.DataFrame:
    # Joining categories that differ between partitions loses the dtype, which says that numbers are labels.
    categories = [name for name, dtype in frame.dtypes.items() if dtype == "category"]
    return pd.concat([part for part in parts if len(part)]).astype(dict.fromkeys(categories, "category"))


def _taken(partition: pd.DataFrame, number: int, rows: Indices) -> pd.DataFrame:
    """These rows, under an index that says where each came from, for whoever finds a bad cell in it."""
    places = pd.Index(
        [f"{row} of partition {number}" for row in partition.index[rows].tolist()], dtype=object
    )
    return partition.take(rows).set_axis(places)


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "biufmM"


def _sample_of(
    partition: pd.DataFrame, number: int, plan: tuple[Any, Mask, float, int, list[Any]]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The sampled rows, and rows that show each column's extremes or categories, which a sample can miss."""
    steps, chosen, within, seed, ids = plan
    if not len(partition):
        return partition, partition
    witnesses: list[Indices] = [np.zeros(1, np.intp)]
    with naming_partition(number):
        kept = chosen[find_cells(steps, partition)]
        for name in partition.columns.drop(ids):
            column = partition[name]
            if not _is_numeric(column):
                witnesses.append(np.flatnonzero(~column.duplicated())[: MANY_LEVELS + 1])
            elif column.notna().any():
                witnesses.append(np.array([column.argmin(), column.argmax()]))
    kept &= np.random.default_rng([seed, number]).random(len(kept)) < within
    shown = np.unique(np.concatenate(witnesses))
    return _taken(partition, number, np.flatnonzero(kept)), _taken(partition, number, shown)
