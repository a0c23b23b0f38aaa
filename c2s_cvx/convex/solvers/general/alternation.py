"""Crossed terms that are penalised group by group, each minimised in turn together with the common weights.

A group's minimum is exact, so only the crossing is left to iterate on: a third of the splitting's iterations.
"""

import math
from collections.abc import Mapping
from itertools import permutations

import numpy as np

from c2s_cvx._support.anderson import Anderson
from c2s_cvx._support.validation import Array
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.convex.objective.terms import BoundTerm
from c2s_cvx.convex.solvers.general import group_kernels
from c2s_cvx.convex.solvers.general.tree_kernels import Table, transfer
from c2s_cvx.convex.solvers.newton.unknowns import Unknowns
from c2s_cvx.penalties import L1, GroupL2

_MAX_FEATURES = 40  # every group holds a square of them
_MAX_SQUARES = 2.0  # entries of all those squares, relative to X's
_MEMORY, _ANDERSON_RIDGE = 10, 1e-10
_GUARD = 1.5  # after an extrapolation that lengthens the step by more, the past is forgotten
_FRESH_SWEEPS = 4  # of a run: those that take the common weights' Hessian again


def alternates(terms: Mapping[str, BoundTerm], shape: tuple[int, int]) -> bool:
    """Whether there are several crossed `GroupL2` terms on all features, and only `L1` or less besides."""
    grouped = [term for term in terms.values() if term.shape[1] > 1]
    return (
        len(grouped) > 1
        and shape[1] <= _MAX_FEATURES
        and sum(term.shape[1] for term in grouped) * shape[1] <= _MAX_SQUARES * shape[0]
        and all(type(term.penalty) is GroupL2 and 0 < term.strength < np.inf for term in grouped)
        and all(
            term.features is None and term.free_entries is None and not term.nonnegative for term in grouped
        )
        and all(
            type(term.penalty) is L1 or not term.strength for term in terms.values() if term.shape[1] == 1
        )
        and all(one.grouping.parents(other.grouping) is None for one, other in permutations(grouped, 2))
    )


class _Level:
    """One crossed term, with its groups' Hessians."""

    def __init__(self, rows: Rows, name: str, term: BoundTerm) -> None:
        self.name, self.X, self.group, (d, count) = name, rows.dense(), term.grouping.index, term.shape
        self.scales = np.ones(d) if term.scales is None else term.scales
        self.work, self.failure = np.empty((max(d, 3), d)), np.zeros(1, np.int32)
        self.groups = group_kernels.Groups(
            np.empty((count, d, d)), np.empty((count, d)), np.empty(count, bool), np.empty(0), 0.0
        )

    def load(self, curvature: Array) -> Array:
        """Form the Hessians, and return their diagonals."""
        blocks = self.groups.blocks
        blocks.fill(0.0)
        self.groups.is_rotated.fill(False)
        group_kernels.add_hessians(self.X, self.group, curvature, blocks)
        rows, columns = np.triu_indices(len(self.scales), 1)
        blocks[:, rows, columns] = blocks[:, columns, rows]
        blocks *= np.outer(self.scales, self.scales)
        return blocks.diagonal(0, 1, 2)

    def table(self, values: Array) -> Table:
        return Table(self.X, self.group, values)


