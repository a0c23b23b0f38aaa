"""The step of the splitting method that sees the loss: minimise its model + ½‖weights − centre‖² / steps."""

from itertools import pairwise

import numpy as np

from c2s_cvx._support.threads import LONG_WORK, pieces, spread
from c2s_cvx._support.validation import Array
from c2s_cvx.convex.objective import products
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.convex.solvers.compression import Source, compress, row_buffer
from c2s_cvx.convex.solvers.general import tree_kernels
from c2s_cvx.convex.solvers.general.chains import Chain, chains
from c2s_cvx.convex.solvers.newton.unknowns import Unknowns

_LEAST_SQRT_STEP = 1e-70  # stands for 0 where a level has no term on a feature; the kernels divide by it


class LeastSquares:
    """Exact for nested terms. Crossed ones are solved for chain by chain, `sweeps` times over."""

    def __init__(self, rows: Rows, unknowns: Unknowns) -> None:
        self.systems = [_ChainSystem(rows, unknowns, chain) for chain in chains(unknowns.terms)]
        self.is_exact, self.size, self.sweeps = len(self.systems) == 1, unknowns.size, 1

    def load(self, curvature: Array) -> Array:
        """Weight the rows. Returns the diagonal of the Hessian."""
        self.curvature, diagonal = curvature, np.empty(self.size)
        for system in self.systems:
            diagonal[system.entries] = system.load(np.sqrt(curvature)).ravel()[system.cells]
        return diagonal

    def factorise(self, steps: Array) -> None:
        """Prepare for these step sizes. Raises `LinAlgError` if rounding makes that impossible."""
        for system in self.systems:
            system.factorise(steps)

    def expand_at(self, origin: Array, slope: Array) -> None:
        """Take the model around the weights `origin`, where minus the loss's derivative is `slope`."""
        self.origin, self.slope = origin, slope
        if self.is_exact:
            system = self.systems[0]
            self.gradient = np.zeros(system.shape)
            products.add_correlations(*system.rows.layout, system.leaf, slope, self.gradient, None)

    def solve(self, centre: Array, guess: Array) -> Array:
        """The minimiser. Sweeps begin at `guess`."""
        if self.is_exact:
            weights = self.origin.copy()
            self.systems[0].solve(centre, weights, self.gradient.copy())
            return weights
        # The first chain is about to be solved for, so it may as well begin at the origin.
        weights, slope, pending = self.origin.copy(), self.slope.copy(), []
        guess, first = guess.copy(), self.systems[0].entries
        guess[first] = weights[first]
        for system in self.systems[1:]:
            pending.append(system.with_rows(system.path_sums(guess, weights)))
            weights[system.entries] = guess[system.entries]
        for system in self.systems * self.sweeps:
            for moves in pending:
                gradient = system.with_rows(np.zeros(system.shape))
                tree_kernels.transfer(moves, self.curvature, slope, gradient)
            pending = [system.with_rows(system.solve(centre, weights, gradient.values))]
        return weights


