"""The problems that an estimator chooses among: all on the same rows and groupings."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from c2s_cvx._support.labels import encode_integers
from c2s_cvx._support.validation import Array, Indices, Mask
from c2s_cvx.convex.methods import solve
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.terms import Point, Term
from c2s_cvx.convex.problem import Problem
from c2s_cvx.estimators.hierarchical.mixed import MixedModel, fit_mixed_model
from c2s_cvx.losses import Huber, Loss
from c2s_cvx.penalties import L1, FeatureL2, GroupL2

Triple = tuple[float, float, float]

BLOCKS = COMMON, ATTRIBUTE, TASK = "theta", "P", "U"
SHARED = "shared by user"  # a user's effect across attributes
SEARCH_TOL = 1e-3  # on the gap, which is about the square root of the error
MIXED_FEATURES = 100  # the mixed model takes at most this many

_FOLD_RIDGE = 0.01  # on the intercept of centred columns: a hundredth of one row's weight
_WIDE_FEATURES = 50  # and of wider data this many, since its cost grows as their cube
_MIXED_WORK = 3e7  # multiplications in one round of the mixed model, past which it is fitted to a sample
_LEAST_GROUPS, _LEAST_ROWS = 200, 5_000  # in that sample
_ROWS_PER_SAMPLED_GROUP = 5


class Candidate(NamedTuple):
    """A model with its penalties. `ridges` multiply the mixed model's ridges on θ, P and U.

    Without ridges, the scaled model is the paper's with a scale for the users' intercepts alone.
    """

    model: str
    lambdas: Triple
    ridges: Triple = (0.0, 0.0, 0.0)


@dataclass(eq=False)
class Models:
    """The candidates' problems.

    `base` has the rows, the loss, and a term without a penalty for each grouping: θ, P and U, then any
    others. `absent` are the terms that no model has, and `single` those with a group for each row, which the
    mixed model lacks. `blocks` and `units` are as for `MixedModel`. `mean_weight` is that of an observation,
    and `copies` the number of observations that each row stands for.
    """

    base: Problem
    absent: set[str]
    single: set[str]
    intercept: bool
    centred: bool
    blocks: Indices
    units: Array
    mean_weight: float
    copies: Array

    @cached_property
    def wide(self) -> bool:
        """Whether the mixed model sees only some of the features."""
        return self.base.n_features > MIXED_FEATURES

    @property
    def loss(self) -> Loss:
        """That of every candidate. Huber's takes its threshold from the mixed model."""
        return self.mixed.loss if isinstance(self.base.loss_function, Huber) else self.base.loss_function

    def with_absent(self, lambdas: Triple) -> Triple:
        """These penalties, made infinite for the blocks that no model has."""
        common, attribute, task = (
            math.inf if name in self.absent else float(value)
            for name, value in zip(BLOCKS, lambdas, strict=True)
        )
        return common, attribute, task

    def problem(self, candidate: Candidate, base: Problem | None = None) -> Problem:
        """The problem that a candidate stands for, on the rows of `base` if those are a fold."""
        base = base or self.base
        by, (common, attribute, task) = base.design.groupings, candidate.lambdas
        scaled = candidate.model == "scaled"
        variances = dict(self.variances) if scaled or len(base.terms.keys() - {SHARED}) > len(BLOCKS) else {}
        # Without a ridge on θ, U stands in for the shared term, and the model keeps three levels.
        if SHARED in variances and not candidate.ridges[0] and (TASK in variances or not scaled):
            variances[TASK] = variances.get(TASK, 0.0) + variances.pop(SHARED)
        ridges = {
            name: multiple * self.mean_weight / (1.0 if name == TASK else variances[name])
            for name, multiple in zip(BLOCKS, candidate.ridges, strict=True)
            if name in variances
        }
        scales = np.sqrt(variances[TASK]) if scaled and TASK in variances else None
        if scales is not None and not candidate.ridges[2] and self.intercept and len(scales) > 1:
            slopes = math.sqrt(np.mean(variances[TASK][:-1] / self.units[:-1]))
            scales = np.append(np.ones(len(scales) - 1), scales[-1] / slopes)
        if base is not self.base and self.centred:
            # Free weights double the cost of a small solve, and a fold's fit is not the answer.
            is_intercept = np.arange(base.n_features) == base.n_features - 1
            ridges[COMMON] = ridges.get(COMMON, 0.0) + _FOLD_RIDGE * self.mean_weight * is_intercept
        terms = {
            COMMON: Term(L1(common, self._penalised), by=by[COMMON], ridge=ridges.get(COMMON, 0.0)),
            ATTRIBUTE: Term(FeatureL2(attribute), by=by[ATTRIBUTE], ridge=ridges.get(ATTRIBUTE, 0.0)),
            TASK: Term(GroupL2(task), by=by[TASK], ridge=ridges.get(TASK, 0.0), scales=scales),
        }
        for name, variance in variances.items():
            if name not in BLOCKS:
                features = np.flatnonzero(variance)
                terms[name] = Term(
                    by=by[name], features=features, ridge=self.mean_weight / variance[features]
                )
        problem = base.with_terms(terms)
        return problem if self.loss is base.loss_function else problem.replace(loss=self.loss)

    def start(self, problem: Problem) -> Point | None:
        """The mixed model's weights as a point of the problem, if it saw all the rows and features."""
        if self.mixed.problem.X.shape != self.base.X.shape:
            return None
        point = problem.zero_point()
        for level in (self.mixed.root, *self.mixed.levels):
            if level.name in point:
                point[level.name] = level.weights.T
        return point

    @cached_property
    def mixed_features(self) -> Indices:
        """The features of the mixed model: on wide data, those that matter most to a pooled lasso."""
        if not self.wide:
            return np.arange(self.base.n_features)
        weights, dual, chance = self.pooled_on_all_rows
        correlations = self.base.design.correlations(dual)[COMMON][:, 0]
        rank = np.abs(weights) * self.base.rows.column_norms + 1e-9 * np.abs(correlations) / chance
        rank[-1] += np.inf if self.intercept else 0.0
        return np.sort(np.argsort(-rank)[: max(1, min(_WIDE_FEATURES, int(self.copies.sum()) // 5))])

    @cached_property
    def mixed(self) -> MixedModel:
        """The mixed model, fitted to a sample of the groups where all would take long."""
        base, kept = self.base, self.mixed_features
        terms = {name: term for name, term in base.terms.items() if name not in self.absent | self.single}
        width = len(kept)
        work: float = sum(term.shape[1] * min(term.shape[0], width) for term in terms.values()) * width**2
        work += base.n_rows * width * (1 if base.loss_function.quadratic else width / 2)
        rows = sample_rows([term.grouping for term in terms.values()], _MIXED_WORK / work)
        sample = subset(base.with_terms(terms), rows, kept)
        sample = sample.replace(sample_weight=sample.weighted(np.ones(len(rows))) / self.mean_weight)
        optional = [name for name in terms if name not in BLOCKS]
        return fit_mixed_model(
            sample, self.intercept, self.blocks[kept], self.units[kept], optional, self.copies[rows]
        )

    @cached_property
    def variances(self) -> dict[str, Array]:
        """For each term of the mixed model, a variance for every feature: 0 where the term lacks it."""
        kept, width, found = self.mixed_features, self.base.n_features, {}
        for level in (self.mixed.root, *self.mixed.levels):
            found[level.name] = variances = np.zeros(width)
            variances[kept[level.features]] = level.variances
            if (
                self.wide and level.name in BLOCKS
            ):  # the slopes' total variance is shared out among all features
                others = np.setdiff1d(np.arange(width), kept)
                variances[others] = np.median(level.variances / self.units[kept]) * self.units[others]
                variances[: width - self.intercept] *= self._share_kept[: width - self.intercept]
        return found

    @cached_property
    def _share_kept(self) -> Array:
        """The share that the mixed model has of each feature's like: one column's categories, or numbers."""
        kinds = np.where(np.bincount(self.blocks)[self.blocks] > 1, self.blocks + 1, 0)
        kept = np.bincount(kinds[self.mixed_features], minlength=kinds.max() + 1)
        return np.maximum(kept, 1)[kinds] / np.bincount(kinds)[kinds]

    @cached_property
    def pooled_on_all_rows(self) -> tuple[Array, Array, float]:
        """`pooled`, of `base`."""
        return self.pooled(self.base)

    def pooled(self, base: Problem) -> tuple[Array, Array, float]:
        """A lasso without groups: its weights, its dual point, and a chance correlation with that.

        Penalties are measured against this residual. The lasso keeps it from vanishing.
        """
        size = math.sqrt(np.mean(np.square(base.rows.column_norms)) / base.n_rows)
        if isinstance(base.loss_function, Huber):
            base = base.replace(loss="squared" if self.wide else self.mixed.loss)
        centred = base.dual_at(np.zeros(base.n_rows))
        centred = centred - centred.mean() * self.intercept
        share = 1.0 if self.wide or base.n_features > base.n_rows / 10 else 0.02
        lasso = L1(share * size * float(np.linalg.norm(centred)) or 1.0, self._penalised)
        solution = solve(base.with_terms({COMMON: Term(lasso)}), tol=SEARCH_TOL)
        dual = base.dual_at(solution.fitted)
        return solution.coefficients[COMMON][:, 0], dual, size * float(np.linalg.norm(dual)) or 1.0

    @property
    def _penalised(self) -> Array | None:
        """The weights of θ's penalty, which leave the intercept free."""
        return np.append(np.ones(self.base.n_features - 1), 0.0) if self.intercept else None


def sample_rows(groupings: list[Grouping], share: float) -> Indices:
    """About this share of the rows: whole groups of a fine grouping, or a part of each if they are few."""
    n_rows = len(groupings[0].index)
    share = max(share, _LEAST_ROWS / n_rows)
    if share >= 1:
        return np.arange(n_rows)
    finest = max(
        groupings,
        key=lambda each: (
            each.count * _ROWS_PER_SAMPLED_GROUP <= n_rows and each.count > _LEAST_GROUPS,
            each.count,
        ),
    )
    # What a user's tasks share shows only where several of them are sampled.
    coarser = [each for each in groupings if _LEAST_GROUPS < each.count < finest.count]
    nested = sorted(
        (each for each in coarser if finest.parents(each) is not None), key=lambda each: each.count
    )
    generator = np.random.default_rng(0)
    chosen, within = choose_groups(
        [each.index for each in (*nested[-1:], finest)], np.ones(n_rows), share, generator
    )
    return np.flatnonzero(chosen & (generator.random(n_rows) < within))


def choose_groups(
    levels: list[Indices], sizes: Array | Indices, share: float, generator: np.random.Generator
) -> tuple[Mask, float]:
    """Which units of these `sizes` to sample, and what part of each, to get this share of their total.

    `levels` give each unit's group, from coarse to fine. Groups are taken whole unless too few would be.
    Cutting short ones would bias the variances that labels give.
    """
    chosen, wanted = np.ones(len(sizes), bool), share * sizes.sum()
    for level in levels:
        groups, index = encode_integers(level[chosen])
        count = len(groups) * wanted / sizes[chosen].sum()
        chosen[chosen] = (generator.permutation(len(groups)) < max(count, _LEAST_GROUPS))[index]
        if count >= _LEAST_GROUPS:
            return chosen, 1.0
    return chosen, min(1.0, wanted / sizes[chosen].sum())


def subset(base: Problem, rows: Indices, features: Indices | None = None) -> Problem:
    """A problem without penalties on some rows of another, and for `features` on those alone, dense."""
    if len(rows) == base.n_rows and (features is None or len(features) == base.n_features):
        return base
    X, terms = base.X[rows], {}
    for name, term in base.terms.items():
        labels, index = encode_integers(term.grouping.index[rows])
        own = term.features if features is None else np.flatnonzero(np.isin(features, term.columns))
        terms[name] = Term(by=Grouping(index, (labels,)), features=own)
    if features is not None:
        X = X[:, features].toarray() if base.rows.is_sparse else X[:, features]
    weight = None if base.sample_weight is None else base.sample_weight[rows]
    return Problem(X, base.y[rows], terms, loss=base.loss_function, sample_weight=weight)
