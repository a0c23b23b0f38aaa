"""The step of the splitting that sees the loss: minimise its model + ½‖weights − centre‖² / steps.

Nested terms form a tree, which is solved exactly. So are crossed terms and sparse columns, as a dense border
around the finest groups, where that is small. Otherwise their trees are solved in turn.
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from c2s_cvx._support.compiled import lean_kernel
from c2s_cvx._support.threads import pieces, spread
from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import BoundTerm
from c2s_cvx.convex.solvers.chains import Chain, chains, transfer
from c2s_cvx.convex.solvers.grams import ENTRY_WORK, GroupedRows, group_grams, offsets
from c2s_cvx.convex.solvers.splitting import tree_kernels
from c2s_cvx.convex.solvers.unknowns import Unknowns, is_dense, sparse_design

_LEAST_SQRT_STEP = 1e-70  # stands for 0 where a level has no term on a feature; the kernels divide by it
# Operations in one factorisation with a border: a twentieth of a second, or some fifty passes over X.
_BORDER_WORK = 2e9
_BORDER_WORK_PER_ENTRY = 2e3


def least_squares_for(problem: SumOfTerms) -> "type[Trees | Bordered] | None":
    """The kind of step for this problem. A large sparse one has none."""
    terms = problem.kept_terms
    finest = terms[_finest(terms)]
    width = finest.shape[0]
    # Every node of a tree is dense and as wide as X, which is a waste on sparse columns that the leaves lack.
    is_wasteful = problem.rows.is_sparse and 2 * width < problem.n_features
    if is_dense(problem) and not is_wasteful and len(list(chains(terms))) == 1:
        return Trees
    inner = width * finest.shape[1]
    border = sum(term.size for term in terms.values()) - inner
    work = inner * (width + border) ** 2 + border**3 / 3 + problem.n_rows * width**2
    if border and work <= _BORDER_WORK + _BORDER_WORK_PER_ENTRY * problem.X.size:
        return Bordered
    return Trees if is_dense(problem) else None


def _finest(terms: Mapping[str, BoundTerm]) -> str:
    """The widest of the terms with the most groups."""
    return max(terms, key=lambda name: terms[name].shape[::-1])


class Trees:
    """Exact for nested terms. Crossed ones are solved for chain by chain."""

    def __init__(self, rows: Rows, unknowns: Unknowns) -> None:
        self.systems = [_ChainSystem(rows, unknowns, chain) for chain in chains(unknowns.terms)]
        self.is_exact = len(self.systems) == 1
        self.size = unknowns.size
        self.order = min(rows.shape)  # about that of the largest matrix to be factorised

    def load(self, curvature: Array) -> Array:
        """Weight the rows. Returns the diagonal of the Hessian."""
        self.curvature = curvature
        diagonal = np.empty(self.size)
        for system in self.systems:
            diagonal[system.entries] = system.load(np.sqrt(curvature)).ravel()[system.places]
        return diagonal

    def factorise(self, steps: Array) -> None:
        """Prepare for these step sizes. Raises `LinAlgError` if rounding makes that impossible."""
        for system in self.systems:
            system.factorise(steps)

    def expand_at(self, origin: Array, slope: Array, gradient: Array) -> None:
        """Take the model around the weights `origin`, where minus the loss's derivatives are these."""
        self.origin = origin
        self.slope = slope
        system = self.systems[0]
        self.gradient = np.zeros(system.shape)
        self.gradient.ravel()[system.places[system.is_finest]] = gradient[system.entries[system.is_finest]]

    def solve(self, centre: Array, guess: Array, turns: int) -> Array:
        """The minimiser, or for crossed terms the result of so many turns through them from `guess`."""
        weights = self.origin.copy()
        if self.is_exact:
            self.systems[0].solve(centre, weights, self.gradient.copy())
            return weights
        slope = self.slope.copy()
        # The first chain is about to be solved for, so it may as well begin at the origin.
        guess = guess.copy()
        guess[self.systems[0].entries] = weights[self.systems[0].entries]
        pending = []
        for system in self.systems[1:]:
            moves = system.table(guess, weights)
            tree_kernels.add_from_parents(system.chain.parents, moves)
            pending.append(system.on_rows(moves))
            weights[system.entries] = guess[system.entries]
        for system in self.systems * turns:
            for moved in pending:
                gradient = np.zeros(system.shape)
                transfer(moved, self.curvature, slope, system.on_rows(gradient))
            pending = [system.on_rows(system.solve(centre, weights, gradient))]
        return weights