class _ChainSystem:
    """One chain's terms. Unknown `entries[k]` is cell `cells[k]` of a (nodes, features) table."""

    def __init__(self, rows: Rows, unknowns: Unknowns, chain: Chain) -> None:
        terms = {name: unknowns.terms[name] for name in chain.first_nodes}
        features = np.unique(np.concatenate([term.columns for term in terms.values()]))
        self.rows = rows.select(None if len(features) == rows.matrix.shape[1] else features)
        if self.rows.is_sparse:
            self.rows = Rows(self.rows.dense())
        self.chain, self.leaf, self.shape = chain, chain.finest.index, (len(chain.parents), len(features))
        self.entries = np.concatenate(
            [np.arange(unknowns.slices[name].start, unknowns.slices[name].stop) for name in terms]
        )
        cells = [
            features.searchsorted(term.columns)[:, None]
            + len(features) * (chain.first_nodes[name] + np.arange(term.shape[1]))
            for name, term in terms.items()
        ]
        self.cells = np.concatenate(cells, axis=None)
        self.tree = _empty_tree(chain, len(features))
        d, sizes, heights = len(features), np.diff(self.tree.slots), chain.finest.sizes
        self.order, self.row_starts = chain.finest.order, np.concatenate([[0], np.cumsum(heights)])
        load_work, factor_work = heights * d * (sizes[: len(heights)] / 2 + 50), sizes * d * (sizes + 50.0)
        self.load_pieces, self.factor_pieces = pieces(load_work), pieces(factor_work)
        self.is_long = max(load_work.max(), factor_work.max()) > LONG_WORK
        self.work = np.empty((max(3, sizes.max()), d))

    def with_rows(self, table: Array) -> tree_kernels.Table:
        return tree_kernels.Table(self.rows.matrix, self.leaf, table)

    def _difference(self, first: Array, second: Array) -> Array:
        table = np.zeros(self.shape)
        tree_kernels.add_differences(first, second, self.entries, self.cells, table.ravel())
        return table

    def path_sums(self, first: Array, second: Array) -> Array:
        """A table of first − second, summed from the root down."""
        table = self._difference(first, second)
        tree_kernels.accumulate(self.chain.parents, table, False)
        return table

    def load(self, sqrt_curvature: Array) -> Array:
        """Form the leaves' Hessians. Returns a table of every node's diagonal."""
        spread(self._compress, self.load_pieces, sqrt_curvature, long=self.is_long)
        table = np.zeros(self.shape)
        tree_kernels.diagonals(self.tree, self.chain.finest.count, table)
        tree_kernels.accumulate(self.chain.parents, table, True)
        return table

    def _compress(self, first: int, last: int, sqrt_weights: Array) -> None:
        d, tree = self.shape[1], self.tree
        # The gradient is taken from the raw rows, so any targets will do.
        source = Source(
            self.rows.matrix, np.ones(d), self.order, self.row_starts, sqrt_weights, sqrt_weights, False
        )
        buffer = row_buffer(self.chain.finest.sizes.max(), d)
        compress(first, last, tuple(source), tree.slots, tree.blocks, np.empty(len(tree.blocks)), buffer)

    def factorise(self, steps: Array) -> None:
        self.steps, tree, failure = steps, self.tree, np.zeros(1, np.int32)
        table = self._difference(steps, np.zeros(len(steps)))
        np.maximum(np.sqrt(table), _LEAST_SQRT_STEP, out=tree.sqrt_steps)
        tree.blocks[tree.slots[self.chain.finest.count] :] = 0.0
        for piece in self.factor_pieces:  # in turn, because nodes add to their parents
            spread(tree_kernels.factorise, [piece], tree, self.work, failure, long=self.is_long)
            if failure[0]:
                raise np.linalg.LinAlgError("a group's Hessian is not positive definite")

    def solve(self, centre: Array, weights: Array, gradient: Array) -> Array:
        """Minimise over this chain's entries of `weights`, in place, given the leaves' `gradient` there.

        Returns a table of the moves, summed from the root down.
        """
        moves = self._difference(centre, weights)
        tree_kernels.solve(self.tree, moves, gradient, self.work)
        tree_kernels.take_steps(centre, self.steps, gradient.ravel(), self.cells, self.entries, weights)
        return moves


def _empty_tree(chain: Chain, d: int) -> tree_kernels.Tree:
    parents, nodes = chain.parents, len(chain.parents)
    heights, above = (
        np.zeros(nodes, np.intp),
        np.zeros(nodes, np.intp),
    )  # rows: a node's, and its elder siblings'
    heights[: chain.finest.count] = chain.finest.sizes
    for first, last in pairwise(chain.level_starts[:-1]):
        order = first + parents[first:last].argsort(kind="stable")
        np.add.at(heights, parents[order], heights[order])
        before = np.cumsum(heights[order]) - heights[order]
        above[order] = before - before[parents[order].searchsorted(parents[order])]
    slots = np.concatenate([[0], np.cumsum(np.minimum(heights, d))])
    return tree_kernels.Tree(
        parents=parents,
        is_tall=heights > d,
        is_pliant=np.zeros(nodes, bool),
        slots=slots,
        destinations=slots[parents] + above,
        blocks=np.empty((slots[-1], d)),
        reduced=np.empty((slots[-1], d)),
        sqrt_steps=np.empty((nodes, d)),
    )
