"""Which rows share a weight vector."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from c2s_cvx._support.labels import encode, encode_pairs
from c2s_cvx._support.validation import Indices, frozen, require_length


class Grouping:
    """A partition of the rows into `count` groups, numbered in sorted label order.

    `index` is each row's group. `keys` holds each group's label in each of the columns that define it.
    """

    def __init__(self, index: Indices, keys: tuple[np.ndarray, ...]) -> None:
        self.index, self.keys = frozen(index), keys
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
            parents, nested = np.zeros(self.count, np.intp), True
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

    def __reduce__(self) -> tuple[Any, ...]:
        return Grouping, (self.index, self.keys)  # a plain copy would drop the read-only flag

    def __repr__(self) -> str:
        return f"Grouping({self.count} groups of {len(self.index)} rows)"
