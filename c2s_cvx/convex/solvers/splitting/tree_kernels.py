"""Kernels that solve a ridge regression with weights at every node of a tree of groups.

A leaf's rows are fitted by the sum of the weights on its path to the root. A node with Hessian H and step
sizes v passes (I + Hv)⁻¹ of its Hessian and of its gradient up to its parent; the weights then come down.
Nodes are numbered children first. Tables have a row per node and a column per feature.
"""

from typing import NamedTuple

import numpy as np

from c2s_cvx._support.compiled import PLAIN, TRANSPOSED, UPPER, fortran, lean_kernel, lean_subroutine
from c2s_cvx._support.sums import add, dot
from c2s_cvx._support.validation import Array, Indices, Mask

dcopy, dsymv, dsyrk, dtrmm, dtrsm = (
    fortran("blas", name) for name in ("dcopy", "dsymv", "dsyrk", "dtrmm", "dtrsm")
)
dlauum, dpotrf, dtrtri = (fortran("lapack", name) for name in ("dlauum", "dpotrf", "dtrtri"))
LEFT, RIGHT, NOT_UNIT = b"LRN"

_PANEL = 16  # rows of a triangle inverted at a time: twice as fast as LAPACK's wider panels
_LONG_STEP = 1e-3  # v·H for each feature: from here on, dividing by v loses too few digits to matter


class Tree(NamedTuple):
    """Node k owns the rows slots[k]:slots[k + 1] of `blocks` and of `reduced`.

    A tall node has the lower triangles of H and of K = (I + √v H √v)⁻¹ there. A short one has C with H = CᵀC,
    and E with (I + Hv)⁻¹H = EᵀE, which a short parent takes into its own C at `destinations[k]`.
    """

    parents: Indices
    is_tall: Mask
    has_long_steps: Mask  # whether a tall node may use (I + Hv)⁻¹H = (I − K)/v, which saves a product
    slots: Indices
    destinations: Indices
    blocks: Array
    reduced: Array
    sqrt_steps: Array


@lean_kernel
def add_differences(first: Array, second: Array, entries: Indices, places: Indices, table: Array) -> None:
    """Add (first − second)[entries] to table[places], where places may repeat."""
    for k in range(len(places)):
        entry = np.uintp(entries[k])
        table[np.uintp(places[k])] += first[entry] - second[entry]


@lean_kernel
def take_steps(
    centre: Array, steps: Array, table: Array, places: Indices, entries: Indices, out: Array
) -> None:
    """out = centre + steps · table[places], at `entries`."""
    for k in range(len(places)):
        entry = np.uintp(entries[k])
        out[entry] = centre[entry] + steps[entry] * table[np.uintp(places[k])]


@lean_kernel
def add_from_parents(parents: Indices, table: Array) -> None:
    """Add each row of `table` to all its descendants' rows."""
    for node in range(len(parents) - 1, -1, -1):
        if parents[node] >= 0:
            add(table[node], 1.0, table[parents[node]])


@lean_kernel
def add_diagonals(tree: Tree, leaves: int, out: Array) -> None:
    """Add the diagonal of each node's Hessian to its row of `out`."""
    for node, total in enumerate(out):
        for i, row in enumerate(tree.blocks[tree.slots[node] : tree.slots[node + (node < leaves)]]):
            if tree.is_tall[node]:
                total[i] += row[i]
            else:
                for j in range(len(total)):
                    total[j] += row[j] * row[j]
        if tree.parents[node] >= 0:
            add(out[tree.parents[node]], 1.0, total)


@lean_subroutine
def _factorise_short(
    tree: Tree, node: int, block: Array, reduced: Array, work: Array, failure: np.ndarray
) -> None:
    size, d = block.shape
    parent = tree.parents[node]
    for i in range(size):
        for j in range(d):
            reduced[i, j] = block[i, j] * tree.sqrt_steps[node, j]
    dsyrk(UPPER, TRANSPOSED, size, d, 1.0, reduced, d, 0.0, work, d)
    for i in range(size):
        work[i, i] += 1.0
    dpotrf(UPPER, size, work, d, failure)
    dcopy(size * d, block, 1, reduced, 1)
    dtrsm(RIGHT, UPPER, PLAIN, NOT_UNIT, d, size, 1.0, work, d, reduced, d)
    if parent >= 0 and tree.is_tall[parent]:
        dsyrk(UPPER, PLAIN, d, size, 1.0, reduced, d, 1.0, tree.blocks[tree.slots[parent]], d)
    elif parent >= 0:
        dcopy(size * d, reduced, 1, tree.blocks[tree.destinations[node]], 1)