class _ChainSystem:
    """One chain's terms. Unknown `entries[k]` stands at `places[k]` in a flat (nodes, features) table."""

    def __init__(self, rows: Rows, unknowns: Unknowns, chain: Chain) -> None:
        terms = {name: unknowns.terms[name] for name in chain.first_nodes}
        features = np.unique(np.concatenate([term.columns for term in terms.values()]))
        width = len(features)
        self.rows = Rows(rows.select(None if width == rows.shape[1] else features).dense())
        self.chain = chain
        self.leaf = chain.finest.index
        self.shape = len(chain.parents), width
        self.entries = np.r_[tuple(unknowns.slices[name] for name in terms)]
        places = [
            np.add.outer(features.searchsorted(term.columns), width * np.arange(term.shape[1]))
            + width * chain.first_nodes[name]
            for name, term in terms.items()
        ]
        self.places = np.concatenate(places, axis=None)
        # A feature's gradient enters the tree at the first, and so the finest, term that has it.
        seen = np.zeros(rows.shape[1], bool)
        is_first = []
        for term in terms.values():
            is_first.append(~seen[term.columns].repeat(term.shape[1]))
            seen[term.columns] = True
        self.is_finest = np.concatenate(is_first)
        self.grouped = GroupedRows(self.rows.matrix, chain.finest)
        self.tree = _empty_tree(chain, width)
        heights = np.diff(self.tree.slots)
        self.pieces = pieces(heights * width * (heights + float(ENTRY_WORK)))
        self.work = np.empty((max(3, heights.max()), width))

    def on_rows(self, table: Array) -> tuple[Array, Indices, Array]:
        """A table, with the rows and the leaves that it acts on."""
        return self.rows.matrix, self.leaf, table

    def table(self, first: Array, second: Array) -> Array:
        """This chain's entries of first − second, added up where they share a node and a feature."""
        table = np.zeros(self.shape)
        tree_kernels.add_differences(first, second, self.entries, self.places, table.ravel())
        return table

    def load(self, sqrt_curvature: Array) -> Array:
        """Form the leaves' Hessians. Returns a table of every node's diagonal."""
        blocks = self.tree.blocks
        # The gradient is taken from the raw rows, so any targets will do.
        self.grouped.compress(sqrt_curvature, sqrt_curvature, blocks, np.empty(len(blocks)))
        table = np.zeros(self.shape)
        tree_kernels.add_diagonals(self.tree, self.chain.finest.count, table)
        return table

    def factorise(self, steps: Array) -> None:
        self.steps = steps
        tree = self.tree
        np.maximum(np.sqrt(self.table(steps, 0 * steps)), _LEAST_SQRT_STEP, out=tree.sqrt_steps)
        tree.blocks[tree.slots[self.chain.finest.count] :] = 0.0
        failure = np.zeros(1, np.int32)
        for piece in self.pieces:  # in turn, because nodes add to their parents
            spread(tree_kernels.factorise, [piece], tree, self.work, failure, long=self.grouped.is_long)
            if failure[0]:
                raise np.linalg.LinAlgError("a group's Hessian is not positive definite")

    def solve(self, centre: Array, weights: Array, gradient: Array) -> Array:
        """Minimise over this chain's entries of `weights`, in place, given the leaves' `gradient` there.

        Returns a table of the moves, summed from the root down.
        """
        moves = self.table(centre, weights)
        tree_kernels.solve(self.tree, moves, gradient, self.work)
        tree_kernels.take_steps(centre, self.steps, gradient.ravel(), self.places, self.entries, weights)
        return moves


