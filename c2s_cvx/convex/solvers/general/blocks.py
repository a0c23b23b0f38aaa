"""The parts of a sweep over a sparse X. Each moves some weights, and keeps the whitened residual in step."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.convex.objective.terms import BoundTerm
from c2s_cvx.convex.solvers.general import column_kernels, summand_kernels
from c2s_cvx.convex.solvers.general.chains import Chain, chains
from c2s_cvx.convex.solvers.newton.system import sparse_design
from c2s_cvx.convex.solvers.newton.unknowns import Unknowns
from c2s_cvx.convex.solvers.orders import sweep_orders
from c2s_cvx.penalties import FeatureL2

_RUN_ENTRIES = 2000  # short columns are shuffled in runs of about this many entries, to suit the cache


class Block(Protocol):
    """Its vectors hold the weights of the term `name`, or of all terms if that is None."""

    name: str | None
    turns: int  # how many orders it has

    def load(self, sqrt_curvature: Array, diagonal: Array) -> None:
        """Weight the rows, and write this block's entries of the Hessian's diagonal."""

    def set_penalties(self, unknowns: Unknowns, thresholds: Array, ridge: Array) -> None:
        """Take new strengths."""

    def descend(self, weights: Array, residual: Array, turn: int) -> None:
        """Move the weights, in the order that belongs to this turn."""


def column_blocks(rows: Rows, terms: Mapping[str, BoundTerm], places: dict[str, slice]) -> Iterator[Block]:
    """Blocks for `L1`, `FeatureL2`, ridge and free terms. Columns of the same terms go together."""
    uses = np.zeros((len(terms), rows.matrix.shape[1]), bool)
    for used, term in zip(uses, terms.values(), strict=True):
        used[term.columns] = True
    left, heights = uses.any(axis=0), np.bincount(rows.matrix.indices, minlength=uses.shape[1])
    while left.any():
        pattern = uses[:, left.argmax()]
        alike = (uses == pattern[:, None]).all(axis=0)
        present = {name: terms[name] for name, is_present in zip(terms, pattern, strict=True) if is_present}
        for chain in chains(present):
            yield _ColumnBlock(rows, heights, np.flatnonzero(alike), terms, places, chain)
        left &= ~alike


class _ColumnBlock:
    """One chain's terms, on columns that they all have."""

    name: str | None = None

    def __init__(
        self,
        rows: Rows,
        heights: Indices,
        features: Indices,
        named: Mapping[str, BoundTerm],
        places: dict[str, slice],
        chain: Chain,
    ) -> None:
        terms = [named[name] for name in chain.first_nodes]
        counts, leaves = np.array([term.shape[1] for term in terms]), chain.finest.count
        firsts = np.empty((len(features), len(terms)), np.intp)
        for k, (name, term) in enumerate(zip(chain.first_nodes, terms, strict=True)):
            order = term.columns.argsort()
            firsts[:, k] = places[name].start + counts[k] * order[term.columns[order].searchsorted(features)]
        self.terms = column_kernels.Terms(
            parents=chain.parents,
            firsts=firsts,
            counts=counts,
            first_nodes=np.array(list(chain.first_nodes.values())),
            groups=np.array([chain.finest.parents(term.grouping) for term in terms]),
            is_joint=np.array([type(term.penalty) is FeatureL2 for term in terms]),
            nonnegative=np.array([term.nonnegative for term in terms]),
            thresholds=np.empty(0),
            ridge=np.empty(0),
        )
        starts = np.r_[0, np.cumsum(heights[features])]
        self.columns = column_kernels.Columns(
            starts=starts,
            rows=np.empty(starts[-1], np.uint32),
            leaves=np.empty(starts[-1], np.uint16 if leaves <= 2**16 else np.uint32),
            values=np.empty(starts[-1]),
            curvature=np.empty((len(features), leaves)),
        )
        self.work = column_kernels.Work(*np.empty((6, len(chain.parents))))
        self.layout, self.leaf, self.first_slots = rows.layout, chain.finest.index, np.full(len(heights), -1)
        self.first_slots[features] = starts[:-1]
        ends = np.r_[0, 1 + np.flatnonzero(np.diff(starts[:-1] // _RUN_ENTRIES)), len(features)]
        self.turns = 2 if leaves > 1 else 1
        self.runs = np.c_[ends[:-1], ends[1:]][sweep_orders(len(ends) - 1, self.turns)]

    def load(self, sqrt_curvature: Array, diagonal: Array) -> None:
        column_kernels.fill(*self.layout, self.leaf, sqrt_curvature, self.first_slots.copy(), self.columns)
        column_kernels.sum_squares(self.columns, self.terms, diagonal)

    def set_penalties(self, unknowns: Unknowns, thresholds: Array, ridge: Array) -> None:
        self.terms = self.terms._replace(thresholds=thresholds, ridge=ridge)

    def descend(self, weights: Array, residual: Array, turn: int) -> None:
        runs = self.runs[turn % self.turns]
        column_kernels.sweep(self.columns, self.terms, runs, weights, residual, self.work)


def _design(rows: Rows, name: str, term: BoundTerm) -> Any:
    return sparse_design({name: rows.select(term.features)}, Unknowns({name: term}))


class SummandBlock:
    """A sum of 2-norms across features. Only the unknowns at `entries` meet a row; the rest are best at 0."""

    def __init__(self, rows: Rows, unknowns: Unknowns, name: str) -> None:
        self.name: str | None = name
        self.turns = 1
        term, first = unknowns.terms[name], unknowns.slices[name].start
        design = _design(rows, name, term).tocsc()
        met = np.flatnonzero(np.diff(design.indptr))
        met = met[unknowns.summand[first + met].argsort(kind="stable")]
        self.entries, design = first + met, design[:, met]
        self.summands = summand_kernels.Summands(
            bounds=np.flatnonzero(np.diff(unknowns.summand[self.entries], prepend=-1, append=-1)),
            starts=design.indptr.astype(np.intp),
            rows=design.indices.astype(np.uint32),
            values=np.empty(design.nnz),
            curvature=np.empty(len(met)),
            inverse_scales=1 / unknowns.scales[self.entries],
            thresholds=np.empty(0),
            ridge=np.empty(0),
            least=0.0 if term.nonnegative else -np.inf,
        )
        self.raw_values, self.fitted = design.data, np.zeros(rows.matrix.shape[0])

    def load(self, sqrt_curvature: Array, diagonal: Array) -> None:
        summands = self.summands
        np.multiply(self.raw_values, sqrt_curvature[summands.rows], out=summands.values)
        diagonal[:] = summands.curvature[:] = np.add.reduceat(
            np.square(summands.values), summands.starts[:-1]
        )

    def set_penalties(self, unknowns: Unknowns, thresholds: Array, ridge: Array) -> None:
        plain = (thresholds / self.summands.inverse_scales)[self.summands.bounds[:-1]]
        self.summands = self.summands._replace(thresholds=plain, ridge=ridge)

    def descend(self, weights: Array, residual: Array, turn: int) -> None:
        summand_kernels.sweep(self.summands, weights, residual, self.fitted)

    def value(self, weights: Array) -> float:
        """The term's penalty and ridge."""
        return summand_kernels.value(self.summands, weights)


class GradientBlock:
    """One term with any penalty: a proximal gradient step, with backtracking."""

    def __init__(self, rows: Rows, unknowns: Unknowns, name: str) -> None:
        self.name: str | None = name
        self.turns, self.term_name, self.design = 1, name, _design(rows, name, unknowns.terms[name])

    def load(self, sqrt_curvature: Array, diagonal: Array) -> None:
        self.sqrt_curvature = sqrt_curvature
        diagonal[:] = self.diagonal = np.square(sqrt_curvature) @ self.design.power(2)

    def set_penalties(self, unknowns: Unknowns, thresholds: Array, ridge: Array) -> None:
        self.own = Unknowns({self.term_name: unknowns.terms[self.term_name]})
        self.steps = self.own.curvature_steps(self.diagonal)

    def descend(self, weights: Array, residual: Array, turn: int) -> None:
        gradient = (self.sqrt_curvature * residual) @ self.design
        while True:
            moved = self.own.gain(self.steps) * self.own.shrink(weights / self.steps + gradient)
            change = moved - weights
            fitted = self.sqrt_curvature * (self.design @ change)
            if not fitted @ fitted > 1.5 * (change @ (change / self.steps)):  # below 2, the model falls
                break
            self.steps = self.steps / 2
        weights[:] = moved
        residual -= fitted
