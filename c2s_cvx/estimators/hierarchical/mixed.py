"""The variances of a mixed model with nested or crossed groupings, by empirical Bayes.

Each term's weights are independent and normal, with a variance per feature: `dispersion` times its entry of
`variances`, which makes the term a ridge of 1 / variance. Each round takes a Newton step on the weights, and
rescales every variance by the ratio of what its weights explain to what they would explain by chance. For
nested groupings and the squared loss, that is a fixed point of the restricted likelihood. Crossed groupings
take turns, each ignoring the others' uncertainty.
"""

from functools import cached_property

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array, Indices
from c2s_cvx.convex.objective import products
from c2s_cvx.convex.problem import Problem
from c2s_cvx.estimators.hierarchical.elimination import (
    Level,
    add_grams,
    chains,
    posterior_variances,
    solve_chain,
    total_weights,
)
from c2s_cvx.losses import Huber, SmoothLoss

_MAX_ROUNDS = 30
_SETTLED = 0.005  # the last round moves the fitted values by less than this share of the noise
_FIRST_VARIANCE = 0.3  # of a level's intercepts, and of its slopes together, relative to the noise
_VARIANCE_RANGE = (1e-8, 1e6)  # relative to the noise; beyond it the systems lose their digits
_POOLING = 1.0  # each slope's variance is drawn towards their mean, with the weight of this many groups
_COMMON_POOLING = 6.0  # a common slope has only itself to learn its variance from
_COMMON_PREFERENCE = 10.0  # its variance is at least this times a grouping's: what all groups share is common
_LEAST_FREEDOM = 0.01  # per group: an optional slope that uses less is dropped
_HUBER_THRESHOLD = 1.345 / 0.6745  # in median absolute residuals: 95% efficient where the noise is normal
_MAX_HALVINGS = 30
_MAX_LEVERAGE = 0.99
_UNEVEN = 1.5  # how much uneven leverage must raise the left-out loss to put the slopes in doubt


