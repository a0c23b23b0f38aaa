"""Rows in Dask partitions: their source, and the block of them that one task of the cluster holds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from c2s_cvx._support.labels import encode_integers
from c2s_cvx._support.validation import Indices, choice
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.rows import Observations, Rows
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import BoundTerm, Point
from c2s_cvx.convex.partitioned.frames import Cells, Numbers, find_cells, naming_partition
from c2s_cvx.losses import Loss

Reader = Callable[[Any], Numbers]


def needs_memory(*_: Any) -> NoReturn:
    """Refuse whatever asks for the rows."""
    raise ValueError(
        'this needs the rows in memory, but they are in Dask partitions. Use method="fast", '
        "or build the problem from frame.compute() or from a sample"
    )


def require_partitioned_loss(loss: Loss) -> None:
    """Refuse a loss that has no solver over partitions."""
    choice("over partitions, loss", loss.name, ("squared", "logistic"))


def free_columns(terms: Mapping[str, BoundTerm]) -> Indices:
    """The columns of X that have a weight with neither penalty nor ridge, which only a common term may."""
    columns = [np.empty(0, np.intp)]
    for name, term in terms.items():
        if (free := term.free_entries) is not None:
            if term.shape[1] > 1:
                raise ValueError(
                    f"term {name!r} has neither a penalty nor a ridge. Over partitions only the common "
                    "weights may be free: give it one, or bring the rows into memory"
                )
            columns.append(term.columns[free[:, 0]])
    return np.unique(np.concatenate(columns))


@dataclass(frozen=True)
class Source:
    """A Dask frame, its cells, and the function that turns a partition into `n_features` columns.

    It is a problem's `data` in place of `Observations`. The terms' groupings are then of the cells.
    """

    frame: Any
    cells: Cells
    read: Reader
    n_features: int
    column_names: tuple[Any, ...] | None = None

    n_outputs = 1
    offset = None
    rows = targets = sample_weight = with_column = property(needs_memory)

    @property
    def n_rows(self) -> int:
        return int(self.cells.sizes.sum())

    def require_suited(self, terms: Mapping[str, BoundTerm], loss: Loss) -> None:
        """Refuse a loss or free terms that cannot be solved or certified over partitions."""
        require_partitioned_loss(loss)
        free_columns(terms)


class Block:
    """Checked rows. `cells` and `members[term]` list the cells and the term's groups that have rows here.

    `cell` is each row's position in `cells`, and `groups[term]` each of those cells' in `members[term]`.
    """

    def __init__(self, numbers: Numbers, cell: Indices, cell_groups: Mapping[str, Indices]) -> None:
        self.numbers = numbers
        self.cells, self.cell = encode_integers(cell)
        self.members = {}
        self.groups = {}
        for name, groups in cell_groups.items():
            self.members[name], self.groups[name] = encode_integers(groups[self.cells])

    def __sizeof__(self) -> int:
        """Dask spills to disk by this."""
        return self.numbers.X.nbytes + 3 * self.numbers.y.nbytes

    def own(self, point: Point, local: tuple[str, ...]) -> Point:
        """A point's weights for the groups here. Those of the `local` terms come already cut."""
        return {name: W if name in local else W[:, self.members[name]] for name, W in point.items()}


def block_problem(block: Block, terms: Mapping[str, BoundTerm], loss: Loss) -> SumOfTerms:
    """A block's rows, which are not copied, with each term cut to the groups that it has there."""
    own = {}
    for name, term in terms.items():
        grouping = Grouping.whole(len(block.cell))
        if term.shape[1] > 1:
            grouping = Grouping(block.groups[name][block.cell], (block.members[name],))
        own[name] = term._replace(grouping=grouping, shape=(term.shape[0], grouping.count))
    X, y, weights = block.numbers
    return SumOfTerms.from_parts(Observations(Rows(X), y, weights), own, loss)


def read_rows(partition: Any, number: int, read: Reader, cells: Any) -> tuple[Numbers, Indices]:
    """A partition's numbers, and each row's position in the table of `cells`."""
    with naming_partition(number):
        return read(partition), find_cells(cells, partition)


def groups_of_cells(problem: SumOfTerms) -> dict[str, Indices]:
    """For each term, each cell's group."""
    return {name: term.grouping.index for name, term in problem.terms.items()}