def _empty_tree(chain: Chain, width: int) -> tree_kernels.Tree:
    parents = chain.parents
    heights = np.zeros_like(parents)  # each node's rows,
    above = np.zeros_like(parents)  # and those of its elder siblings
    heights[: chain.finest.count] = chain.finest.sizes
    for first, last in pairwise(chain.level_starts[:-1]):
        order = first + parents[first:last].argsort(kind="stable")
        np.add.at(heights, parents[order], heights[order])
        before = offsets(heights[order])[:-1]
        above[order] = before - before[parents[order].searchsorted(parents[order])]
    slots = offsets(np.minimum(heights, width))
    return tree_kernels.Tree(
        parents=parents,
        is_tall=heights > width,
        has_long_steps=np.zeros(len(parents), bool),
        slots=slots,
        destinations=slots[parents] + above,
        blocks=np.empty((slots[-1], width)),
        reduced=np.empty((slots[-1], width)),
        sqrt_steps=np.empty((len(parents), width)),
    )


class Bordered:
    """The finest term's groups are eliminated, and the Schur complement of all other weights is dense.

    The methods are those of `Trees`. Systems are solved in units of √steps, where the proximal term is ½‖·‖².
    """

    is_exact = True

    def __init__(self, rows: Rows, unknowns: Unknowns) -> None:
        others = dict(unknowns.terms)
        name = _finest(others)
        self.finest = others.pop(name)
        self.X = rows.select(self.finest.features).dense()
        self.design = sparse_design(
            {name: rows.select(term.features) for name, term in others.items()}, others
        )
        self.inner = unknowns.part(np.arange(unknowns.size), name).T  # a row for each group
        self.border = np.r_[tuple(unknowns.slices[name] for name in others)]
        self.order = len(self.border)

    def _vector(self, inner: Array, border: Array) -> Array:
        vector = np.empty(inner.size + border.size)
        vector[self.inner] = inner
        vector[self.border] = border
        return vector

    def load(self, curvature: Array) -> Array:
        grouping = self.finest.grouping
        self.blocks, _ = group_grams(self.X, grouping, np.sqrt(curvature), curvature)
        self.coupling = np.zeros((grouping.count, len(self.border), self.X.shape[1]))
        self.corner = np.zeros((len(self.border),) * 2)
        border = self.design.data, self.design.indptr, self.design.indices
        _add_border(self.X, grouping.index, border, curvature, self.coupling, self.corner)
        return self._vector(self.blocks.diagonal(0, 1, 2), self.corner.diagonal())

    def factorise(self, steps: Array) -> None:
        self.sqrt_steps = np.sqrt(steps)
        inner = self.sqrt_steps[self.inner]
        border = self.sqrt_steps[self.border]
        blocks = self.blocks * inner[:, None] * inner[..., None] + np.eye(inner.shape[1])
        self.inverse_roots = np.linalg.inv(np.linalg.cholesky(blocks)) * inner[:, None]
        self.reduced = (self.inverse_roots @ self.coupling.mT).reshape(inner.size, -1)
        schur = self.corner - self.reduced.T @ self.reduced
        schur *= border
        schur *= border[:, None]
        schur.flat[:: len(border) + 1] += 1.0
        self.factor = cho_factor(schur.T, overwrite_a=True, check_finite=False)

    def expand_at(self, origin: Array, slope: Array, gradient: Array) -> None:
        self.origin = origin
        self.gradient = gradient

    def solve(self, centre: Array, guess: Array, turns: int) -> Array:
        right = self.gradient + (centre - self.origin) / np.square(self.sqrt_steps)
        inner = np.vecdot(self.inverse_roots, right[self.inner][:, None]).ravel()
        scales = self.sqrt_steps[self.border]
        border = scales * (right[self.border] - inner @ self.reduced)
        border = scales * cho_solve(self.factor, border, check_finite=False)
        inner = (inner - self.reduced @ border).reshape(self.inner.shape)
        return self.origin + self._vector((inner[:, None] @ self.inverse_roots)[:, 0], border)


@lean_kernel
def _add_border(
    X: Array, group: Indices, border: Any, curvature: Array, coupling: Array, corner: Array
) -> None:
    """Add the Hessian between the sparse border and each group, and the border's own lower triangle."""
    values, starts, columns = border
    for i in range(len(X)):
        for k in range(starts[i], starts[i + 1]):
            weighted = curvature[i] * values[k]
            line = coupling[group[i], columns[k]]
            for j in range(len(line)):
                line[j] += weighted * X[i, j]
            line = corner[columns[k]]
            for earlier in range(np.uintp(starts[i]), np.uintp(k + 1)):
                line[np.uintp(columns[earlier])] += weighted * values[earlier]
