"""The problems that an estimator chooses among, all on the same standardised rows and groupings."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.methods import solve
from c2s_cvx.convex.objective.terms import Point, Term
from c2s_cvx.convex.paper.problem import HierarchicalSolution
from c2s_cvx.convex.problem import Problem
from c2s_cvx.estimators.folds import sample_rows, subset
from c2s_cvx.estimators.hierarchical.groups import (
    ATTRIBUTE,
    BLOCKS,
    COMMON,
    SHARED,
    TASK,
    Effect,
    Effects,
    Groups,
    IdReader,
    present,
)
from c2s_cvx.estimators.hierarchical.mixed import MIXED_MODELS, block_sums
from c2s_cvx.losses import Huber, Loss, as_loss
from c2s_cvx.penalties import L1, FeatureL2, GroupL2
from c2s_cvx.tables.standardisation import Standardisation

Triple = tuple[float, ...]  # for θ, P and U

SEARCH_TOL = 1e-3  # on the gap, which is about the square root of the error

_MIXED_FEATURES = 100  # the mixed model takes at most this many
_WIDE_FEATURES = 50  # and of wider data this many, since its cost grows as their cube
_MIXED_WORK = 3e7  # multiplications in one round of the mixed model, past which it is fitted to a sample
_SAMPLE_WORK = 1e7  # and in a round on that sample, which gives a variance to about a tenth
_OVERHEAD = 300  # in multiplications: of each group, and of each row's quadrature
_FOLD_RIDGE = 0.01  # on the intercept of centred columns: a hundredth of one row's weight


class Candidate(NamedTuple):
    """A model with its penalties. `ridges` multiply the mixed model's ridges on θ, P and U.

    Without ridges, the scaled model is the paper's with a scale for the users' intercepts alone.
    """

    model: str
    lambdas: Triple
    ridges: Triple = (0.0, 0.0, 0.0)

    def times(self, factors: Array) -> "Candidate":
        """With each λ multiplied by its factor."""
        return self._replace(lambdas=tuple((factors * self.lambdas).tolist()))


def term_columns(attribute: Any, user: Any, further: list[tuple[Any, ...]]) -> dict[str, tuple[Any, ...]]:
    """The columns of each term's grouping, by the term's name."""
    found = {COMMON: (), ATTRIBUTE: present(attribute), TASK: present(attribute, user)}
    if len(found[TASK]) == 2 and {user} not in map(set, further):  # if asked for, every model has it
        found[SHARED] = (user,)
    for columns in further:
        if set(columns) not in map(set, found.values()):
            found[f"by {' × '.join(map(str, columns))}"] = columns
    return found


@dataclass(frozen=True, eq=False)
class EstimatorSolution(HierarchicalSolution):
    """The solution behind an estimator. Its problem has the terms "theta", "P" and "U", and may have more.

    A term whose weights are correlated acts on further columns of the problem: the features times its
    entry of `loadings`, which is the Cholesky factor of its covariance.
    """

    loadings: Mapping[str, Array] = field(default_factory=dict, repr=False)

    def on_features(self, name: str) -> Array:
        """A term's weights, with a row for every standardised feature and a column for each group."""
        if name in self.loadings:
            return self.loadings[name] @ self.coefficients[name]
        return super().on_features(name)[: len(self.theta)]

    @property
    def P(self) -> Array:
        """P, of shape (features, attributes)."""
        return self.on_features(ATTRIBUTE)

    @property
    def U(self) -> Array:
        """U, of shape (features, tasks)."""
        return self.on_features(TASK)

    @property
    def weights(self) -> Array:
        """θ + p_a + u_t, of shape (features, tasks)."""
        terms = self.problem.terms
        return self.theta[:, None] + self.P[:, terms[TASK].by.parents(terms[ATTRIBUTE].by)] + self.U