class MixedModel:
    """A mixed model, fitted to the terms of a dense problem. Their penalties are ignored.

    The first term has one group and all features. If `intercept`, the last feature is constant, and free in
    that term. Features with the same entry of `blocks` share a variance, in proportion to their `units`.
    Terms named in `optional` lose the features that the data do not support. Without `slopes`, groups
    differ in their intercepts alone.
    """

    def __init__(
        self,
        problem: Problem,
        intercept: bool,
        blocks: Indices,
        units: Array,
        optional: list[str],
        copies: Array,
        slopes: bool = True,
    ) -> None:
        assert isinstance(problem.loss_function, SmoothLoss)
        self.problem, self.loss, self.intercept = problem, problem.loss_function, intercept
        self.blocks, self.units, self.slopes = blocks, units, slopes
        self.copies = copies
        self.weight, self.fitted = problem.weighted(np.ones(problem.n_rows)), np.zeros(problem.n_rows)
        self.dispersion, self._systems = 1.0, dict[str, Array]()
        self._typical = float(np.median(np.abs(problem.y[problem.y != 0]))) if problem.y.any() else 1.0
        self._least_noise = EPSILON * self._typical**2
        self.root, *self.levels = (
            Level(name, term.grouping, term.columns.copy(), np.ones(term.shape[0]))
            for name, term in problem.terms.items()
        )
        self._linearise(freedom=0.0)
        # A variance of 1 / precision is that of the noise in one row, on the scale of the fitted values.
        self._precision = float(np.average(self.working_weight / self.weight, weights=self.weight))
        if not (self.loss.of_residual or self.loss.binary):  # counts, which start far from their mean
            self._precision = float(np.average(problem.y, weights=self.weight)) / 2 or 1.0
            self._precision *= float(self.weight.mean())
        for level in (self.root, *self.levels):
            is_slope = self._is_slope(level)
            varying = int(np.count_nonzero(problem.rows.column_norms[level.features[is_slope]]))
            share = np.where(is_slope, _FIRST_VARIANCE / max(varying, 1), _FIRST_VARIANCE)
            self._set_variances(level, (1.0 if level is self.root else share) / self._precision)

        self._sweep()
        for _ in range(_MAX_ROUNDS):
            before = self.fitted.copy()
            for level in (self.root, *self.levels):
                self._update_variances(level)
            for level in self.levels:
                common = self.root.variances[level.features]
                self.root.variances[level.features] = np.maximum(common, _COMMON_PREFERENCE * level.variances)
            self._sweep()
            if (
                self.working_weight @ np.square(self.fitted - before)
                < _SETTLED**2 * self.dispersion * copies.sum()
            ):
                break
        if any([self._prune(level) for level in list(self.levels) if level.name in optional]):  # noqa: C419
            self._sweep()

    @property
    def freedom(self) -> float:
        """The degrees of freedom of the fit."""
        return float(sum(level.feature_freedom.sum() for level in (self.root, *self.levels)))

    @cached_property
    def leverages(self) -> Array:
        """Each row's influence on its own fitted value. In all but the finest groups, rows count as alike."""
        finest, free = [chain[0] for chain in chains(self.root, self.levels)], np.ones(self.problem.n_rows)
        for level in (self.root, *self.levels):
            index, variance = level.grouping.index, np.empty(self.problem.n_rows)
            if level in finest and level is not self.root:
                posterior_variances(
                    self.problem.X, index, level.features, level.variances, level.responses, variance
                )
            else:
                variance = (level.group_freedom / np.bincount(index, self.working_weight))[index]
            free *= np.maximum(1 - variance * self.working_weight / self.copies, 0.0)
        return np.minimum(1 - free, _MAX_LEVERAGE)

    def left_out_loss(self, leverages: Array | float | None = None) -> float:
        """The mean loss of a row had it been left out of the fit, by one Newton step."""
        leverages = self.leverages if leverages is None else leverages
        shift = leverages / (1 - leverages) * self.score / self.working_weight
        with np.errstate(over="ignore"):
            return float(
                np.average(self.loss.values(self.problem.y, self.fitted - shift), weights=self.weight)
            )

    def _is_slope(self, level: Level) -> np.ndarray:
        return level.features < self.problem.n_features - self.intercept

    def _linearise(self, freedom: float) -> None:
        """The weighted least squares that stands in for the loss at `fitted`, and the dispersion."""
        y, rows = self.problem.y, float(self.copies.sum())
        inflation = rows / max(rows - freedom, 1.0)
        if isinstance(self.loss, Huber):
            sizes = np.abs(y - self.fitted)
            threshold = _HUBER_THRESHOLD * np.median(sizes) * np.sqrt(inflation)
            # Where most rows are fitted exactly, the median says nothing of the others.
            least = 0.1 * np.minimum(sizes, self._typical).mean()
            self.loss = Huber(max(threshold, least, np.sqrt(self._least_noise)))
            curvature = self.loss.threshold / np.maximum(sizes, self.loss.threshold)
        else:
            curvature = np.maximum(self.loss.curvature(y, self.fitted) / 2, EPSILON)
        slope = self.loss.dual(y, self.fitted) / 2
        self.working_weight, self.score = self.weight * curvature, self.weight * slope
        # The objective is 2·dispersion times a negative log-likelihood.
        if self.loss.of_residual:
            noise = float(self.score @ slope) / rows * self.weight.sum() / self.working_weight.sum()
            self.dispersion = max(inflation * noise, self._least_noise)
        elif self.loss.binary:
            self.dispersion = 0.5
        else:  # counts may vary more than Poisson's, and are then worth less
            self.dispersion = max(inflation * float(self.score @ (slope / curvature)) / rows, 0.5)

    def _sweep(self) -> None:
        for chain in chains(self.root, self.levels):
            self._step(chain)
            self._linearise(self.freedom)

    def _step(self, chain: list[Level]) -> None:
        """A Newton step on the chain's weights, halved until it lowers the objective."""
        finest, width, layout = chain[0], self.problem.n_features, self.problem.rows.layout
        if not self.loss.quadratic or finest.name not in self._systems:
            self._systems[finest.name] = np.zeros((finest.grouping.count, width, width + 1))
            add_grams(self.problem.X, self.working_weight, finest.grouping.index, self._systems[finest.name])
        systems, old, old_total = (
            self._systems[finest.name],
            [level.weights for level in chain],
            total_weights(chain),
        )
        correlations = np.einsum("gjk,gk->gj", systems[..., :width], old_total, order="C")
        products.add_correlations(*layout, finest.grouping.index, self.score, correlations, None)
        systems[..., width] = correlations
        before = np.inf if self.loss.of_residual else self._objective(chain, self.fitted)
        solve_chain(chain, systems)
        change = np.zeros(self.problem.n_rows)
        products.add_fitted(
            *layout, finest.grouping.index, total_weights(chain) - old_total, None, change, None
        )
        for _ in range(_MAX_HALVINGS):  # for a loss of the residual, the least squares lie above it
            if self.loss.of_residual or self._objective(chain, self.fitted + change) <= before * (1 + 1e-9):
                break
            change /= 2
            for level, weights in zip(chain, old, strict=True):
                level.weights = (level.weights + weights) / 2
        self.fitted += change

    def _objective(self, chain: list[Level], fitted: Array) -> float:
        with np.errstate(over="ignore"):
            loss = float(self.weight @ self.loss.values(self.problem.y, fitted))
        return loss + sum(float((np.square(level.weights) / level.variances).sum()) for level in chain)

    def _update_variances(self, level: Level) -> None:
        slopes, blocks = self._is_slope(level), self.blocks[level.features]
        explained = np.einsum("gj,gj->j", level.weights, level.weights) / self.units[level.features]
        explained, chance = explained / self.dispersion, np.maximum(level.feature_freedom, EPSILON)
        pooling = (_COMMON_POOLING if level is self.root else _POOLING) * slopes
        mean = explained[slopes].sum() / max(chance[slopes].sum(), EPSILON)
        explained, chance = (np.bincount(blocks, part)[blocks] for part in (explained, chance))
        self._set_variances(level, (explained + pooling * mean) / (chance + pooling))

    def _set_variances(self, level: Level, variances: Array | float) -> None:
        lowest, highest = (bound / self._precision for bound in _VARIANCE_RANGE)
        if not self.slopes and level is not self.root:
            variances = np.where(self._is_slope(level), 0.0, variances)
        level.variances = np.minimum(np.maximum(variances, lowest), highest) * self.units[level.features]
        if level is self.root and self.intercept:
            level.variances[-1] = np.inf

    def _prune(self, level: Level) -> bool:
        """Drop the level's idle features, or all of it. Returns whether anything went."""
        blocks = self.blocks[level.features]
        kept = np.bincount(blocks, level.feature_freedom)[blocks] >= _LEAST_FREEDOM * level.grouping.count
        kept |= ~self._is_slope(level)
        if kept.all():
            return False
        dropped = np.zeros((level.grouping.count, self.problem.n_features))
        dropped[:, level.features[~kept]] = -level.weights[:, ~kept]
        products.add_fitted(*self.problem.rows.layout, level.grouping.index, dropped, None, self.fitted, None)
        level.features, level.variances, level.weights = (
            level.features[kept],
            level.variances[kept],
            level.weights[:, kept],
        )
        if not kept.any():
            self.levels.remove(level)
        self._linearise(self.freedom)
        return True