@lean_subroutine
def _factorise_tall(
    tree: Tree, node: int, block: Array, reduced: Array, work: Array, failure: np.ndarray
) -> None:
    d = len(block)
    sqrt_step = tree.sqrt_steps[node]
    parent = tree.parents[node]
    above = tree.blocks[tree.slots[parent] :]
    are_long = True
    for i in range(d):
        for j in range(i + 1):
            reduced[i, j] = sqrt_step[i] * block[i, j] * sqrt_step[j]
        are_long &= reduced[i, i] > _LONG_STEP
        reduced[i, i] += 1.0
    tree.has_long_steps[node] = are_long
    dpotrf(UPPER, d, reduced, d, failure)
    if failure[0]:
        return
    if parent >= 0 and not are_long:  # pass up H − FᵀF, for F = L⁻¹ √v H
        for i in range(d):
            for j in range(i + 1):
                work[i, j] = sqrt_step[i] * block[i, j]
                work[j, i] = sqrt_step[j] * block[i, j]
                above[i, j] += block[i, j]
        dtrsm(RIGHT, UPPER, PLAIN, NOT_UNIT, d, d, 1.0, reduced, d, work, d)
        dsyrk(UPPER, PLAIN, d, d, -1.0, work, d, 1.0, above, d)
    for start in range(0, d, _PANEL):  # K = L⁻ᵀL⁻¹
        rows = min(_PANEL, d - start)
        corner = reduced[start, start:]
        dtrtri(UPPER, NOT_UNIT, rows, corner, d, failure)
        dtrmm(LEFT, UPPER, PLAIN, NOT_UNIT, start, rows, 1.0, reduced, d, reduced[start], d)
        dtrmm(RIGHT, UPPER, PLAIN, NOT_UNIT, start, rows, -1.0, corner, d, reduced[start], d)
    dlauum(UPPER, d, reduced, d, failure)
    if parent >= 0 and are_long:
        for i in range(d):
            for j in range(i + 1):
                above[i, j] += ((i == j) - reduced[i, j]) / (sqrt_step[i] * sqrt_step[j])


@lean_kernel
def factorise(first: int, last: int, tree: Tree, work: Array, failure: np.ndarray) -> None:
    """Fill `reduced` for these nodes, and add to their parents' Hessians. Stops at a nonzero `failure`."""
    for node in range(first, last):
        own = slice(tree.slots[node], tree.slots[node + 1])
        if tree.is_tall[node]:
            _factorise_tall(tree, node, tree.blocks[own], tree.reduced[own], work, failure)
        else:
            _factorise_short(tree, node, tree.blocks[own], tree.reduced[own], work, failure)
        if failure[0]:
            return


@lean_subroutine
def _respond(tree: Tree, node: int, gradient: Array, move: Array, out: Array, work: Array) -> None:
    """out = (I + Hv)⁻¹(gradient − H·move): minus the gradient, once the node has answered a move."""
    d = len(gradient)
    slot = tree.slots[node]
    sqrt_step = tree.sqrt_steps[node]
    given = work[0]
    solved = work[1]
    if not tree.is_tall[node]:
        for j in range(d):
            given[j] = sqrt_step[j] * sqrt_step[j] * gradient[j] + move[j]
            out[j] = gradient[j]
        for i in range(slot, tree.slots[node + 1]):
            row = tree.reduced[i]
            add(out, -dot(row, given), row)
        return
    share = 1.0 if tree.has_long_steps[node] else 0.0
    for j in range(d):
        given[j] = gradient[j]
    if not share:
        dsymv(UPPER, d, -1.0, tree.blocks[slot], d, move, 1, 1.0, given, 1)
    for j in range(d):
        given[j] = sqrt_step[j] * given[j] + share * move[j] / sqrt_step[j]
    dsymv(UPPER, d, 1.0, tree.reduced[slot], d, given, 1, 0.0, solved, 1)
    for j in range(d):
        out[j] = (solved[j] - share * move[j] / sqrt_step[j]) / sqrt_step[j]


@lean_kernel
def solve(tree: Tree, moves: Array, gradient: Array, work: Array) -> None:
    """Add to each node's own move its step sizes times minus the gradient at the end of all moves.

    On entry a node's row of `gradient`, with those of its descendants, adds up to minus the gradient before
    any move. On exit it holds the final value at every node, and `moves` the sums from the root down.
    `work` is (3, features).
    """
    nodes, d = gradient.shape
    response = work[2]
    for node in range(nodes):
        parent = tree.parents[node]
        if parent >= 0:
            _respond(tree, node, gradient[node], moves[node], response, work)
            add(gradient[parent], 1.0, response)
    for node in range(nodes - 1, -1, -1):
        parent = tree.parents[node]
        if parent >= 0:
            add(moves[node], 1.0, moves[parent])
        _respond(tree, node, gradient[node], moves[node], response, work)
        for j in range(d):
            gradient[node, j] = response[j]
            moves[node, j] += tree.sqrt_steps[node, j] * tree.sqrt_steps[node, j] * response[j]
