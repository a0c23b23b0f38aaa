"""The groupings of a frame's rows, and finding a later frame's rows among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from c2s_cvx._support.validation import Indices
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.tables.labels import as_categories, as_ids, positions


@dataclass(frozen=True, eq=False)
class Groups:
    """The groups that some columns define. With no columns, all rows are one group.

    `labels` lists each column's labels. `codes` has a row for each group: its position in each list.
    """

    columns: tuple[Any, ...]
    labels: Sequence[list[Any]]
    codes: Indices

    @property
    def key(self) -> Any:
        """How `group_by` would name this grouping."""
        return self.columns[0] if len(self.columns) == 1 else self.columns

    @property
    def title(self) -> str:
        """The grouping's name in a summary or a plot."""
        return " × ".join(map(str, self.columns))

    def levels(self) -> list[np.ndarray]:
        """For each column, each group's label in it."""
        return [
            np.fromiter(labels, object)[codes]
            for labels, codes in zip(self.labels, self.codes.T, strict=True)
        ]

    def index(self) -> pd.Index:
        """The groups' labels."""
        levels = self.levels()
        if len(levels) > 1:
            return pd.MultiIndex.from_arrays(levels, names=self.columns)
        return pd.Index(levels[0].tolist() if levels else [None], name=self.title, tupleize_cols=False)


class IdReader:
    """Reads each of a frame's id columns once, however many groupings it takes part in.

    The columns named in `categories` may have empty cells.
    """

    def __init__(self, frame: pd.DataFrame, categories: Sequence[Any] = ()) -> None:
        self.frame, self.categories = frame, categories
        self._read: dict[Any, tuple[list[Any], Indices]] = {}

    def labels(self, name: Any) -> tuple[list[Any], Indices]:
        """A column's sorted labels, and each row's position among them."""
        if name not in self._read:
            self._read[name] = (as_categories if name in self.categories else as_ids)(self.frame[name])
        return self._read[name]

    def groups(self, columns: tuple[Any, ...], rows: Indices) -> tuple[Groups, Grouping]:
        """The groups that these columns define, and the same as a grouping of these rows."""
        if not columns:
            return Groups((), (), np.zeros((1, 0), np.intp)), Grouping.whole(len(rows))
        labels, codes = zip(*map(self.labels, columns), strict=True)
        parts = (
            Grouping(code[rows], (np.fromiter(each, object),))
            for each, code in zip(labels, codes, strict=True)
        )
        grouping = reduce(Grouping.split, parts)
        members = np.empty(grouping.count, np.intp)
        members[grouping.index] = rows
        return Groups(columns, labels, np.column_stack([code[members] for code in codes])), grouping

    def codes(self, name: Any, known: list[Any]) -> Indices:
        """Each row's position among a column's `known` labels, or −1."""
        labels, codes = self.labels(name)
        return positions(labels, known)[codes]

    def find(self, groups: Groups) -> Indices:
        """Each row's position among the groups, or −1."""
        known, rows = np.zeros(len(groups.codes), np.intp), np.zeros(len(self.frame), np.intp)
        for name, labels, codes in zip(groups.columns, groups.labels, groups.codes.T, strict=True):
            # The groups are sorted, so numbering them afresh after each column keeps their order.
            distinct, known = np.unique(known * len(labels) + codes, return_inverse=True)
            own = self.codes(name, labels)
            keys = np.where((rows < 0) | (own < 0), -1, rows * len(labels) + own)
            rows = np.minimum(distinct.searchsorted(keys), len(distinct) - 1)
            rows[distinct[rows] != keys] = -1
        return rows
