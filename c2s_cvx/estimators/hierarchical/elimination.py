"""The normal posterior of nested groups' weights, by block elimination.

Going up, each group's weights are eliminated from its normal equations, and the Schur complement is added to
its parent's. Going down, they are substituted back, along with their covariance. Every covariance here is in
units of the dispersion.
"""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from c2s_cvx._support.validation import EPSILON, Array, Indices
from c2s_cvx.convex.objective.grouping import Grouping


class Estimate(NamedTuple):
    """The posterior of one level, with a first axis for its groups.

    `weights` has every feature, and `covariance` the level's own. `total` is the covariance of the weights
    plus those of all coarser levels. The level's share of it is xᵀ[features] · `increment` · x for a row x.
    """

    weights: Array
    covariance: Array
    total: Array
    increment: Array


@dataclass(eq=False)
class Level:
    """A grouping of the rows X, whose groups' weights on `features` have the covariance `prior`.

    That is diagonal, but for the positions in `correlated`. `estimate` is the latest posterior.
    """

    name: str
    grouping: Grouping
    X: Array
    features: Indices
    estimate: Estimate
    prior: Array = field(init=False)
    correlated: Indices | None = None

    @property
    def scatter(self) -> Array:
        """What the sum of the outer products of the groups' estimated weights should be, given the prior."""
        return self.grouping.count * self.prior - self.estimate.covariance.sum(axis=0)

    @property
    def freedom(self) -> Array:
        """The degrees of freedom that each feature's weights use."""
        return np.maximum(self.scatter.diagonal() / self.prior.diagonal(), EPSILON)

    @property
    def selection(self) -> Any:
        """`features`, as a slice where they are all, since that is several times as fast."""
        return slice(len(self.features)) if len(self.features) == self.X.shape[1] else self.features

    @cached_property
    def design(self) -> Any:
        """The rows, with columns of their own for each group."""
        return by_group(self.X, self.grouping.index, self.grouping.count)

    @cached_property
    def adjoint(self) -> Any:
        """The transpose of `design`."""
        return self.design.T

    def grams(self, weight: Array) -> Array:
        """XᵀWX for each group."""
        return (self.adjoint @ (self.X * weight[:, None])).reshape(self.grouping.count, self.X.shape[1], -1)


def by_group(X: Array, index: Indices, count: int) -> Any:
    """The sparse matrix that takes weights with a row per group, flattened, to each row's score."""
    rows, width = X.shape
    columns = width * index[:, None] + np.arange(width)
    return sparse.csr_array((X.ravel(), columns.ravel(), width * np.arange(rows + 1)), (rows, width * count))


class NestedLevels:
    """Levels from the finest to the one that has a single group, each nested in the next."""

    def __init__(self, levels: list[Level]) -> None:
        self.levels = levels
        self.finest = levels[0]
        self._parents: list[Any] = [
            finer.grouping.parents(coarser.grouping) for finer, coarser in pairwise(levels + levels[-1:])
        ]
        self._sums = [by_group(np.ones((len(each), 1)), each, each.max() + 1).T for each in self._parents]
        self._downwards = list(zip(levels, self._parents, strict=True))[::-1]

    def weights(self) -> Array:
        """The sum of the levels' estimated weights, for each of the finest groups."""
        total = np.zeros((1, 1))
        for level, parents in self._downwards:
            total = total[parents] + level.estimate.weights
        return total

    def solve(
        self, grams: Array, targets: Array | float = 0.0, growth: Array | None = None
    ) -> dict[Level, Estimate]:
        """Each level's posterior, from XᵀWX and XᵀWz for each of the finest groups.

        Where these are of a sample, `growth` says how many groups each group of a level stands for.
        """
        width = grams.shape[1]
        systems = np.empty((len(grams), width, width + 1))
        systems[..., :width] = grams
        systems[..., width] = targets
        eliminated = []
        for depth, (level, sums) in enumerate(zip(self.levels, self._sums, strict=True)):
            own = level.selection
            others = np.delete(np.arange(width), own)
            precision = np.linalg.inv(level.prior)
            own_rows = systems[:, own]
            conditional = np.linalg.inv(own_rows[..., own] + precision)
            solved = conditional @ own_rows
            eliminated.append((conditional, solved))
            systems[:, others] -= own_rows[..., others].mT @ solved
            systems[:, own] = precision @ solved  # the Schur complement's own rows, without cancellation
            systems = (sums @ systems.reshape(len(systems), -1)).reshape(-1, width, width + 1)
            if growth is not None:
                systems *= growth[depth]

        estimates = {}
        above = np.zeros((1, width))
        total = np.zeros((1, width, width))
        for level, parents in self._downwards:
            conditional, solved = eliminated.pop()
            own = level.selection
            response = solved[..., :width]  # of the group's weights, to an error in its parent's
            above = above[parents]
            total = total[parents]
            weights = np.zeros(above.shape)
            weights[:, own] = solved[..., width] - np.vecdot(response, above[:, None])
            cross = response @ total
            covariance = conditional + cross @ response.mT
            increment = -2 * cross
            increment[..., own] += covariance
            total[:, own] += increment
            total = (total + total.mT) / 2
            above += weights
            estimates[level] = Estimate(weights, covariance, total, increment)
        return estimates


def chains(levels: list[Level]) -> list[tuple[NestedLevels, int]]:
    """Chains that between them hold every level, each with the sign +1. A level joins all that it can.

    What a chain shares with earlier ones follows it as a chain of the sign −1. Variances that are added up
    with these signs count each level once, and are exact for balanced crossed groups.
    """
    finest_first = sorted(levels, key=lambda level: level.grouping.count)[::-1]
    found, covered = [], set[Level]()
    for level in finest_first:
        if level not in covered:
            members: list[Level] = []
            for other in finest_first:
                if (not members or _is_nested(members[-1], other)) and (
                    level in members or _is_nested(other, level)
                ):
                    members.append(other)
            found.append((NestedLevels(members), 1))
            if covered:
                found.append((NestedLevels([each for each in members if each in covered]), -1))
            covered.update(members)
    return found


def _is_nested(finer: Level, coarser: Level) -> bool:
    return finer.grouping.parents(coarser.grouping) is not None
