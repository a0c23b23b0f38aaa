"""Coordinate descent on a sparse X: column by column where the penalties allow, and else term by term."""

from collections.abc import Iterator

import numpy as np

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import BoundTerm
from c2s_cvx.convex.solvers.chains import Chain, chains
from c2s_cvx.convex.solvers.coordinate import column_kernels
from c2s_cvx.convex.solvers.fixed_point import FixedPointSolver, sweep_orders
from c2s_cvx.convex.solvers.grams import offsets
from c2s_cvx.convex.solvers.loop import RowIterate
from c2s_cvx.convex.solvers.splitting.least_squares import least_squares_for
from c2s_cvx.convex.solvers.unknowns import Unknowns, sparse_design
from c2s_cvx.penalties import L1, FeatureL2

# The extrapolation's memory takes about as much room, and time, as X does, within these bounds.
_LEAST_MEMORY = 6
_MOST_MEMORY = 24
_RUN_ENTRIES = 2000  # short columns are shuffled in runs of about this many entries, to suit the cache
_ROUNDING = 1e-14  # of the model's value
_SAFE_CURVATURE = 1.5  # along a gradient step, relative to its inverse length: below 2, the model falls


class CoordinateDescent(FixedPointSolver):
    """The state is the unknowns, and then the whitened residual, which each block keeps in step."""

    name = "coordinate descent"
    scope = "any terms"

    def suits(self, problem: SumOfTerms) -> bool:
        return least_squares_for(problem) is None

    def build(self) -> None:
        import scipy.sparse

        rows = Rows(scipy.sparse.csr_array(self.problem.rows.matrix))
        unknowns = self.unknowns
        by_column = [name for name, term in unknowns.terms.items() if _goes_by_column(term)]
        self.blocks: list[_GradientBlock | _ColumnBlock] = [
            _GradientBlock(rows, unknowns, name) for name in unknowns.terms if name not in by_column
        ]
        self.blocks += _column_blocks(rows, unknowns, by_column)
        affordable = 2 * rows.matrix.size // (2 * unknowns.size + self.problem.n_rows)
        self.memory = min(max(affordable, _LEAST_MEMORY), _MOST_MEMORY)

    def load(self, curvature: Array) -> None:
        self.sqrt_curvature = np.sqrt(curvature)
        diagonal = np.zeros(self.unknowns.size)
        for block in self.blocks:
            block.load(self.sqrt_curvature, diagonal)
        self.metric = np.sqrt(diagonal)

    def restart(self, weights: Array, gradient: Array) -> None:
        for block in self.blocks:
            block.set_penalties(self.unknowns)

    def begin(self, origin: Array, iterate: RowIterate) -> Array:
        residual = iterate.slope / np.where(self.sqrt_curvature, self.sqrt_curvature, np.inf)
        return np.concatenate([origin, residual])

    def sweep(self, state: Array) -> tuple[Array, Array]:
        self.weights = state[: self.unknowns.size]
        step = self.weights.copy()
        for block in self.blocks:
            block.descend(self.weights, state[self.unknowns.size :])
        step -= self.weights
        step *= self.metric
        return state, step

    def vet(self, proposal: Array | None, plain: Array) -> Array | None:
        is_lower = proposal is not None and self._value(proposal) <= self._value(plain) * (1 + _ROUNDING)
        return proposal if is_lower else None

    def _value(self, state: Array) -> float:
        residual = state[self.unknowns.size :]
        penalties = (
            term.value(self.unknowns.part(state, name)) for name, term in self.unknowns.terms.items()
        )
        return 0.5 * float(residual @ residual) + sum(penalties)

    def result(self) -> tuple[Array, None]:
        return self.weights.copy(), None


def _goes_by_column(term: BoundTerm) -> bool:
    return type(term.penalty) in (L1, FeatureL2) or not term.strength


def _column_blocks(rows: Rows, unknowns: Unknowns, names: list[str]) -> Iterator["_ColumnBlock"]:
    """Columns that the same terms use go together, chain by chain."""
    uses = np.zeros((len(names), rows.matrix.shape[1]), bool)
    for used, name in zip(uses, names, strict=True):
        used[unknowns.terms[name].columns] = True
    left = uses.any(axis=0)
    while left.any():
        pattern = uses[:, left.argmax()]
        alike = (uses == pattern[:, None]).all(axis=0)
        for chain in chains({names[k]: unknowns.terms[names[k]] for k in np.flatnonzero(pattern)}):
            yield _ColumnBlock(rows, np.flatnonzero(alike), unknowns, chain)
        left &= ~alike


