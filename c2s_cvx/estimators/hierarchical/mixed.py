"""A mixed model with nested or crossed groupings: its variances, and the posterior of its weights.

A normal likelihood stands in for each row's loss. It is exact for the squared loss, and otherwise comes from
reweighting (Huber), expectation propagation (classes) or a variational normal posterior (counts). The
variances then maximise the marginal likelihood, with all weights integrated out as in REML, by MacKay's fixed
point: the estimates should scatter as much as the prior says they would. Crossed groupings take turns, each
given the others' estimates. docs/estimators.md names the sources.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, optimize, sparse, special

from c2s_cvx._support.validation import EPSILON, Array, Indices, Mask
from c2s_cvx.convex.problem import Problem
from c2s_cvx.estimators.hierarchical.elimination import Estimate, Level, NestedLevels, by_group, chains
from c2s_cvx.losses import Huber, Loss, sigmoid

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(16)  # for averages over a standard normal
_NODE_WEIGHTS /= _NODE_WEIGHTS.sum()

_MAX_ROUNDS = 80  # over the root of the number of features: with many, the likelihood has flat directions
_SETTLED = 0.005  # of the noise, in a round's move of the scores; classes converge five times more slowly
_ROUGHLY_SETTLED = 0.03  # enough to see which weights differ between groups
_MOMENTUM, _MOST_MOMENTUM = 0.7, 0.15  # of log variances, which for classes would creep for a hundred rounds
_JOINT_WORK = 1e7  # multiplications, up to which crossed groups' covariances come from one dense inverse
_FIRST_VARIANCE = 0.3  # of a level's intercepts, and of its slopes together, relative to the noise
_VARIANCE_RANGE = (1e-8, 1e6)  # relative to the noise; beyond it the systems lose their digits
_CLASS_VARIANCE = 16.0  # the top of that range for classes, whose likelihood has none if groups separate them
_FLAT = 1e12  # the variance that stands for no prior on the common intercept
_POOLING = 0.1  # each slope's variance is drawn towards their mean, by one group or this many for each slope
_COMMON_POOLING = 6.0  # a common slope has only itself to learn its variance from
_COMMON_PREFERENCE = 10.0  # its variance is at least this times a grouping's: what all groups share is common
_UNCORRELATED = 0.25  # correlations are drawn towards 0 with the weight of this many groups
_MOST_CORRELATED = 4  # weights of a group, which have six correlations
_FREEDOM_TO_CORRELATE = 4.0  # with fewer groups' worth of information, a correlation is mostly chance
_LEAST_FREEDOM = 0.01  # per group: an optional slope that uses less is dropped
_HUBER_THRESHOLD = 1.345 / 0.6745  # in median absolute residuals: 95% efficient where the noise is normal
_LONGEST_STEP = 2.0  # in log-means, beyond which a quadratic model of the loss is no guide
_LEAST_VARIANCE = 1e-6  # of log-odds; a smaller one would be lost in the quadrature's rounding
_NARROWEST = 0.1  # of a standard normal's variance: the nodes resolve no less
_CHANCE_CHI_SQUARED = 4.0  # α is taken as 0 unless it explains more than this
_POISSON = np.array([1.0, 0.0])  # φ and α, without overdispersion
_MAX_LEVERAGE = 0.99
_UNEVEN = 1.5  # how much uneven leverage must raise the left-out loss to put the slopes in doubt
_CLEAR_GAIN = 3.0  # standard errors that then clear them; left-out losses flatter the variances they share


def block_sums(blocks: Indices, values: Any = None) -> Any:
    """For each feature, the sum of the values of its block, or else the block's size."""
    return np.bincount(blocks, values)[blocks]


