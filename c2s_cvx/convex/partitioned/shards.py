"""Shards: the rows of whole groups, brought together once and kept on the cluster.

Dask's own shuffle keeps buffers that a worker cannot spill, and one with little memory then pauses for ever.
Here every piece is an ordinary result: a table with the columns of X, then y, the weight and the cell.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from operator import getitem
from typing import Any

import numpy as np

from c2s_cvx._support import cluster
from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.partitioned.blocks import Block, Reader, groups_of_cells, read_rows
from c2s_cvx.convex.partitioned.frames import Numbers
from c2s_cvx.convex.partitioned.sums import Request, Sums, block_sums

SHARD_ENTRIES = 4_000_000  # numbers, on average
_MOST_WAYS = 20  # into which rows are split at once: more ways take more pieces, and fewer take more rounds


class Shards:
    """Passes over shards that hold whole groups of the `local` terms, the last of which is the coarsest.

    `entries` counts the numbers that a worker will hold for each cell. Nothing that a worker keeps is ever
    changed, so Dask can spill it to disk, or redo it after a failure.
    """

    def __init__(self, problem: SumOfTerms, local: tuple[str, ...], entries: Array) -> None:
        self.terms = problem.terms
        self.local = local
        coarsest = problem.terms[local[-1]].grouping
        ends = np.bincount(coarsest.index, entries).cumsum()
        shard = np.unique(ends // min(SHARD_ENTRIES, ends[-1] / 2), return_inverse=True)[1]
        self.members = {}  # for each local term, its groups in each shard
        for name in local:
            owner = shard[problem.terms[name].grouping.parents(coarsest)]
            self.members[name] = np.split(owner.argsort(kind="stable"), np.bincount(owner).cumsum()[:-1])
        self.blocks = cluster.persist(_shuffled(problem, shard[coarsest.index], local[0]), "Sorting the rows")

    def calls(self, function: Callable[[Block, Request], Any], request: Request) -> list[Any]:
        """A call for each shard, which gets only its own local weights, and of those only the nonzero."""
        point = {name: W for name, W in request.point.items() if name not in self.local}
        shared = cluster.constant(request._replace(point=point))
        calls = []
        for number, block in enumerate(self.blocks):
            nonzero = {}
            for name in self.local:
                W = request.point[name][:, self.members[name][number]]
                is_used = W.any(axis=0)
                nonzero[name] = is_used, W[:, is_used]
            calls.append(cluster.task(_with_own_weights, function, block, shared, nonzero))
        return calls

    def survey(self, request: Request) -> Sums:
        """One pass."""
        return cluster.total(self.calls(_sums, request), Sums.plus, "Passing over the rows")

    def collect(self, shards: Sequence[Any], method: Callable[..., Any], argument: Any) -> Point:
        """The local terms' weights. For each term, `method` gives a row for each of its shard's groups."""
        argument = cluster.constant(argument)
        point = {}
        parts = cluster.compute(
            [cluster.task(method, each, argument) for each in shards], "Collecting the users"
        )
        for name, rows in zip(self.local, zip(*parts, strict=True), strict=True):
            point[name] = np.empty(self.terms[name].shape, order="F")
            for groups, weights in zip(self.members[name], rows, strict=True):
                point[name][:, groups] = weights.T
        return point


def _with_own_weights(function: Any, block: Block, request: Request, nonzero: dict[str, Any]) -> Any:
    point = dict(request.point)
    for name, (is_used, used) in nonzero.items():
        point[name] = np.zeros((len(used), len(is_used)), order="F")
        point[name][:, is_used] = used
    return function(block, request._replace(point=point))


def _sums(block: Block, request: Request) -> Sums:
    return block_sums(block, request)[0]


def _shuffled(problem: SumOfTerms, shard: Indices, finest: str) -> list[Any]:
    """Each shard's `Block`, yet to be computed and sorted by the `finest` term. `shard` is each cell's."""
    source = problem.source
    shard_of_cell = cluster.constant(shard)
    reading = cluster.constant((source.read, source.cells.table, source.n_features))
    cell_groups = cluster.constant(groups_of_cells(problem))

    def deal(tables: list[Any], first: int, count: int) -> list[Any]:
        """This many shards, from tables that hold their rows and no others."""
        if count == 1:
            return [cluster.task(_as_block, cell_groups, finest, *tables)]
        edges = np.linspace(first, first + count, min(count, _MOST_WAYS) + 1).round().astype(int).tolist()
        at_once = math.ceil(len(tables) / count)
        splits = [
            cluster.task(_split, shard_of_cell, edges[1:-1], *tables[start : start + at_once])
            for start in range(0, len(tables), at_once)
        ]
        return [
            block
            for way, (start, stop) in enumerate(pairwise(edges))
            for block in deal([cluster.task(getitem, each, way) for each in splits], start, stop - start)
        ]

    partitions = enumerate(cluster.partitions(source.frame))
    tables = [cluster.task(_as_table, partition, number, reading) for number, partition in partitions]
    return deal(tables, 0, int(shard.max()) + 1)


def _as_table(partition: Any, number: int, reading: tuple[Reader, Any, int]) -> Array:
    read, cells, width = reading
    if not len(partition):
        return np.empty((0, width + 3))
    (X, y, weights), cell = read_rows(partition, number, read, cells)
    return np.column_stack([X, y, np.ones(len(y)) if weights is None else weights, cell])


def _joined(group_of_cell: Indices, tables: tuple[Array, ...]) -> tuple[Array, Indices]:
    """One table, and each row's group."""
    table = np.concatenate(tables) if len(tables) > 1 else tables[0]
    return table, group_of_cell[table[:, -1].astype(np.intp)]


def _split(shard_of_cell: Indices, edges: list[int], *tables: Array) -> list[Array]:
    table, shard = _joined(shard_of_cell, tables)
    way = np.searchsorted(edges, shard, "right")
    return [table.compress(way == each, axis=0) for each in range(len(edges) + 1)]


def _as_block(cell_groups: dict[str, Indices], finest: str, *tables: Array) -> Block:
    table, group = _joined(cell_groups[finest], tables)
    order = group.argsort(kind="stable")
    y, weights, cell = (table[order, column] for column in (-3, -2, -1))
    numbers = Numbers(table[order, :-3], y, None if (weights == 1).all() else weights)
    return Block(numbers, cell.astype(np.intp), cell_groups)
