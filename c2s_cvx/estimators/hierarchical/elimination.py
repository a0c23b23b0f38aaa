"""The normal posterior of groups' weights, given their variances, by block elimination.

Going up, each group's weights are eliminated from its normal equations, and the Schur complement is added to
its parent's. Going down, they are substituted back, along with their covariance. Crossed groupings take
turns, each given the others' estimates. Covariances are in units of the dispersion.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from c2s_cvx._support.sums import inverses
from c2s_cvx._support.validation import EPSILON, Array, Indices, Mask
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.products import group_sums

_JOINT_WORK = 1e7  # multiplications, up to which crossed groups' covariances come from one dense inverse
_LEAST_UNEXPLAINED = 0.01  # one less a row's leverage
_WHOLE = repeat(1.0)  # the growth of every level, where the rows are no sample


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

    That is diagonal, but for the positions in `correlated`, and its variances lie between `lowest` and
    `highest`. `estimate` is the latest posterior, and `inverse` that of the prior behind it.

    Attributes
    ----------
    scatter : array
        What the sum of the outer products of the groups' estimated weights should be, given that prior.
    freedom : array
        The degrees of freedom that each feature's weights use.
    """

    name: str
    grouping: Grouping
    X: Array
    features: Indices
    inverse: Any = 0.0
    scatter: Any = 0.0
    freedom: Any = None
    lowest: Any = 0.0
    highest: Any = np.inf
    correlated: Indices | None = None

    def __post_init__(self) -> None:
        self.estimate = Estimate._make(np.zeros((4, self.grouping.count, self.X.shape[1])))

    @cached_property
    def design(self) -> Any:
        """The rows, with columns of their own for each group."""
        return by_group(self.X, self.grouping.index, self.grouping.count)

    @property
    def embedding(self) -> Array:
        """The matrix that takes a row of weights on `features` to one on all."""
        return np.eye(self.X.shape[1])[self.features]

    @property
    def selection(self) -> Any:
        """`features`, as a slice where they are all, since that is several times as fast."""
        return slice(len(self.features)) if len(self.features) == self.X.shape[1] else self.features

    def is_within(self, other: "Level") -> bool:
        """Whether each of its groups lies in one of the other's."""
        return self.grouping.parents(other.grouping) is not None

    def set_prior(self, prior: Array, factors: Array | float = 1.0) -> None:
        """Set it, with its variances times `factors` and moved into their range. Its correlations stay."""
        variances = prior.diagonal()
        stretch = np.sqrt((factors * variances).clip(self.lowest, self.highest) / variances)
        self.prior = stretch[:, None] * prior * stretch


def by_group(X: Array, index: Indices, count: int) -> Any:
    """The sparse matrix that takes weights with a row per group, flattened, to each row's score."""
    rows, width = X.shape
    columns = width * index[:, None] + np.arange(width)
    return sparse.csr_array((X.ravel(), columns.ravel(), width * np.arange(rows + 1)), (rows, width * count))


def bilinear_forms(left: Any, matrices: Array, right: Array) -> Array:
    """For each row, left · its group's matrix · right, where `left` comes from `by_group`."""
    return np.vecdot(left @ matrices.reshape(-1, right.shape[1]), right)