def fit_mixed_model(
    problem: Problem, intercept: bool, blocks: Indices, units: Array, optional: list[str], copies: Array
) -> MixedModel:
    """The mixed model, with slopes for the groups unless they predict worse than none.

    Where a feature has outliers, the likelihood favours slopes that each fit one of them.
    """
    model = MixedModel(problem, intercept, blocks, units, optional, copies)
    has_both = intercept and model.levels and problem.n_features > 1
    if has_both and model.left_out_loss() > _UNEVEN * model.left_out_loss(
        float(np.average(model.leverages, weights=copies))
    ):
        plain = MixedModel(problem, intercept, blocks, units, optional, copies, slopes=False)
        return min(model, plain, key=MixedModel.left_out_loss)
    return model


def evidence_of_few_deviating(model: MixedModel, level: Level) -> float:
    """The log-likelihood gained if only a share of the level's groups deviate, each by that much more.

    Each group's weights are treated as `rank` directions that the data determine equally well.
    """
    freedom = np.maximum(np.einsum("gjj->g", level.responses), EPSILON)
    squares = np.maximum(np.einsum("gjk,gkj->g", level.responses, level.responses), EPSILON**2)
    reliability, rank = np.minimum(squares / freedom, 1 - 1e-9), freedom**2 / squares
    statistic = np.square(level.weights) @ (1 / level.variances) / model.dispersion / reliability

    def log_likelihood(multiple: float) -> Array:
        variance = 1 - reliability + reliability * multiple
        return -0.5 * (rank * np.log(variance) + statistic / variance)

    mixtures = (
        np.logaddexp(np.log(share) + log_likelihood(1 / share), np.log1p(-share) + log_likelihood(0.0))
        for share in (0.5, 0.2, 0.05)
    )
    return max(float(mixture.sum()) for mixture in mixtures) - float(log_likelihood(1.0).sum())
