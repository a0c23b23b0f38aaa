"""The rows that one task of the cluster holds, as a small problem in memory."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from c2s_cvx._support.labels import encode_integers
from c2s_cvx._support.validation import Indices
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import BoundTerm, Point
from c2s_cvx.convex.partitioned.cells import find_cells
from c2s_cvx.convex.partitioned.frames import Numbers, naming_partition
from c2s_cvx.losses import Loss

Reader = Callable[[Any], Numbers]


class Block:
    """Checked rows. `cells` and `members[term]` list the cells and the term's groups that have rows here.

    `cell` is each row's position in `cells`, and `groups[term]` each of those cells' in `members[term]`.
    """

    def __init__(self, numbers: Numbers, cell: Indices, cell_groups: Mapping[str, Indices]) -> None:
        self.numbers = numbers
        self.cells, self.cell = encode_integers(cell)
        self.members, self.groups = {}, {}
        for name, groups in cell_groups.items():
            self.members[name], self.groups[name] = encode_integers(groups[self.cells])

    def __sizeof__(self) -> int:
        """Dask spills to disk by this."""
        return self.numbers.X.nbytes + 3 * self.numbers.y.nbytes

    def own(self, point: Point, local: tuple[str, ...]) -> Point:
        """A point's weights for the groups here. Those of the `local` terms come already cut."""
        return {name: W if name in local else W[:, self.members[name]] for name, W in point.items()}


class BlockProblem(SumOfTerms):
    """A block's rows, which are not copied, with each term cut to the groups that it has there."""

    def __init__(self, block: Block, terms: Mapping[str, BoundTerm], loss: Loss) -> None:
        own = {}
        for name, term in terms.items():
            grouping = Grouping.whole(len(block.cell))
            if term.shape[1] > 1:
                grouping = Grouping(block.groups[name][block.cell], (block.members[name],))
            own[name] = term._replace(grouping=grouping, shape=(term.shape[0], grouping.count))
        self._set_rows(Rows(block.numbers.X))
        self._set_targets(block.numbers.y, block.numbers.weights, loss)
        self._set_terms(own)


def read_rows(partition: Any, number: int, read: Reader, steps: Any) -> tuple[Numbers, Indices]:
    """A partition's numbers, and each row's cell."""
    with naming_partition(number):
        return read(partition), find_cells(steps, partition)


def without_groupings(terms: Mapping[str, BoundTerm]) -> dict[str, BoundTerm]:
    """The terms, light enough to send with every task."""
    return {name: term._replace(grouping=Grouping(np.empty(0, np.intp), ())) for name, term in terms.items()}