class Chain:
    """Levels from the finest to the one that has a single group, each nested in the next.

    `total` is the latest covariance of the sum of their weights in each finest group, times `sign`.
    """

    total: Array

    def __init__(self, levels: list[Level], sign: int) -> None:
        self.levels = levels
        self.sign = sign
        self.finest, self.root = levels[0], levels[-1]
        self._parents: dict[Level, Any] = {
            finer: finer.grouping.parents(coarser.grouping) for finer, coarser in pairwise(levels)
        }

    def weights(self) -> Array:
        """The sum of the levels' estimated weights, for each of the finest groups."""
        total = self.root.estimate.weights
        for level, parents in reversed(self._parents.items()):
            total = total[parents] + level.estimate.weights
        return total

    def solve(
        self, grams: Array, targets: Array | float = 0.0, growth: Iterable[float] = _WHOLE
    ) -> dict[Level, Estimate]:
        """Each level's posterior, from XᵀWX and XᵀWz for each of the finest groups.

        Where these are of a sample, `growth` says how many groups each group of a level stands for.
        """
        width = grams.shape[1]
        systems = np.empty((len(grams), width, width + 1))
        systems[..., :width] = grams
        systems[..., width] = targets
        eliminated = []
        for (level, parents), multiple in zip(self._parents.items(), growth, strict=False):
            own, precision = level.selection, level.inverse
            own_rows = systems[:, own]
            conditional = inverses(own_rows[..., own] + precision)
            solved = conditional @ own_rows
            eliminated.append((level, parents, conditional, solved))
            if len(precision) < width:
                systems -= own_rows[..., :width].mT @ solved
            # The Schur complement's own rows are the precision times these, without cancellation.
            systems[:, own] = solved
            systems = group_sums(systems, parents, parents.max() + 1, multiple)
            systems[:, own] = precision @ systems[:, own]

        total = np.linalg.inv(systems[..., :width] + self.root.inverse)
        above = np.vecdot(total, systems[..., width])
        # The covariance is a copy, since crossed groups may overwrite it with an exact one.
        estimates = {self.root: Estimate(above, total.copy(), total, total)}
        for level, parents, conditional, solved in reversed(eliminated):
            own = level.selection
            response = solved[..., :width]  # of the group's weights, to an error in its parent's
            above, total = above[parents], total[parents]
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


def _chains(levels: list[Level]) -> list[Chain]:
    """Chains that between them hold every level, each with the sign +1. A level joins all that it can.

    What a chain shares with earlier ones is a chain of the sign −1. Variances that are added up with these
    signs count each level once, and are exact for balanced crossed groups. The finest chain comes last.
    """
    finest_first = sorted(levels, key=lambda level: level.grouping.count)[::-1]
    found = []
    covered: set[Level] = set()
    for level in finest_first:
        if level not in covered:
            members: list[Level] = []
            for other in finest_first:
                if (not members or members[-1].is_within(other)) and (
                    level in members or other.is_within(level)
                ):
                    members.append(other)
            found.append(Chain(members, 1))
            if covered:
                found.append(Chain([each for each in members if each in covered], -1))
            covered.update(members)
    return found[::-1]


