"""Block coordinate descent with Anderson extrapolation, for a quadratic model of the loss on a sparse X."""

import math
from itertools import accumulate, pairwise

import numpy as np

from c2s_cvx._support.anderson import Anderson
from c2s_cvx._support.validation import Array
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.convex.solvers.general.blocks import Block, GradientBlock, SummandBlock, column_blocks
from c2s_cvx.convex.solvers.newton.unknowns import Unknowns
from c2s_cvx.penalties import L1, BlockL2, FeatureL2, GroupL2

_LEAST_MEMORY, _MOST_MEMORY, _ANDERSON_RIDGE = 6, 24, 1e-10
_ROUNDING = 1e-14  # of the model's value


class CoordinateDescent:
    """The state is the unknowns at `entries`, term by term at `places`, and then the whitened residual."""

    name = "coordinate descent"

    def __init__(self, rows: Rows, unknowns: Unknowns) -> None:
        kinds = {name: type(term.penalty) if term.strength else L1 for name, term in unknowns.terms.items()}
        self.compact = {
            name: SummandBlock(rows, unknowns, name) for name in kinds if kinds[name] in (GroupL2, BlockL2)
        }
        entries = [
            self.compact[name].entries if name in self.compact else np.arange(own.start, own.stop)
            for name, own in unknowns.slices.items()
        ]
        ends = list(accumulate(map(len, entries), initial=0))
        self.places = {name: slice(*span) for name, span in zip(kinds, pairwise(ends), strict=True)}
        self.entries, self.size, self.sweeps = np.concatenate(entries), ends[-1], 0
        by_column = {name: unknowns.terms[name] for name in kinds if kinds[name] in (L1, FeatureL2)}
        others = [name for name in kinds if name not in by_column and name not in self.compact]
        self.blocks: list[Block] = [
            *(GradientBlock(rows, unknowns, name) for name in others),
            *self.compact.values(),
            *column_blocks(rows, by_column, self.places),
        ]
        # As long a memory as takes about as much room, and time, as X does.
        length = self.size + rows.matrix.shape[0]
        self.memory = min(max(2 * rows.matrix.size // (length + self.size), _LEAST_MEMORY), _MOST_MEMORY)

    def load(self, curvature: Array) -> None:
        """Weight the rows."""
        self.sqrt_curvature, diagonal = np.sqrt(curvature), np.zeros(self.size)
        for block in self.blocks:
            block.load(self.sqrt_curvature, diagonal[self._place(block)])
        self.metric = np.sqrt(diagonal)

    def restart(self, unknowns: Unknowns, weights: Array, gradient: Array) -> None:
        """Begin again, perhaps at other strengths."""
        self.length = math.inf
        self.terms, thresholds, ridge = (
            unknowns.terms,
            unknowns.thresholds[self.entries],
            unknowns.ridge[self.entries],
        )
        for block in self.blocks:
            block.set_penalties(unknowns, thresholds[self._place(block)], ridge[self._place(block)])

    def _place(self, block: Block) -> slice:
        return slice(self.size) if block.name is None else self.places[block.name]

    def run(self, origin: Array, slope: Array, reduction: float, limit: int) -> tuple[Array, Array]:
        """Sweep from `origin` until the moves have shrunk by `reduction`, or `limit` times.

        Returns the weights twice: their own residual is the dual point.
        """
        state = np.concatenate(
            [origin[self.entries], slope / np.where(self.sqrt_curvature > 0, self.sqrt_curvature, np.inf)]
        )
        anderson = Anderson(len(state), self.size, self.memory, _ANDERSON_RIDGE)
        turns = max(block.turns for block in self.blocks)
        for done in range(0, limit, turns):
            self.sweeps += turns
            weights, residual = state[: self.size], state[self.size :]
            change = weights.copy()
            for turn in range(turns):
                for block in self.blocks:
                    block.descend(weights[self._place(block)], residual, turn)
            change -= weights
            change *= self.metric
            length = math.sqrt(change @ change)
            if not done:  # `reduction` is of the error that the last run left, which a new model adds to
                target = reduction * min(length, self.length)
            self.length = length
            if not length > target or done + turns >= limit:
                break
            proposal = anderson.propose(state, change)
            if proposal is not None and self._value(proposal) <= self._value(state) * (1 + _ROUNDING):
                state = proposal
        result = np.zeros(len(origin))
        result[self.entries] = weights
        return result, result

    def _value(self, state: Array) -> float:
        residual = state[self.size :]
        total = 0.5 * float(residual @ residual)
        for name, term in self.terms.items():
            own = state[self.places[name]]
            total += (
                self.compact[name].value(own) if name in self.compact else term.value(own.reshape(term.shape))
            )
        return total
