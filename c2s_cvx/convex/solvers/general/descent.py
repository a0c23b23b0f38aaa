"""Block coordinate descent with Anderson extrapolation, for a quadratic model of the loss on a sparse X."""

import math
from typing import Any

import numpy as np

from c2s_cvx._support.anderson import Anderson
from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.newton.system import sparse_design
from c2s_cvx.convex.newton.unknowns import Unknowns
from c2s_cvx.convex.rows.matrix import Rows
from c2s_cvx.convex.solvers.general import column_kernels
from c2s_cvx.convex.solvers.general.chains import Chain, chains
from c2s_cvx.convex.terms import BoundTerm
from c2s_cvx.penalties import L1, FeatureL2

_MEMORY, _ANDERSON_RIDGE = 12, 1e-10
_ROUNDING = 1e-14  # of the model's value


class CoordinateDescent:
    """Terms that the kernel knows are minimised feature by feature; each other term takes a gradient step."""

    name = "coordinate descent"

    def __init__(self, rows: Rows, unknowns: Unknowns) -> None:
        self.size, self.iterations = unknowns.size, 0
        self.anderson = Anderson(self.size + rows.matrix.shape[0], self.size, _MEMORY, _ANDERSON_RIDGE)
        by_column = {name: term for name, term in unknowns.terms.items() if _goes_by_column(term)}
        self.blocks: list[_ColumnBlock | _GradientBlock] = [
            _GradientBlock(rows, unknowns, name) for name in unknowns.terms if name not in by_column
        ]
        uses = np.zeros((len(by_column), rows.matrix.shape[1]), bool)
        for used, term in zip(uses, by_column.values(), strict=True):
            used[term.columns] = True
        left = uses.any(axis=0)
        while left.any():  # columns that belong to the same terms go together
            pattern = uses[:, left.argmax()]
            alike = (uses == pattern[:, None]).all(axis=0)
            terms = {
                name: by_column[name] for name, present in zip(by_column, pattern, strict=True) if present
            }
            matrix = rows.matrix[:, alike].tocsc()
            self.blocks += [
                _ColumnBlock(matrix, np.flatnonzero(alike), unknowns, chain) for chain in chains(terms)
            ]
            left &= ~alike

    def load(self, curvature: Array) -> None:
        """Weight the rows."""
        self.sqrt_curvature, diagonal = np.sqrt(curvature), np.zeros(self.size)
        for block in self.blocks:
            block.load(self.sqrt_curvature, diagonal)
        self.metric = np.sqrt(diagonal)

    def restart(self, unknowns: Unknowns, weights: Array, gradient: Array) -> None:
        """Begin again, perhaps at other strengths."""
        self.unknowns = unknowns
        for block in self.blocks:
            block.set_penalties(unknowns)

    def run(self, origin: Array, slope: Array, reduction: float, limit: int) -> tuple[Array, Array]:
        """Sweep from `origin` until the moves have shrunk by `reduction`, or `limit` times.

        Returns the weights twice: their own residual is the dual point.
        """
        state = np.concatenate(
            [origin, slope / np.where(self.sqrt_curvature > 0, self.sqrt_curvature, np.inf)]
        )
        self.anderson.forget()
        for done in range(limit):
            self.iterations += 1
            weights, residual = state[: self.size], state[self.size :]
            change = weights.copy()
            for block in self.blocks:
                block.descend(weights, residual)
            change -= weights
            change *= self.metric
            length = math.sqrt(change @ change)
            if not done:
                target = reduction * length
            if not length > target or done == limit - 1:
                break
            proposal = self.anderson.propose(state, change)
            if proposal is not None and self._value(proposal) <= self._value(state) * (1 + _ROUNDING):
                state = proposal
        return weights, weights

    def _value(self, state: Array) -> float:
        residual, point = state[self.size :], self.unknowns.point(state)
        return 0.5 * float(residual @ residual) + sum(
            term.value(point[name]) for name, term in self.unknowns.terms.items()
        )


def _goes_by_column(term: BoundTerm) -> bool:
    return not term.strength or type(term.penalty) in (L1, FeatureL2)


class _ColumnBlock:
    """One chain's terms, on columns that they all have."""

    def __init__(self, matrix: Any, features: Indices, unknowns: Unknowns, chain: Chain) -> None:
        terms = [unknowns.terms[name] for name in chain.first_nodes]
        counts, leaves = np.array([term.shape[1] for term in terms]), chain.finest.count
        firsts = np.empty((len(features), len(terms)), np.intp)
        for k, (name, term) in enumerate(zip(chain.first_nodes, terms, strict=True)):
            order = term.columns.argsort()
            firsts[:, k] = (
                unknowns.slices[name].start + counts[k] * order[term.columns[order].searchsorted(features)]
            )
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
        rows = matrix.indices.astype(np.uint32)
        self.raw_values, self.work = matrix.data, column_kernels.Work(*np.empty((6, len(chain.parents))))
        self.columns = column_kernels.Columns(
            starts=matrix.indptr.astype(np.intp),
            rows=rows,
            leaves=chain.finest.index.astype(np.uint32)[rows],
            values=np.empty(len(rows)),
            curvature=np.empty((len(features), leaves)),
        )

    def load(self, sqrt_curvature: Array, diagonal: Array) -> None:
        column_kernels.load(self.columns, self.terms, self.raw_values, sqrt_curvature, diagonal)

    def set_penalties(self, unknowns: Unknowns) -> None:
        self.terms = self.terms._replace(thresholds=unknowns.thresholds, ridge=unknowns.ridge)

    def descend(self, weights: Array, residual: Array) -> None:
        column_kernels.sweep(self.columns, self.terms, weights, residual, self.work)


class _GradientBlock:
    """One term with any penalty: a proximal gradient step, with backtracking."""

    def __init__(self, rows: Rows, unknowns: Unknowns, name: str) -> None:
        self.name, self.entries, term = name, unknowns.slices[name], unknowns.terms[name]
        self.design = sparse_design({name: rows.select(term.features)}, Unknowns({name: term}))

    def load(self, sqrt_curvature: Array, diagonal: Array) -> None:
        self.sqrt_curvature = sqrt_curvature
        diagonal[self.entries] = self.diagonal = np.square(sqrt_curvature) @ self.design.power(2)

    def set_penalties(self, unknowns: Unknowns) -> None:
        self.own = Unknowns({self.name: unknowns.terms[self.name]})
        self.steps = self.own.curvature_steps(self.diagonal)

    def descend(self, weights: Array, residual: Array) -> None:
        own, gradient = weights[self.entries], (self.sqrt_curvature * residual) @ self.design
        while True:
            moved = self.own.proximal_step(own, gradient, self.steps)[0]
            change = moved - own
            fitted = self.sqrt_curvature * (self.design @ change)
            if not fitted @ fitted > 1.5 * (change @ (change / self.steps)):  # below 2, the model falls
                break
            self.steps = self.steps / 2
        own[:] = moved
        residual -= fitted