@dataclass(eq=False)
class NormalModel:
    """The weights of some terms, where their priors and each row's likelihood are normal.

    Each term has a grouping and a mask of its features. The first has one group and all features. Row i has
    the target `y[i]` and the `weight[i]` of `copies[i]` observations.

    Attributes
    ----------
    root, levels : Level, list of Level
        The common weights, and those of the groupings.
    precision, score : array
        The curvature and the slope at `fitted` of each row's log-likelihood, times `dispersion`.
    """

    X: Array
    y: Array
    weight: Array
    copies: Array
    terms: Mapping[str, tuple[Grouping, Mask]]

    def __post_init__(self) -> None:
        self.root, *self.levels = (
            Level(name, grouping, self.X, np.flatnonzero(own)) for name, (grouping, own) in self.terms.items()
        )
        self.chains = _chains(self.all_levels)
        self.precision = self.weight
        self.score = self.weight * self.y
        self.fitted = np.zeros(len(self.y))
        self.dispersion = 1.0
        self._grams: dict[Level, Array] = {}  # to be cleared when `precision` changes

    @property
    def all_levels(self) -> list[Level]:
        """`root`, then `levels`."""
        return [self.root, *self.levels]

    def sweep(self) -> None:
        """Solve for each chain's weights in turn, under the latest priors."""
        for level in self.all_levels:
            level.inverse = np.linalg.inv(level.prior)
        for chain in self.chains:
            if chain.sign > 0:
                finest = chain.finest
                grams = self._gram(finest)
                old = chain.weights()
                targets = np.vecdot(grams, old[:, None]) + group_sums(
                    self.X, finest.grouping.index, finest.grouping.count, self.score
                )
                for level, estimate in chain.solve(grams, targets).items():
                    level.estimate = estimate
                chain.total = finest.estimate.total
                change = finest.design @ (chain.weights() - old).ravel()
                self.fitted = self.fitted + change
                self.score -= self.precision * change
        if len(self.chains) > 1:
            self._invert_jointly()
        for level in self.all_levels:
            level.scatter = level.grouping.count * level.prior - level.estimate.covariance.sum(axis=0)
            level.freedom = np.maximum(level.scatter.diagonal() / level.prior.diagonal(), EPSILON)

    def score_variances(self) -> Array:
        """Two rows: the variance of each observation's score, and that given only the other observations."""
        totals: dict[Level, Any] = defaultdict(float)
        for chain in self.chains:
            if chain.sign < 0:
                chain.total = -chain.solve(self._gram(chain.finest))[chain.finest].total
            totals[chain.finest] += chain.total
        parts = np.array([bilinear_forms(level.design, total, level.X) for level, total in totals.items()])
        unexplained = np.maximum(1 - np.abs(parts) * self.precision / self.copies, _LEAST_UNEXPLAINED)
        return np.maximum([sum(parts), sum(parts / unexplained)], 0.0)

    @cached_property
    def leverages(self) -> Array:
        """Each observation's, once the fit is done."""
        return 1 - 1 / (1 + self.score_variances()[1] * self.precision / self.copies)

    def on_all_rows(self, sizes: Mapping[str, Any]) -> dict[str, tuple[Array, Array, Indices]]:
        """Each level's `covariance` and `increment` times the dispersion, in data whose groups have `sizes`.

        These rows are a sample of that data. Third comes the sampled group that stands for each group: the
        one of the same rank in size.
        """
        found = {}
        increments: dict[Level, Any] = defaultdict(float)
        for chain in self.chains:
            rows = sizes[chain.finest.name].sum() / len(self.fitted)
            groups = np.array([len(sizes[level.name]) / level.grouping.count for level in chain.levels])
            grams = self._gram(chain.finest) * rows / groups[0]
            estimates = chain.solve(grams, growth=groups[:-1] / groups[1:])
            for level, (_, covariance, total, increment) in estimates.items():
                if rows > 1:
                    # A group and its parent borrow from unrelated groups, whose increments would not cancel.
                    # So only the finest level keeps its differences, which are those of the totals.
                    twice = 2 - level.embedding.sum(axis=0)
                    differences = (total - total.mean(axis=0))[:, level.features] * twice
                    increment = increment.mean(axis=0) + differences * (level is chain.finest)
                increments[level] += chain.sign * increment
                ranks = sizes[level.name].argsort(kind="stable").argsort()
                alike = level.grouping.sizes.argsort(kind="stable")[ranks * len(total) // len(ranks)]
                found[level.name] = self.dispersion * covariance, self.dispersion * increments[level], alike
        return found

    def _gram(self, level: Level) -> Array:
        """XᵀWX for each of the level's groups."""
        if level not in self._grams:
            stacked = level.design.T @ (self.X * self.precision[:, None])
            self._grams[level] = stacked.reshape(level.grouping.count, self.X.shape[1], -1)
        return self._grams[level]

    def _invert_jointly(self) -> None:
        """Where crossed groups are few, give them their exact covariances."""
        levels = self.all_levels
        counts, widths = np.transpose([(level.grouping.count, len(level.features)) for level in levels])
        if float(counts @ widths) ** 3 + len(self.y) * widths.sum() ** 2 > _JOINT_WORK:
            return
        rows = self.X * np.sqrt(self.precision)[:, None]
        design = sparse.hstack(
            [by_group(rows[:, each.features], each.grouping.index, each.grouping.count) for each in levels]
        )
        priors = [np.kron(np.eye(level.grouping.count), level.inverse) for level in levels]
        joint = np.linalg.inv((design.T @ design).toarray() + linalg.block_diag(*priors))
        for level, width in zip(levels, widths, strict=True):
            for covariance in level.estimate.covariance:  # the blocks along the diagonal
                covariance[:] = joint[:width, :width]
                joint = joint[width:, width:]
