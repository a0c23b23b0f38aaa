"""The groups of a frame's rows, their fitted weights, and finding a later frame's rows among them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from c2s_cvx._support.validation import Array, Indices, frozen
from c2s_cvx.convex.objective import products
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.tables.labels import KnownLabels, as_categories, as_ids

COMMON = "theta"  # the term with one group, and every feature
ATTRIBUTE, TASK = "P", "U"
BLOCKS = COMMON, ATTRIBUTE, TASK
SHARED = "shared by user"  # a user's effect across attributes


def present(*arguments: Any) -> tuple[Any, ...]:
    """Those of some optional arguments that were given."""
    return tuple(each for each in arguments if each is not None)


@dataclass(frozen=True, eq=False)
class Groups:
    """The groups that some columns define. With no columns, all rows are one group.

    `labels` lists each column's labels. `codes` has a row for each group: its position in each list.
    """

    columns: tuple[Any, ...]
    labels: Sequence[list[Any]]
    codes: Indices

    @property
    def count(self) -> int:
        """The number of groups."""
        return len(self.codes)

    @cached_property
    def known(self) -> dict[Any, KnownLabels]:
        """Each column's labels, ready for looking up."""
        return dict(zip(self.columns, map(KnownLabels, self.labels), strict=True))

    @cached_property
    def _prefixes(self) -> list[pd.Index]:
        """For each column, the keys of the groups' labels up to it, in the groups' order."""
        found = []
        numbers: Any = 0
        for labels, codes in zip(self.labels, self.codes.T, strict=True):
            numbers, keys = pd.factorize(numbers * (len(labels) + 1) + codes)
            found.append(pd.Index(keys))
        return found

    def find(self, codes: Sequence[Indices], n_rows: int) -> Indices:
        """Each row's group or −1, from its position in each column's labels or −1."""
        rows = np.zeros(n_rows, np.intp)
        for labels, keys, own in zip(self.labels, self._prefixes, codes, strict=True):
            rows = keys.get_indexer(rows * (len(labels) + 1) + own)  # with the spare code, −1 gives no key
        return rows

    @property
    def key(self) -> Any:
        """How `group_by` would name this grouping."""
        return self.columns[0] if len(self.columns) == 1 else self.columns

    @property
    def title(self) -> str:
        """The grouping's name in a summary or a plot."""
        return " × ".join(map(str, self.columns))

    def levels(self) -> tuple[np.ndarray, ...]:
        """For each column, each group's label in it."""
        pairs = zip(self.labels, self.codes.T, strict=True)
        return tuple(np.fromiter(labels, object)[codes] for labels, codes in pairs)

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
        @cache
        def labels(name: Any) -> tuple[list[Any], Indices]:
            """A column's sorted labels, and each row's position among them."""
            return (as_categories if name in categories else as_ids)(frame[name])

        self.labels = labels
        self.categories = categories

    def groups(self, columns: tuple[Any, ...], rows: Indices) -> tuple[Groups, Grouping]:
        """The groups that these columns define, and the same as a grouping of these rows."""
        labels, by_code = [], Grouping.whole(len(rows))
        for own, codes in map(self.labels, columns):
            labels.append(own)
            by_code = by_code.split(Grouping(codes[rows], (np.arange(len(own)),)))
        groups = Groups(columns, labels, np.array(by_code.keys, np.intp).reshape(-1, by_code.count).T)
        return groups, Grouping(by_code.index, groups.levels())

    def codes(self, groups: Groups) -> list[Indices]:
        """For each of the groups' columns, each row's position among its labels, or −1."""
        found = []
        for name, known in groups.known.items():
            labels, codes = self.labels(name)
            found.append(known.positions(labels, name)[codes])
        return found


class Effect(NamedTuple):
    """One term's weights, with a row for each of its groups and a column for each of its `features`."""

    features: Indices
    weights: Array


@dataclass(frozen=True, eq=False)
class Effects:
    """The groups and the weights of each term, by name. The intercept, if any, is the last feature.

    `categories` are the columns of categories that became groupings. A grouping that the model does not use
    has groups and no weights. For counts, `skews` has what a term adds to the log-mean of an unseen group
    because the fitted groups are not normal.
    """

    groups: Mapping[str, Groups]
    terms: Mapping[str, Effect]
    categories: Sequence[Any]
    skews: Mapping[str, float]

    def find(self, frame: Any) -> dict[str, Indices]:
        """For each grouping, each row's group, or −1 for one not seen in fitting."""
        reader = IdReader(frame, self.categories)
        return {name: groups.find(reader.codes(groups), len(frame)) for name, groups in self.groups.items()}

    def predict(self, design: Any, found: Mapping[str, Indices]) -> Array:
        """The sum of the effects of each row's groups. An unseen group has none."""
        rows, scores = Rows(design), np.zeros(design.shape[0])
        for name, (features, weights) in self.terms.items():
            own = rows.select(None if len(features) == design.shape[1] else features)
            groups, index = np.unique(found[name], return_inverse=True)
            used = np.ascontiguousarray(weights[groups] * (groups >= 0)[:, None])
            products.add_fitted(*own.layout, frozen(index), used, None, scores, None)
        return scores

    def of_new_groups(self, design: Any, found: Mapping[str, Indices]) -> Array:
        """Two rows: the mean and variance of what unseen groups add to each score, if like fitted ones."""
        moments = np.zeros((2, design.shape[0]))
        for name, (features, _) in self.terms.items():
            new = np.flatnonzero(found[name] < 0)
            if len(new):
                mean, root = self._distributions[name]
                rows = design[new][:, features]
                moments[:, new] += rows @ mean, np.square(rows @ root.T).sum(axis=1)
        return moments

    @cached_property
    def _distributions(self) -> dict[str, tuple[Array, Array]]:
        """The mean of each term's weights, and a square root of their covariance."""
        return {
            name: (W.mean(axis=0), np.linalg.qr(W - W.mean(axis=0), "r") / np.sqrt(len(W)))
            for name, (_, W) in self.terms.items()
        }

    def full(self, name: str) -> Array:
        """A term's weights with a column for every feature."""
        weights = np.zeros((self.groups[name].count, len(self.terms[COMMON].features)))
        if name in self.terms:
            weights[:, self.terms[name].features] = self.terms[name].weights
        return weights
