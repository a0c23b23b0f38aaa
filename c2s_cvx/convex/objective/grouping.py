"""Which rows share a weight vector."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np

from c2s_cvx._support.labels import encode, encode_pairs
from c2s_cvx._support.validation import Array, Indices, frozen, require_length

_BATCH_ENTRIES = 1 << 20  # 8 MB at a time


class Grouping:
    """A partition of the rows into `count` groups, numbered in sorted label order.

    `index` is each row's group. `keys` holds each group's label in each of the columns that define it.
    """

    def __init__(self, index: Indices, keys: tuple[np.ndarray, ...]) -> None:
        self.index = frozen(index)
        self.keys = keys
        self.count = len(keys[0]) if keys else 1
        self._parents: dict[Grouping, Indices | None] = {}

    @classmethod
    def whole(cls, n_rows: int) -> Self:
        """One group of all rows."""
        return cls(np.zeros(n_rows, np.intp), ())

    @classmethod
    def of(cls, name: str, labels: Any, n_rows: int) -> Self:
        """The groups of one column of labels."""
        distinct, index = encode(name, labels)
        require_length(name, index, n_rows)
        return cls(index, (distinct,))

    def split(self, other: "Grouping") -> "Grouping":
        """These groups, each divided by another grouping's."""
        parents, within, index = encode_pairs(self.index, other.index, other.count)
        finer = Grouping(index, (*[key[parents] for key in self.keys], *[key[within] for key in other.keys]))
        finer._parents[self] = frozen(parents)
        return finer

    def parents(self, coarser: "Grouping") -> Indices | None:
        """The group of `coarser` that holds each of these groups, or None if they are not nested in it."""
        if coarser is self:
            return frozen(np.arange(self.count))
        if coarser not in self._parents:
            parents = np.zeros(self.count, np.intp)
            nested = True
            if coarser.count > 1:
                parents[self.index] = coarser.index
                nested = np.array_equal(parents[self.index], coarser.index)
            self._parents[coarser] = frozen(parents) if nested else None
        return self._parents[coarser]

    @cached_property
    def labels(self) -> tuple[Any, ...]:
        """Each group's label: a tuple if several columns define it, and None for the group of all rows."""
        # `tolist` would turn dates in nanoseconds into integers.
        columns = [tuple(key if key.dtype.kind in "mM" else key.tolist()) for key in self.keys]
        return columns[0] if len(columns) == 1 else tuple(zip(*columns, strict=True)) or (None,)

    @cached_property
    def sizes(self) -> Indices:
        """The number of rows in each group."""
        return frozen(np.bincount(self.index))

    @cached_property
    def order(self) -> Indices:
        """The rows sorted by group, and otherwise as given."""
        # NumPy sorts 16-bit keys by radix, in a fifth of the time.
        keys = self.index.astype(np.uint16) if self.count <= 2**16 else self.index
        return keys.argsort(kind="stable")

    @cached_property
    def is_cyclic(self) -> bool:
        """Whether the rows run through all the groups in turn, as they do through a matrix Y's outputs."""
        return np.array_equal(self.index, np.arange(len(self.index)) % self.count)

    def __reduce__(self) -> tuple[Any, ...]:
        return Grouping, (self.index, self.keys)  # a plain copy would drop the read-only flag

    def __repr__(self) -> str:
        return f"Grouping({self.count} groups of {len(self.index)} rows)"


def batches(X: Array, grouping: Grouping) -> Iterator[tuple[Indices, Indices]]:
    """Groups of equal size, for batched LAPACK calls on X: their numbers (g,) and their rows' (g, n)."""
    starts = np.cumsum(grouping.sizes) - grouping.sizes
    for size in np.unique(grouping.sizes):
        alike = np.flatnonzero(grouping.sizes == size)
        step = max(1, _BATCH_ENTRIES // (size * X.shape[1]))
        for groups in np.split(alike, range(step, len(alike), step)):
            yield groups, grouping.order[starts[groups, None] + np.arange(size)]


def gram_spectra(X: Array, grouping: Grouping) -> Array:
    """The eigenvalues of XᵀX over each group, a row each, padded with zeros to one length."""
    spectra = np.zeros((grouping.count, min(X.shape[1], grouping.sizes.max())))
    for groups, rows in batches(X, grouping):
        spectra[groups, : rows.shape[1]] = np.linalg.svdvals(X[rows]) ** 2
    return spectra
