"""Samples that are small enough to tune on, of a problem or of a Dask frame. They keep groups whole."""

from typing import Any

import numpy as np
import pandas as pd

from c2s_cvx._support import cluster
from c2s_cvx._support.labels import encode_integers
from c2s_cvx._support.validation import Array, Indices, Mask
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.terms import Term
from c2s_cvx.convex.partitioned.frames import Cells, combinations, find_cells, naming_partition
from c2s_cvx.convex.problem import Problem
from c2s_cvx.tables.encoding import MANY_LEVELS

SAMPLE_ROWS = 200_000  # of a Dask frame
_LEAST_GROUPS, _LEAST_ROWS = 200, 5_000  # in any sample: they give a variance to a tenth
_ROWS_PER_SAMPLED_GROUP = 5  # smaller groups say little of their variance


def sample_rows(groupings: list[Grouping], share: float) -> Indices:
    """About this share of the rows: whole groups of a fine grouping, or a part of each if they are few."""
    n_rows = len(groupings[0].index)
    share = max(share, _LEAST_ROWS / n_rows)
    if share >= 1:
        return np.arange(n_rows)
    finest = max(
        groupings,
        key=lambda each: (
            each.count * _ROWS_PER_SAMPLED_GROUP <= n_rows and each.count > _LEAST_GROUPS,
            each.count,
        ),
    )
    # What a user's tasks share shows only where several of them are sampled.
    nested = sorted(
        (
            each
            for each in groupings
            if _LEAST_GROUPS < each.count < finest.count and finest.parents(each) is not None
        ),
        key=lambda each: each.count,
    )
    generator = np.random.default_rng(0)
    chosen, within = choose_groups(
        [each.index for each in (*nested[-1:], finest)], np.ones(n_rows), share, generator
    )
    return np.flatnonzero(chosen & (generator.random(n_rows) < within))


def choose_groups(
    levels: list[Indices], sizes: Array | Indices, share: float, generator: np.random.Generator
) -> tuple[Mask, float]:
    """Which units of these `sizes` to sample, and what part of each, to get this share of their total.

    `levels` give each unit's group, from coarse to fine. Groups are taken whole unless too few would be.
    Cutting short ones would bias the variances that labels give.
    """
    chosen, wanted = np.ones(len(sizes), bool), share * sizes.sum()
    for level in levels:
        groups, index = encode_integers(level[chosen])
        count = len(groups) * wanted / sizes[chosen].sum()
        chosen[chosen] = (generator.permutation(len(groups)) < max(count, _LEAST_GROUPS))[index]
        if count >= _LEAST_GROUPS:
            return chosen, 1.0
    return chosen, min(1.0, wanted / sizes[chosen].sum())


def subset(base: Problem, rows: Indices, features: Indices | None = None) -> Problem:
    """A problem without penalties on sorted rows of another, and for `features` on those alone, dense."""
    if len(rows) == base.n_rows and (features is None or len(features) == base.n_features):
        return base
    X, terms = base.X[rows], {}
    for name, term in base.terms.items():
        labels, index = encode_integers(term.grouping.index[rows])
        own = term.features if features is None else np.flatnonzero(np.isin(features, term.columns))
        terms[name] = Term(by=Grouping(index, (labels,)), features=own)
    if features is not None:
        X = X[:, features].toarray() if base.rows.is_sparse else X[:, features]
    weight = None if base.sample_weight is None else base.sample_weight[rows]
    return Problem(X, base.y[rows], terms, loss=base.loss_function, sample_weight=weight)


def every_row(frame: Any) -> pd.DataFrame:
    """A frame that is no larger than a sample, in memory."""
    parts = cluster.compute(cluster.partitions(frame), "Reading the rows")
    return _joined([_taken(part, number, np.arange(len(part))) for number, part in enumerate(parts)], frame)


def draw_sample(frame: Any, cells: Cells, attribute: Any, user: Any, seed: int) -> tuple[pd.DataFrame, float]:
    """About `SAMPLE_ROWS` rows from one pass, and the share of each sampled task's rows that they hold.

    They are of whole users, or where those are few, of whole tasks.
    """
    task = [name for name in (attribute, user) if name is not None]
    levels = [combinations(cells.table, names) for names in ([cells.ids] if user is None else [[user], task])]
    share = SAMPLE_ROWS / cells.sizes.sum()
    chosen, within = choose_groups(levels, cells.sizes, share, np.random.default_rng(seed))
    plan = cluster.constant((cells.table, chosen, within, seed, cells.ids))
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
    return _joined([rows, witnesses[missed]], frame), within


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
    table, chosen, within, seed, ids = plan
    if not len(partition):
        return partition, partition
    witnesses: list[Indices] = [np.zeros(1, np.intp)]
    with naming_partition(number):
        kept = chosen[find_cells(table, partition)]
        for name in partition.columns.drop(ids):
            column = partition[name]
            if not _is_numeric(column):
                witnesses.append(np.flatnonzero(~column.duplicated())[: MANY_LEVELS + 1])
            elif column.notna().any():
                witnesses.append(np.array([column.argmin(), column.argmax()]))
    kept &= np.random.default_rng([seed, number]).random(len(kept)) < within
    shown = np.unique(np.concatenate(witnesses))
    return _taken(partition, number, np.flatnonzero(kept)), _taken(partition, number, shown)
