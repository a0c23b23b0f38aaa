"""Sets of terms whose groupings are nested, so that their groups form a tree."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np

from c2s_cvx._support.compiled import Fields, lean_kernel
from c2s_cvx._support.sums import add, dot
from c2s_cvx._support.validation import Array
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.terms import BoundTerm


class Chain:
    """A tree with a node for each group of each grouping in `levels`, which runs from finest to coarsest.

    Nodes are numbered level by level, from `level_starts`. A root has the parent −1.
    """

    def __init__(self, levels: dict[Grouping, list[str]]) -> None:
        self.finest = next(iter(levels))
        self.level_starts = starts = np.cumsum([0, *(grouping.count for grouping in levels)])
        self.first_nodes = {
            name: int(first) for first, names in zip(starts, levels.values(), strict=False) for name in names
        }
        self.parents = np.full(starts[-1], -1)
        for level, (finer, coarser) in enumerate(pairwise(levels)):
            self.parents[starts[level] : starts[level + 1]] = starts[level + 1] + finer.parents(coarser)


def chains(terms: Mapping[str, BoundTerm]) -> Iterator[Chain]:
    """Chains until every term is in one.

    A coarse term joins every chain that it can: the overlap between terms is what makes sweeps crawl.
    """
    names = sorted(terms, key=lambda name: -terms[name].shape[1])
    covered: set[str] = set()
    for first, name in enumerate(names):
        if name in covered:
            continue
        coarsest = terms[name].grouping
        levels: dict[Grouping, list[str]] = {coarsest: []}
        for other in names[first:]:
            grouping = terms[other].grouping
            if (parents := coarsest.parents(grouping)) is not None:
                # The same groups in another order are a level of their own.
                coarsest = coarsest if np.array_equal(parents, np.arange(coarsest.count)) else grouping
                levels.setdefault(coarsest, []).append(other)
                covered.add(other)
        yield Chain(levels)


@lean_kernel
def transfer(moves: Fields, curvature: Array, slope: Array, gradient: Fields) -> None:
    """In one pass over the rows, update `slope` for one chain's moves and sum it into another's gradient.

    Each of the two is the chain's columns of X, each row's leaf, and a table with a row for each leaf.
    """
    moved_X, moved_leaf, moved_table = moves
    X, leaf, table = gradient
    for i in range(len(slope)):
        change = dot(moved_table[np.uintp(moved_leaf[i])], moved_X[i])
        slope[i] = updated = slope[i] - curvature[i] * change
        add(table[np.uintp(leaf[i])], updated, X[i])