@dataclass(eq=False)
class MixedModel:
    """A mixed model, fitted to the terms of a dense problem. Their penalties are ignored.

    The first term has one group and all features. Row i stands for `copies[i]` observations. Features with
    the same entry of `blocks` share a variance, in proportion to their `units`. All are slopes but any
    intercept. Terms not named in `required` lose the slopes that the data do not support. Without `slopes`,
    groups differ in their intercepts alone. With `rough`, it stops early: the rows are a sample, whose own
    error is larger.

    Attributes
    ----------
    precision, score : array
        The curvature and the slope at `fitted` of each row's normal log-likelihood, times `dispersion`.
    overdispersion : array
        φ and α, where a count of mean μ has the variance φμ + αμ².
    """

    problem: Problem
    copies: Array
    blocks: Indices
    units: Array
    is_slope: Mask
    required: tuple[str, ...]
    rough: bool
    slopes: bool = True

    def __post_init__(self) -> None:
        problem = self.problem
        self.loss: Loss = problem.loss_function
        self.y = y = problem.y
        self.weight = weight = problem.row_weights
        self.n_observations = self.copies.sum()
        self.root, *self.levels = levels = [
            Level(
                name,
                term.grouping,
                problem.X,
                term.columns,
                Estimate._make(np.zeros((4, term.shape[1], problem.n_features))),
            )
            for name, term in problem.terms.items()
        ]
        self.chains = chains(levels)
        self.fitted = np.zeros(len(y))
        self.dispersion = 1.0
        self.overdispersion = _POISSON
        self._grams: dict[Level, Array] = {}
        self._totals: dict[NestedLevels, Array] = {}
        self._moments = problem.X.T @ (problem.X * weight[:, None]) / weight.sum()
        self._typical = np.median(np.abs(y[y != 0])) if y.any() else 1.0
        if self.loss.of_residual:
            self._linearise_residuals(self.n_observations)
        elif self.loss.binary:
            self.precision = weight / 4
            self.score = weight * y / 2
        else:  # as in `glm`, each count's loss is first expanded near the count itself
            rates = (y + (np.average(y, weights=weight) or 1.0)) / 2
            self._centres = np.log(rates)
            self.precision = weight * rates
            self.score = self.precision * (self._centres + y / rates - 1)

        self._noise = self.n_observations / self.precision.sum()  # of one observation, on the scores' scale
        for level in levels:
            own = level.features
            slopes = self.is_slope[own]
            varying: Any = np.count_nonzero(problem.rows.column_norms[own] * slopes) or 1
            share = 1.0 if level is self.root else _FIRST_VARIANCE / np.where(slopes, varying, 1)
            self._set_prior(level, np.diag(share * self._noise * self.units[own]))

        # Settle independent weights roughly, correlate those that differ clearly, and settle again.
        self._sweep()
        self._settle(_ROUGHLY_SETTLED)
        for level in self.levels:
            is_number = block_sums(self.blocks)[level.features] == 1
            informed = np.flatnonzero(is_number & (level.freedom > _FREEDOM_TO_CORRELATE))
            if 1 < len(informed) <= _MOST_CORRELATED:
                level.correlated = informed
        self._settle((_ROUGHLY_SETTLED if self.rough else _SETTLED) / (5 if self.loss.binary else 1))
        if sum(self._prune(level) for level in self.levels if level.name not in self.required):
            self._sweep()
        self.levels = [level for level in self.levels if len(level.features)]

    def without_doubtful_slopes(self) -> "MixedModel":
        """This model, or one without slopes for the groups if outliers put them in doubt.

        Where a feature has outliers, the likelihood favours slopes that each fit one of them.
        """
        if not self.levels or self.is_slope.all() or not self.is_slope.any():
            return self
        leverages = self.left_out()[1]
        losses = self.left_out_losses(leverages)
        if_even = self.left_out_losses(np.average(leverages, weights=self.copies))
        if self.weight @ (losses - _UNEVEN * if_even) <= 0:
            return self
        plain = replace(self, slopes=False)
        gains = self.weight * (plain.left_out_losses() - losses)
        return self if gains.sum() > _CLEAR_GAIN * np.sqrt(gains @ (gains / self.copies)) else plain

    @property
    def all_levels(self) -> list[Level]:
        """The common weights' level, and the groups'."""
        return [self.root, *self.levels]

    @property
    def residual_freedom(self) -> float:
        """The degrees of freedom that the fit leaves for estimating the noise."""
        used = sum(np.linalg.solve(level.prior, level.scatter).trace() for level in self.all_levels)
        return max(self.n_observations - used, 1.0)

    def variances(self) -> list[float]:
        """For each of `levels`, the variance of a new group's effect on a row, in units of the dispersion."""
        return [
            np.vdot(level.prior, self._moments[level.features][:, level.features]) for level in self.levels
        ]

    @cached_property
    def attenuation(self) -> float:
        """What the variances of classes are divided by, for modes to predict as posterior means would.

        Averaging over a variance v shrinks log-odds by about √(1 + πv / 8).
        """
        if not (self.loss.binary and self.levels):
            return 1.0
        return np.sqrt(1 + np.pi / 8 * np.average(self.score_variances()[0], weights=self.precision))

    def score_variances(self) -> Array:
        """Two rows: the variance of each observation's score, and that given only the other observations."""
        found = np.zeros((2, len(self.fitted)))
        for chain, sign in self.chains:
            finest = chain.finest
            if sign < 0:
                self._totals[chain] = chain.solve(self._gram(finest))[finest].total
            variances = np.vecdot(
                finest.design @ self._totals[chain].reshape(-1, finest.X.shape[1]), finest.X
            )
            unexplained = np.maximum(1 - variances * self.precision / self.copies, 1 - _MAX_LEVERAGE)
            found += sign * np.stack([variances, variances / unexplained])
        return np.maximum(found, 0.0)

    def left_out(self) -> tuple[Array, Array]:
        """Each observation's score had it been left out of the fit, and its leverage."""
        variances = self.score_variances()[1] / self.copies
        return self.fitted - variances * self.score, 1 - 1 / (1 + variances * self.precision)

    def left_out_losses(self, leverages: Array | float | None = None) -> Array:
        """Each observation's loss had it been left out of the fit, or if it had had this leverage."""
        leverages = self.left_out()[1] if leverages is None else leverages
        variances = leverages / (1 - leverages) / self.precision
        scores = self.fitted - variances * self.score
        if self.loss.binary:
            scores = mean_log_odds(scores, variances * self.copies)
        return self.loss.values(self.y, scores)

    def on_all_rows(self, sizes: Mapping[str, Any]) -> dict[Level, tuple[Array, Array, Indices]]:
        """Each level's `covariance` and `increment` times the dispersion, in data whose groups have `sizes`.

        These rows are a sample of that data. Third comes the sampled group that stands for each group: the
        one of the same rank in size.
        """
        found = {}
        increments: dict[Level, Any] = defaultdict(float)
        rows = sizes[self.root.name][0] / len(self.fitted)
        for chain, sign in self.chains[::-1]:
            groups = np.array([len(sizes[level.name]) / level.grouping.count for level in chain.levels])
            grams = self._gram(chain.finest) * rows / groups[0]
            estimates = chain.solve(grams, growth=groups / np.append(groups[1:], 1.0))
            for level, (_, covariance, total, increment) in estimates.items():
                if rows > 1:
                    # A group and its parent borrow from unrelated groups, whose increments would not cancel.
                    # So only the finest level keeps its differences, which are those of the totals.
                    twice = 2 - np.isin(np.arange(total.shape[2]), level.features)
                    differences = (total - total.mean(axis=0))[:, level.features] * twice
                    increment = increment.mean(axis=0) + differences * (level is chain.finest)
                increments[level] += sign * increment
                ranks = sizes[level.name].argsort(kind="stable").argsort()
                alike = level.grouping.sizes.argsort(kind="stable")[ranks * len(total) // len(ranks)]
                found[level] = self.dispersion * covariance, self.dispersion * increments[level], alike
        return found

    def tilt(self) -> dict[str, Array]:
        """The row weights and offsets under which the loss has the slopes `score` at `fitted`.

        With them, the penalised optimum is the posterior mean.
        """
        if self.loss.binary:
            errors = np.clip(self.y * self.score / self.weight, EPSILON, 1 - 1e-9)
            return {"offset": -self.y * special.logit(errors) - self.fitted}
        return {"sample_weight": self.precision / np.exp(self._centres), "offset": self._shift}

    def _settle(self, tolerance: float) -> None:
        """Update the variances and the weights in turn, until both move by less than this share."""
        steps: dict[Level, Any] = defaultdict(float)
        for _ in range(round(_MAX_ROUNDS / np.sqrt(self.problem.n_features))):
            scores = self.fitted.copy()
            variances = self.variances()
            self._linearise()
            self._update_prior(self.root)
            for level in self.levels:
                old = level.prior.diagonal()
                self._update_prior(level)
                if self.loss.binary:
                    stretch = np.exp(_MOMENTUM * np.clip(steps[level], -_MOST_MOMENTUM, _MOST_MOMENTUM) / 2)
                    level.prior *= np.outer(stretch, stretch)
                    steps[level] = np.log(level.prior.diagonal() / old)
                own = level.features
                self.root.prior[own, own] = np.maximum(
                    self.root.prior[own, own], _COMMON_PREFERENCE * level.prior.diagonal()
                )
            self._sweep()
            moved = self.precision @ np.square(self.fitted - scores) / self.dispersion / self.n_observations
            if moved < tolerance**2 and np.allclose(
                self.variances(), variances, 2 * tolerance, tolerance * self._noise / 5
            ):
                return

    def _gram(self, level: Level) -> Array:
        if level not in self._grams:
            self._grams[level] = level.grams(self.precision)
        return self._grams[level]

    def _sweep(self) -> None:
        """Solve for each chain in turn. The one with the finest groups has the last word."""
        for chain, sign in self.chains[::-1]:
            if sign > 0:
                finest = chain.finest
                grams = self._gram(finest)
                old = chain.weights()
                targets = np.vecdot(grams, old[:, None]) + (finest.adjoint @ self.score).reshape(old.shape)
                for level, estimate in chain.solve(grams, targets).items():
                    level.estimate = estimate
                self._totals[chain] = finest.estimate.total
                change = finest.design @ (chain.weights() - old).ravel()
                self.fitted += change
                self.score -= self.precision * change
        if len(self.chains) > 1:
            self._invert_jointly()

    def _invert_jointly(self) -> None:
        """Where crossed groups are few, give them their exact covariances."""
        levels = self.all_levels
        shapes = np.array([(level.grouping.count, len(level.features)) for level in levels])
        ends = shapes.prod(axis=1).cumsum()
        if float(ends[-1]) ** 3 + len(self.fitted) * shapes[:, 1].sum() ** 2 > _JOINT_WORK:
            return
        rows = self.problem.X * np.sqrt(self.precision)[:, None]
        design = sparse.hstack(
            [by_group(rows[:, each.features], each.grouping.index, each.grouping.count) for each in levels]
        )
        priors = [np.kron(np.eye(level.grouping.count), np.linalg.inv(level.prior)) for level in levels]
        joint = np.linalg.inv((design.T @ design).toarray() + linalg.block_diag(*priors))
        for level, shape, end in zip(levels, shapes, ends, strict=True):
            own = np.arange(end - shape.prod(), end).reshape(shape)
            level.estimate.covariance[:] = joint[own[:, :, None], own[:, None]]

    def _linearise(self) -> None:
        """Set `precision`, `score` and `dispersion`."""
        if self.loss.of_residual:
            self._linearise_residuals(self.residual_freedom)
        elif self.loss.binary:
            # Without groups, the weights are those of a penalised regression: the posterior mode.
            self._linearise_classes(
                np.maximum(self.score_variances()[1] * bool(self.levels), _LEAST_VARIANCE)
            )
        else:
            self._linearise_counts(*self.score_variances())
        if not self.loss.quadratic:
            self._grams.clear()

    def _linearise_residuals(self, freedom: float) -> None:
        residuals = self.y - self.fitted
        inflation = self.n_observations / freedom
        least_noise = EPSILON * self._typical**2
        self.precision = self.weight
        if isinstance(self.loss, Huber):
            sizes = np.abs(residuals)
            threshold = _HUBER_THRESHOLD * np.median(sizes) * np.sqrt(inflation)
            # Where most rows are fitted exactly, the median says nothing of the others.
            self.loss = Huber(
                max(threshold, 0.1 * np.minimum(sizes, self._typical).mean(), np.sqrt(least_noise))
            )
            self.precision = self.weight / np.maximum(sizes / self.loss.threshold, 1.0)
        self.score = self.precision * residuals
        # For Huber's loss, this is the variance of its slope over its mean curvature.
        curvature = np.maximum(np.mean(self.precision >= self.weight), 0.5)
        self.dispersion = max(self.score @ (self.score / self.weight) / freedom / curvature, least_noise)

    def _linearise_classes(self, variances: Array) -> None:
        """Match the mean and variance that each observation's score has under its true likelihood."""
        centres = self.fitted - variances * self.score / self.copies
        spreads = np.sqrt(variances)
        likelihood = sigmoid(self.y[:, None] * (centres[:, None] + spreads[:, None] * _NODES))
        partial = self.weight < self.copies
        likelihood[partial] **= (self.weight / self.copies)[partial, None]
        mass, first, second = (_NODE_WEIGHTS * _NODES ** np.arange(3)[:, None]) @ likelihood.T
        mean = first / mass
        precision = self.copies * (1 / np.maximum(second / mass - mean**2, _NARROWEST) - 1) / variances
        self.precision = np.clip(precision, EPSILON * self.weight, self.weight / 4)
        self.score = self.copies * mean / spreads + self.precision * (centres + spreads * mean - self.fitted)

    def _linearise_counts(self, variances: Array, left_out: Array) -> None:
        """Expand the expected log-likelihood, which is Poisson's at the mean rate, and weight it."""
        free = 1 / (1 + left_out * self.precision)
        self._shift = self.dispersion * variances / 2 * bool(self.levels)
        self._centres = np.clip(
            self.fitted + self._shift, self._centres - _LONGEST_STEP, self._centres + _LONGEST_STEP
        )
        means = self.weight * np.exp(self._centres)
        residuals = self.weight * self.y - means
        # Pearson's squared residuals have the mean φ + αμ, less their leverage. They are weighted
        # by one over their standard deviation.
        powers = np.vander(means, 2, increasing=True)
        ratios = powers @ self.overdispersion
        trust = 1 / (ratios * np.sqrt(2 + ratios / means))
        columns = (free * trust)[:, None] * powers
        squares = trust * (residuals**2 / means - free)
        excess, misfit = optimize.nnls(columns, squares)
        linear, linear_misfit = optimize.nnls(columns * [1, 0], squares)
        if linear_misfit**2 - misfit**2 < _CHANCE_CHI_SQUARED:
            excess = linear
        self.overdispersion = excess + _POISSON
        ratios = powers @ self.overdispersion
        self.dispersion = means.sum() / (means / ratios).sum()
        self.precision = means * self.dispersion / ratios
        self.score = self.precision * (residuals / means + self._centres - self._shift - self.fitted)

    def _update_prior(self, level: Level) -> None:
        weights = level.estimate.weights.take(level.features, axis=1)
        found = weights.T @ weights / self.dispersion
        slopes = self.is_slope[level.features]
        blocks = self.blocks[level.features]
        units = self.units[level.features]
        explained = found.diagonal() / units
        freedom = level.freedom
        pooling = slopes * max(_COMMON_POOLING if level is self.root else 1.0, _POOLING * slopes.sum())
        mean = explained @ slopes / np.maximum(freedom @ slopes, EPSILON)
        updated = np.diag(
            (block_sums(blocks, explained) + pooling * mean) / (block_sums(blocks, freedom) + pooling) * units
        )
        if level.correlated is not None:
            # The same ratio for matrices: `ratio` is the square root of prior / scatter.
            part = np.ix_(level.correlated, level.correlated)
            values, vectors = linalg.eigh(level.scatter[part], level.prior[part])
            ratio = level.prior[part] @ vectors / np.sqrt(np.maximum(values, 0.0) + _UNCORRELATED) @ vectors.T
            updated[part] = ratio @ (found[part] + _UNCORRELATED * updated[part]) @ ratio.T
        self._set_prior(level, updated)

    def _set_prior(self, level: Level, prior: Array) -> None:
        """Set it, with its variances moved into their range."""
        lowest, highest = np.outer(_VARIANCE_RANGE, self._noise * self.units[level.features])
        if self.loss.binary and self.levels:
            highest *= (
                _CLASS_VARIANCE / _VARIANCE_RANGE[1] * (_COMMON_PREFERENCE if level is self.root else 1.0)
            )
        if level is self.root:
            lowest[~self.is_slope] = highest[~self.is_slope] = _FLAT * self._noise
        elif not self.slopes:
            highest = np.where(self.is_slope[level.features], lowest, highest)
        prior = prior + np.diag(EPSILON * lowest)
        stretch = np.sqrt(np.clip(prior.diagonal(), lowest, highest) / prior.diagonal())
        level.prior = prior * np.outer(stretch, stretch)

    def _prune(self, level: Level) -> bool:
        """Drop the level's idle slopes. Returns whether any went."""
        freedom = block_sums(self.blocks[level.features], level.freedom)
        kept = (freedom >= _LEAST_FREEDOM * level.grouping.count) | ~self.is_slope[level.features]
        level.features = level.features[kept]
        level.prior = level.prior[np.ix_(kept, kept)]
        return not kept.all()


def mean_log_odds(scores: Array, variances: Array) -> Array:
    """The log-odds of the mean probability, where the log-odds are normal with these means and variances."""
    unsure = variances > 0
    # The smaller of the two probabilities keeps its digits.
    nodes = np.sqrt(variances[unsure, None]) * _NODES - np.abs(scores[unsure, None])
    log_odds = scores.copy()
    log_odds[unsure] = np.copysign(special.logit(sigmoid(nodes) @ _NODE_WEIGHTS), scores[unsure])
    return log_odds


def evidence_of_few_deviating(model: MixedModel, level: Level) -> float:
    """The log-likelihood gained if only a share of the level's groups deviate, each by that much more.

    Each group's weights are treated as `rank` directions that the data determine equally well.
    """
    estimate = level.estimate
    precision = np.linalg.inv(level.prior)
    responses = np.eye(len(precision)) - estimate.covariance @ precision
    freedom = np.maximum(np.einsum("gjj->g", responses), EPSILON)
    squares = np.maximum(np.einsum("gjk,gkj->g", responses, responses), EPSILON**2)
    reliability = np.minimum(squares / freedom, 1 - 1e-9)
    rank = freedom**2 / squares
    statistic = np.vecdot(estimate.weights @ precision, estimate.weights) / model.dispersion / reliability

    def log_likelihood(multiple: float) -> Array:
        variance = 1 - reliability + reliability * multiple
        return -0.5 * (rank * np.log(variance) + statistic / variance)

    mixtures = (
        np.logaddexp(np.log(share) + log_likelihood(1 / share), np.log1p(-share) + log_likelihood(0.0))
        for share in (0.5, 0.2, 0.05)
    )
    return max(map(np.sum, mixtures)) - log_likelihood(1.0).sum()
