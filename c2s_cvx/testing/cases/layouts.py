"""How a case's rows fall into groups.

A tree gives the sizes: `rows[i][j]` counts the rows at place i of the first level and place j of the second,
and so on for any number of levels. With no level it is a number. A leaf is a cell.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Indices
from c2s_cvx.testing.cases.models import Level

Tree = int | tuple[Any, ...]

_SMALLEST_SPLIT = 4  # rows


def leaves(tree: Tree) -> list[int]:
    """The size of each cell."""
    return [tree] if isinstance(tree, int) else [size for branch in tree for size in leaves(branch)]


def at_depth(tree: tuple[tuple[int, ...], ...], depth: int) -> Tree:
    """The rows of a tree of two levels, with its levels merged or its cells halved until it has `depth`."""
    if depth < 2:
        return tuple(leaves(tree)) if depth else sum(leaves(tree))
    deeper: Tree = tree
    for _ in range(depth - 2):
        deeper = _halved(deeper)
    return deeper


def pruned(tree: Tree, widths: Sequence[int | None], max_rows: int | None) -> Tree:
    """The tree within these limits on each level's branches and on each cell's rows."""
    if isinstance(tree, int):
        return min(tree, max_rows or tree)
    return tuple(pruned(branch, widths[1:], max_rows) for branch in tree[: widths[0]])


def draw_places(random: np.random.Generator, tree: Tree, levels: Sequence[Level]) -> Indices:
    """Each cell's place at each level, as (cells, levels).

    A level that is crossed with earlier ones has the same groups under each of them. Each branch then meets
    a random choice of those groups.
    """
    places = np.array(list(_paths(tree)), np.intp)
    for number, level in enumerate(levels):
        if len(level.within) < number:
            branch, width = numbered(places[:, :number]), places[:, number].max() + 1
            choices = random.permuted(np.tile(np.arange(width), (branch.max() + 1, 1)), axis=1)
            places[:, number] = choices[branch, places[:, number]]
    return places


def numbered(places: Indices) -> Indices:
    """The rank of each row of this array among its distinct rows."""
    return np.unique(np.ravel_multi_index(tuple(places.T), places.max(axis=0) + 1), return_inverse=True)[1]


def _paths(tree: Tree) -> Iterator[tuple[int, ...]]:
    if isinstance(tree, int):
        yield ()
    else:
        yield from ((place, *path) for place, branch in enumerate(tree) for path in _paths(branch))


def _halved(tree: Tree) -> Tree:
    if isinstance(tree, int):
        return (tree // 2, tree - tree // 2) if tree >= _SMALLEST_SPLIT else (tree,)
    return tuple(map(_halved, tree))