class _ColumnBlock:
    """One chain's `L1`, `FeatureL2`, ridge and free terms, on columns that they all have."""

    def __init__(self, rows: Rows, features: Indices, unknowns: Unknowns, chain: Chain) -> None:
        terms = [unknowns.terms[name] for name in chain.first_nodes]
        firsts = np.empty((len(features), len(terms)), np.intp)
        for k, (name, term) in enumerate(zip(chain.first_nodes, terms, strict=True)):
            order = term.columns.argsort()
            places = order[term.columns[order].searchsorted(features)]
            firsts[:, k] = unknowns.slices[name].start + term.shape[1] * places
        self.terms = column_kernels.Terms(
            firsts=firsts,
            counts=np.array([term.shape[1] for term in terms]),
            groups=np.array([chain.finest.parents(term.grouping) for term in terms], np.uintp),
            is_joint=np.array([type(term.penalty) is FeatureL2 for term in terms]),
            nonnegative=np.array([term.nonnegative for term in terms]),
            thresholds=unknowns.thresholds,
            ridge=unknowns.ridge,
        )
        starts = offsets(np.bincount(rows.matrix.indices, minlength=rows.matrix.shape[1])[features])
        leaves = chain.finest.count
        self.columns = column_kernels.Columns(
            starts=starts,
            rows=np.empty(starts[-1], np.uint32),
            leaves=np.empty(starts[-1], np.uint16 if leaves <= 2**16 else np.uint32),
            values=np.empty(starts[-1]),
            curvature=np.empty((len(features), leaves)),
        )
        self.work = column_kernels.Work(*np.empty((5, leaves)))
        self.source = (*rows.layout, chain.finest.index)
        self.first_slots = np.full(rows.matrix.shape[1], -1)
        self.first_slots[features] = starts[:-1]
        runs = np.split(np.arange(len(features)), 1 + np.flatnonzero(np.diff(starts[:-1] // _RUN_ENTRIES)))
        self.order = np.concatenate([runs[k] for k in sweep_orders(len(runs), min(leaves, 2)).flat])
        self.movements = np.empty(len(features))

    def load(self, sqrt_curvature: Array, diagonal: Array) -> None:
        self.columns.curvature.fill(0.0)
        column_kernels.fill(*self.source, sqrt_curvature, self.first_slots.copy(), self.columns)
        column_kernels.write_diagonal(self.columns, self.terms, diagonal)

    def set_penalties(self, unknowns: Unknowns) -> None:
        self.terms = self.terms._replace(thresholds=unknowns.thresholds, ridge=unknowns.ridge)

    def descend(self, weights: Array, residual: Array) -> None:
        column_kernels.sweep(
            self.columns, self.terms, self.order.copy(), self.movements, weights, residual, self.work
        )


class _GradientBlock:
    """One term with any penalty: a proximal gradient step, with backtracking."""

    def __init__(self, rows: Rows, unknowns: Unknowns, name: str) -> None:
        self.name = name
        self.place = unknowns.slices[name]
        term = unknowns.terms[name]
        self.design = sparse_design({name: rows.select(term.features)}, {name: term})

    def load(self, sqrt_curvature: Array, diagonal: Array) -> None:
        self.sqrt_curvature = sqrt_curvature
        diagonal[self.place] = self.diagonal = np.square(sqrt_curvature) @ self.design.power(2)

    def set_penalties(self, unknowns: Unknowns) -> None:
        self.own = Unknowns({self.name: unknowns.terms[self.name]})
        self.steps = self.own.curvature_steps(self.diagonal)

    def descend(self, weights: Array, residual: Array) -> None:
        own = weights[self.place]
        gradient = (self.sqrt_curvature * residual) @ self.design
        while True:
            moved = self.own.gain(self.steps) * self.own.shrink(own / self.steps + gradient)
            change = moved - own
            fitted = self.sqrt_curvature * (self.design @ change)
            if not fitted @ fitted > _SAFE_CURVATURE * (change @ (change / self.steps)):
                break
            self.steps = self.steps / 2
        own[:] = moved
        residual -= fitted