class Alternation:
    """The state is the crossed terms' weights. The common ones follow from them.

    The rows' `slope` is that of the weights `applied`, before the common weights' latest `move`.
    """

    name = "alternation"

    def __init__(self, rows: Rows, unknowns: Unknowns) -> None:
        self.levels = [_Level(rows, name, term) for name, term in unknowns.terms.items() if term.shape[1] > 1]
        self.sweeps, self.ends = 0, np.cumsum([len(level.groups.blocks) for level in self.levels])

    def load(self, curvature: Array) -> None:
        """Weight the rows."""
        self.curvature = curvature
        self.metric = np.sqrt(np.concatenate([level.load(curvature) for level in self.levels]))

    def restart(self, unknowns: Unknowns, weights: Array, gradient: Array) -> None:
        """Begin again, perhaps at other strengths."""
        self.unknowns, self.length = unknowns, math.inf
        features, least = np.full(unknowns.size, -1), np.full(unknowns.size, -np.inf)
        for name, term in unknowns.terms.items():
            if term.shape[1] == 1:
                features[unknowns.slices[name]] = term.columns
                least[unknowns.slices[name]] = 0.0 if term.nonnegative else -np.inf
        self.entries = entries = np.flatnonzero(features >= 0)
        self.common = group_kernels.Common(
            features[entries], unknowns.thresholds[entries], unknowns.ridge[entries], least[entries]
        )
        for level in self.levels:
            thresholds = unknowns.part(unknowns.thresholds, level.name)[0] * level.scales[0]
            level.groups = level.groups._replace(
                thresholds=thresholds, ridge=float(unknowns.terms[level.name].ridge)
            )

    def run(self, origin: Array, slope: Array, reduction: float, limit: int) -> tuple[Array, Array]:
        """Sweep from `origin` until the moves have shrunk by `reduction`, or `limit` times.

        Returns the weights twice: their own residual is the dual point.
        """
        levels, common, self.slope = self.levels, origin[self.entries], slope.copy()
        state = np.concatenate([self.unknowns.part(origin, level.name).T / level.scales for level in levels])
        state = np.ascontiguousarray(state)
        self.applied, self.move = np.split(state.copy(), self.ends[:-1]), np.zeros(state.shape[1])
        self.hessians = np.empty((len(levels), state.shape[1], state.shape[1]))
        anderson = Anderson(state.size, state.size, _MEMORY, _ANDERSON_RIDGE)
        for done in range(limit):
            self.sweeps += 1
            change, parts = state.copy(), np.split(state, self.ends[:-1])
            for k in range(len(levels)):
                self._minimise(k, parts, common, done < _FRESH_SWEEPS)
            change -= state
            change *= self.metric
            length = math.sqrt(np.vdot(change, change))
            if not done:
                target = reduction * min(length, self.length)
            elif length > _GUARD * self.length:
                anderson.forget()
            self.length = length
            if not length > target or done == limit - 1:
                break
            if (proposal := anderson.propose(state, change)) is not None:
                state = proposal
        result = np.empty(len(origin))
        result[self.entries] = common
        for level, part in zip(levels, parts, strict=True):
            self.unknowns.part(result, level.name)[:] = (part * level.scales).T
        return result, result

    def _minimise(self, k: int, parts: list[Array], common: Array, is_fresh: bool) -> None:
        """Bring the slopes up to date, and minimise over term k and the common weights."""
        level, weights, scales = self.levels[k], parts[k], self.levels[k].scales
        for turn in range(1, len(parts)):
            other = (k + turn) % len(parts)
            # Only an extrapolation, before the first term, moves any but the term before this one.
            if k == 0 or turn == len(parts) - 1:
                moves = (parts[other] - self.applied[other]) * self.levels[other].scales + self.move
                gradient, self.applied[other][:], self.move = (
                    np.zeros(weights.shape),
                    parts[other],
                    np.zeros(len(scales)),
                )
                transfer(self.levels[other].table(moves), self.curvature, self.slope, level.table(gradient))
        gradient *= scales
        group_kernels.rotate_active(level.groups, self.applied[k], level.work, level.failure)
        total, hessian = np.zeros(len(scales)), np.zeros((len(scales) * is_fresh, len(scales)))
        group_kernels.pass_up(level.groups, gradient, self.applied[k], weights, total, hessian, level.work[0])
        if is_fresh:
            self.hessians[k] = hessian / np.outer(scales, scales)
        group_kernels.minimise_common(self.common, self.hessians[k], total / scales, common, self.move)
        group_kernels.pass_down(
            level.groups, gradient, self.move / scales, weights, level.work, level.failure
        )