class Models:
    """The training rows, and each candidate's problem on them.

    The design's last column is the intercept's if there is one, and `widths` gives the number of its columns
    that each column of the frame became. With `frequencies`, a weight counts observations. Otherwise it is
    an exposure for counts, and a relative precision for real targets.

    Attributes
    ----------
    base : Problem
        It has a term without a penalty for each grouping: θ, P and U, then any others. Its row i stands for
        `copies[i]` observations in row `source[i]` of the design, and its scores lack `offset`.
    absent : set of str
        The terms that no model has.
    """

    def __init__(
        self,
        design: Any,
        widths: list[int],
        y: Array,
        weight: Array,
        ids: IdReader,
        term_columns: Mapping[str, tuple[Any, ...]],
        *,
        loss: str,
        standardise: bool,
        frequencies: bool,
    ) -> None:
        if not design.shape[1]:
            raise ValueError("X has no features, and there is no intercept: there is nothing to fit")
        self.intercept = design.shape[1] > sum(widths)
        self.centred = standardise and self.intercept
        self.scaling = Standardisation.learn(design, weight, centre=self.centred, scale=standardise)
        if self.intercept:
            self.scaling.centres[-1] = 0.0
            self.scaling.factors[-1] = 1.0
        design = self.scaling.apply(design)

        of_residual = as_loss(loss).of_residual
        self.offset = 0.0
        self.copies = np.maximum(weight, 1.0) if frequencies else np.ones(len(y))
        self.n_observations = self.copies.sum()
        self.mean_weight = weight.mean() if of_residual and not frequencies else 1.0
        if self.intercept and loss == "poisson" and y.any():  # in the unit of exposure that has one event
            rate = np.average(y, weights=weight)
            self.offset = math.log(rate)
            y = y / rate
            weight = weight * rate
        elif self.intercept and of_residual:
            self.offset = np.average(y, weights=weight) if loss == "squared" else np.median(y)
            y = y - self.offset
        # A tie is a win and a loss, of half weight each.
        is_tie = (y == 0) & (loss == "logistic")
        self.source = np.append(np.arange(len(y)), np.flatnonzero(is_tie))
        if is_tie.any():
            design, self.copies = design[self.source], self.copies[self.source]
            weight = (weight / (1 + is_tie))[self.source]
            y = np.append(y + is_tie, -np.ones(is_tie.sum()))

        self.categories = ids.categories
        self.groups: dict[str, Groups] = {}
        terms = {}
        for name, columns in term_columns.items():
            groups, grouping = ids.groups(columns, self.source)
            if name != SHARED or grouping.count < self.groups[TASK].count:  # else users keep to one attribute
                only_intercept = columns in zip(ids.categories)
                terms[name] = Term(by=grouping, features=[design.shape[1] - 1] if only_intercept else None)
                self.groups[name] = groups
        self.base = Problem(
            design, y, terms, loss=loss, sample_weight=None if (weight == 1).all() else weight
        )
        self.groupings = self.base.design.groupings
        self.absent = {name for above, name in pairwise(BLOCKS) if term_columns[name] == term_columns[above]}
        self.wide = design.shape[1] > _MIXED_FEATURES
        self.blocks = np.repeat(np.arange(len(widths) + self.intercept), widths + [1] * self.intercept)
        self.is_slope = self.blocks < len(widths)
        self.sizes = {name: grouping.sizes for name, grouping in self.groupings.items()}
        # The ridge of a variance of 1. A squared residual is twice a negative log-likelihood.
        self._unit_ridge = self.mean_weight if of_residual else 0.5

        # These units give each column of the frame the same say, and its categories equal raw effects.
        squares = self.base.rows.column_squares(weight / weight.sum())
        raw = np.square(self.scaling.spreads)
        typical = block_sums(self.blocks, raw * squares) / block_sums(self.blocks)
        self.units = np.divide(raw, typical, out=np.ones(len(raw)), where=squares > 0)

    @property
    def loss(self) -> Loss:
        """That of every candidate. Huber's takes its threshold from the mixed model."""
        return self.mixed.loss if isinstance(self.base.loss_function, Huber) else self.base.loss_function

    def with_absent(self, lambdas: Sequence[float]) -> Triple:
        """These penalties, made infinite for the blocks that no model has."""
        return tuple(np.where([name in self.absent for name in BLOCKS], np.inf, lambdas).tolist())

    def mixed_candidate(self, common_ridge: float = 1.0) -> Candidate:
        """The mixed model itself, or with another ridge on θ."""
        attribute, task = (0.0 if name in self.variances else math.inf for name in (ATTRIBUTE, TASK))
        return Candidate("scaled", (0.0, attribute, task), (common_ridge, 1.0, 1.0))

    def is_mixed(self, candidate: Candidate) -> bool:
        """Whether the candidate is the mixed model, on all features."""
        return candidate.model == "scaled" and not self.wide and candidate == self.mixed_candidate()

    def gives_means(self, candidate: Candidate) -> bool:
        """Whether `solve` gives the posterior means of groups' weights, where those are not the modes."""
        if self.loss.of_residual or not self.is_mixed(candidate):
            return False
        return bool(self.mixed.levels) and not self.mixed.rough

    def problem(self, candidate: Candidate, base: Problem | None = None) -> Problem:
        """The candidate's problem with uncorrelated weights, on the rows of `base` if those are a fold."""
        is_fold = base is not None
        base = base or self.base
        by = base.design.groupings
        common, attribute, task = candidate.lambdas
        common_ridge, attribute_ridge, task_ridge = np.multiply(candidate.ridges, self._unit_ridge)
        scaled = candidate.model == "scaled"
        variances = {}
        if scaled or len(by.keys() - {SHARED}) > len(BLOCKS):
            attenuation = self.mixed.attenuation() if is_fold or not self.gives_means(candidate) else 1.0
            variances = {name: each / attenuation for name, each in self.variances.items()}
        # Without a ridge on θ, U stands in for the shared term, and the model keeps three levels.
        if SHARED in variances and not common_ridge and (TASK in variances or not scaled):
            variances[TASK] = variances.get(TASK, 0.0) + variances.pop(SHARED)
        scales = None
        if scaled and TASK in variances:
            scales = np.sqrt(variances[TASK])
            if not task_ridge and self.intercept and len(scales) > 1:
                slopes = math.sqrt(np.mean(variances[TASK] / self.units, where=self.is_slope))
                scales = np.where(self.is_slope, 1.0, scales / slopes)
        common_ridge /= variances.get(COMMON, np.inf)
        attribute_ridge /= variances.get(ATTRIBUTE, np.inf)
        task_ridge *= TASK in variances  # U's variances are in its scales
        if is_fold and self.centred:
            # Free weights double the cost of a small solve, and a fold's fit is not the answer.
            common_ridge += _FOLD_RIDGE * self.mean_weight * ~self.is_slope
        terms = {
            COMMON: Term(L1(common, self.is_slope), by=by[COMMON], ridge=common_ridge),
            ATTRIBUTE: Term(FeatureL2(attribute), by=by[ATTRIBUTE], ridge=attribute_ridge),
            TASK: Term(GroupL2(task), by=by[TASK], ridge=task_ridge, scales=scales),
        }
        for name, variance in variances.items():
            if name not in BLOCKS:
                own = np.flatnonzero(variance)
                terms[name] = Term(by=by[name], features=own, ridge=self._unit_ridge / variance[own])
        return base.with_terms(terms).replace(loss=self.loss)

    def solve(self, candidate: Candidate, tol: float) -> EstimatorSolution:
        """The candidate's certified solution on all rows. The mixed model's starts from its own estimates."""
        problem = self.problem(candidate)
        if not self.is_mixed(candidate):
            return EstimatorSolution(**vars(solve(problem, tol=tol)))
        mixed, gives_means = self.mixed, self.gives_means(candidate)
        terms: Any = {name: term._replace(features=term.columns) for name, term in problem.terms.items()}
        X, loadings = problem.X, {}
        start: Any = problem.zero_point()
        for level in mixed.all_levels:
            name = level.name
            start[name] = level.estimate.weights[:, level.features].T
            if level.correlated is not None:
                factor = np.linalg.cholesky(level.prior / (1.0 if gives_means else mixed.attenuation()))
                loadings[name] = level.embedding.T @ factor
                start[name] = np.linalg.solve(factor, start[name])
                features = X.shape[1] + np.arange(len(factor))
                terms[name] = Term(by=terms[name].by, features=features, ridge=self._unit_ridge)
                X = np.hstack([X, problem.X @ loadings[name]])
        if loadings:
            problem = Problem(X, problem.y, terms, loss=self.loss, sample_weight=problem.sample_weight)
        if gives_means:
            problem = problem.replace(**mixed.tilt())
        solution = solve(problem, tol=tol, start=None if mixed.rough else start)
        return EstimatorSolution(**vars(solution), loadings=loadings)

    def effects(self, solution: EstimatorSolution) -> Effects:
        """The solution's weights on the raw columns."""
        terms, skews = {}, {}
        for name, term in solution.problem.terms.items():
            if not term.removed:
                features = np.flatnonzero(self.variances[name]) if name in solution.loadings else term.columns
                standardised = solution.on_features(name)
                weights, shift = self.scaling.select(features).restore(standardised[features].T)
                weights[:, -1] += shift + self.offset * (name == COMMON)
                terms[name] = Effect(features, weights)
                if self.base.loss == "poisson":
                    typical = self.base.X.mean(axis=0) @ standardised
                    skews[name] = (
                        special.logsumexp(typical, b=1 / len(typical)) - typical.mean() - typical.var() / 2
                    )
        return Effects(self.groups, terms, self.categories, skews)

    @cached_property
    def mixed_features(self) -> Indices:
        """The features of the mixed model: on wide data, those that matter most to a pooled lasso."""
        if not self.wide:
            return np.arange(self.base.n_features)
        weights, correlations, chance = self.pooled_on_all_rows
        rank = (
            np.abs(weights) * self.base.rows.column_norms + 1e-9 * np.abs(correlations[COMMON][:, 0]) / chance
        )
        rank[~self.is_slope] = np.inf
        return np.sort(np.argsort(-rank)[: int(np.clip(self.n_observations // 5, 1, _WIDE_FEATURES))])

    @cached_property
    def mixed(self) -> Any:
        """The mixed model, fitted to a sample of the groups where all would take long."""
        kept = self.mixed_features
        width = len(kept)
        # Where no group has two observations, its effects cannot be told from noise.
        terms = {
            name: term
            for name, term in self.base.terms.items()
            if name == COMMON or (name not in self.absent and term.shape[1] < self.n_observations)
        }
        work: float = sum(
            term.shape[1] * (min(term.shape[0], width) * width**2 + _OVERHEAD) for term in terms.values()
        )
        work += self.base.n_rows * (width if self.base.loss_function.quadratic else width**2 / 2 + _OVERHEAD)
        # Classes and counts lose more by a sample, since their posterior means need all rows.
        limit = _MIXED_WORK * (1 if self.base.loss_function.of_residual else 2)
        rows = sample_rows(
            [term.grouping for term in terms.values()], 1.0 if work < limit else _SAMPLE_WORK / work
        )
        sample = subset(self.base, rows)
        return MIXED_MODELS[sample.loss](
            sample.rows.select(kept).dense(),
            sample.y,
            sample.row_weights / self.mean_weight,
            self.copies[rows],
            {name: (sample.terms[name].by, np.isin(kept, term.columns)) for name, term in terms.items()},
            sample.loss_function,
            self.blocks[kept],
            self.units[kept],
            self.is_slope[kept],
            rough=len(rows) < self.base.n_rows,
        ).without_doubtful_slopes()

    @cached_property
    def variances(self) -> dict[str, Array]:
        """For each term of the mixed model, a variance for every feature: 0 where the term lacks it."""
        kept, found = self.mixed_features, {}
        # On wide data, the slopes' total variance is shared out among their like: the categories of one
        # column, or all numbers.
        kinds = (self.blocks + 1) * (block_sums(self.blocks) > 1)
        is_kept = np.bincount(kept, minlength=len(kinds))
        share = np.maximum(block_sums(kinds, is_kept), 1) / block_sums(kinds)
        for level in self.mixed.all_levels:
            own = level.prior.diagonal()
            is_block = level.name in BLOCKS
            variances = self.units * (np.median(own / self.units[kept]) if is_block else 0.0)
            variances[kept[level.features]] = own
            found[level.name] = np.where(self.is_slope & is_block, share * variances, variances)
        found[COMMON][~self.is_slope] = np.inf
        return found

    @cached_property
    def pooled_on_all_rows(self) -> tuple[Array, Point, Any]:
        """`pooled`, of `base`."""
        return self.pooled(self.base)

    def pooled(self, base: Problem) -> tuple[Array, Point, Any]:
        """A lasso without groups: its weights, each term's correlations with its residual, and a chance one.

        Penalties are measured against this residual. The lasso keeps it from vanishing.
        """
        size = math.sqrt(np.mean(np.square(base.rows.column_norms)) / base.n_rows)
        if isinstance(base.loss_function, Huber):
            base = base.replace(loss="squared" if self.wide else self.mixed.loss)
        centred = base.dual_at(np.zeros(base.n_rows))
        centred -= centred.mean() * self.intercept
        lasso = L1(size * np.linalg.norm(centred) or 1.0, self.is_slope)
        solution = solve(base.with_terms({COMMON: Term(lasso)}), tol=SEARCH_TOL)
        dual = base.dual_at(solution.fitted)
        chance = size * np.linalg.norm(dual) or 1.0
        return solution.coefficients[COMMON][:, 0], base.design.correlations(dual), chance
