"""Crossed terms that are penalised group by group, each minimised in turn together with the common weights.

A group's minimum is exact, so only the crossing is left to iterate on.
"""

from itertools import permutations

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import BoundTerm
from c2s_cvx.convex.solvers.chains import transfer
from c2s_cvx.convex.solvers.coordinate import group_kernels
from c2s_cvx.convex.solvers.fixed_point import FixedPointSolver
from c2s_cvx.convex.solvers.grams import group_grams
from c2s_cvx.convex.solvers.loop import RowIterate
from c2s_cvx.convex.solvers.unknowns import is_dense
from c2s_cvx.penalties import L1, GroupL2

_MAX_FEATURES = 40  # every group holds a square of them
_MAX_SQUARES = 2.0  # entries of all those squares, relative to X's
_BORDER_WORK = 1e3  # for each entry of X: up to here, the splitting's exact step for crossed terms is quicker
_FRESH_SWEEPS = 4  # on a model: those that take the common weights' Hessian again, while groups turn active


def _is_plain_group_lasso(term: BoundTerm) -> bool:
    return (
        type(term.penalty) is GroupL2
        and 0 < term.strength < np.inf
        and term.features is None
        and term.free_entries is None
        and not term.nonnegative
    )


class _CrossedTerm:
    """One crossed term in the units of W / s, a row per group. `applied` are the weights in the slopes."""

    applied: Array
    hessian: Array  # of the common weights, once these groups have answered

    def __init__(self, name: str, term: BoundTerm) -> None:
        self.name = name
        self.grouping = term.grouping
        self.scales = np.ones(term.shape[0]) if term.scales is None else term.scales

    def load(self, X: Array, sqrt_curvature: Array) -> Array:
        """Form the groups' Hessians, and return their diagonals."""
        blocks, eigenvalues = group_grams(X, self.grouping, sqrt_curvature, sqrt_curvature)
        blocks *= np.outer(self.scales, self.scales)
        self.groups = group_kernels.Groups(blocks, eigenvalues, np.zeros(len(blocks), bool), np.empty(0), 0.0)
        return blocks.diagonal(0, 1, 2)


class Alternation(FixedPointSolver):
    """The state is the crossed terms' weights. The common ones follow from them.

    The rows' `slope` is that before the common weights' latest `move`.
    """

    name = "alternation"
    scope = (
        "a dense X with crossed GroupL2 terms on all its features, and only common L1 terms or less besides"
    )

    def take(self, problem: SumOfTerms) -> bool:
        common = [term for term in problem.terms.values() if term.shape[1] == 1]
        crossed = [term for term in problem.terms.values() if term.shape[1] > 1]
        self.sizes = sorted(term.size for term in crossed)
        return (
            len(crossed) > 1
            and all(map(_is_plain_group_lasso, crossed))
            and all(type(term.penalty) is L1 or not term.strength for term in common)
            and all(one.grouping.parents(other.grouping) is None for one, other in permutations(crossed, 2))
            and is_dense(problem)
            and super().take(problem)
        )

    def suits(self, problem: SumOfTerms) -> bool:
        size = sum(self.sizes)
        is_narrow = problem.n_features <= _MAX_FEATURES and size <= _MAX_SQUARES * problem.n_rows
        return is_narrow and size * sum(self.sizes[:-1]) ** 2 > _BORDER_WORK * problem.X.size

    def build(self) -> None:
        terms = self.unknowns.terms
        self.X = self.problem.rows.dense()
        self.crossed = [_CrossedTerm(name, term) for name, term in terms.items() if term.shape[1] > 1]
        self.ends = np.cumsum([each.grouping.count for each in self.crossed])[:-1]
        self.work = np.empty((max(self.X.shape[1], 3), self.X.shape[1])), np.zeros(1, np.int32)

    def load(self, curvature: Array) -> None:
        self.metric = np.sqrt(
            np.vstack([each.load(self.X, np.sqrt(curvature)) for each in self.crossed])
        ).ravel()

    def restart(self, weights: Array, gradient: Array) -> None:
        unknowns = self.unknowns
        features = np.full(unknowns.size, -1)
        least = np.full(unknowns.size, -np.inf)
        for name, term in unknowns.terms.items():
            if term.shape[1] == 1:
                features[unknowns.slices[name]] = term.columns
                least[unknowns.slices[name]] = 0.0 if term.nonnegative else -np.inf
        self.is_common = features >= 0
        self.penalties = tuple(
            each[self.is_common] for each in (features, unknowns.thresholds, unknowns.ridge, least)
        )
        for each in self.crossed:
            thresholds = unknowns.part(unknowns.thresholds, each.name)[0] * each.scales[0]
            each.groups = each.groups._replace(
                thresholds=thresholds, ridge=float(unknowns.terms[each.name].ridge)
            )

    def begin(self, origin: Array, iterate: RowIterate) -> Array:
        self.common = origin[self.is_common]
        self.slope = iterate.slope.copy()
        self.move = np.zeros(self.X.shape[1])
        self.sweeps = 0
        for each in self.crossed:
            each.applied = np.ascontiguousarray(self.unknowns.part(origin, each.name).T / each.scales)
        return np.concatenate([each.applied for each in self.crossed], axis=None)

    def sweep(self, state: Array) -> tuple[Array, Array]:
        self.sweeps += 1
        before = state.copy()
        self.parts = np.split(state.reshape(-1, self.X.shape[1]), self.ends)
        for k in range(len(self.parts)):
            self._minimise(k)
        return state, (state - before) * self.metric

    def _minimise(self, k: int) -> None:
        """Bring the slopes up to date, and minimise over term k and the common weights."""
        term = self.crossed[k]
        weights = self.parts[k]
        # Only an extrapolation, before the first term, moves any but the term before this one.
        for j in [k - 1] if k else range(1, len(self.parts)):
            other = self.crossed[j]
            moves = (self.parts[j] - other.applied) * other.scales + self.move
            gradient = np.zeros(weights.shape)
            transfer(
                (self.X, other.grouping.index, moves),
                self.curvature,
                self.slope,
                (self.X, term.grouping.index, gradient),
            )
            other.applied[:] = self.parts[j]
            self.move.fill(0.0)
        gradient *= term.scales
        width = len(term.scales)
        total = np.zeros(width)
        hessian = np.zeros((width if self.sweeps <= _FRESH_SWEEPS else 0, width))
        group_kernels.pass_up(term.groups, gradient, term.applied, weights, total, hessian, *self.work)
        if len(hessian):
            term.hessian = hessian / np.outer(term.scales, term.scales)
        group_kernels.minimise_common(
            self.penalties, term.hessian, total / term.scales, self.common, self.move
        )
        group_kernels.pass_down(term.groups, gradient, self.move / term.scales, weights, *self.work)

    def result(self) -> tuple[Array, None]:
        weights = np.empty(self.unknowns.size)
        weights[self.is_common] = self.common
        for each, part in zip(self.crossed, self.parts, strict=True):
            self.unknowns.part(weights, each.name)[:] = (part * each.scales).T
        return weights, None
