"""The variances of a mixed model with nested or crossed groupings, for each kind of target.

They maximise the marginal likelihood, with all weights integrated out as in REML, by MacKay's fixed point:
the estimates should scatter as much as the prior says they would. docs/estimators.md names the sources.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import linalg, optimize, special

from c2s_cvx._support.validation import EPSILON, Array, Indices, Mask
from c2s_cvx.estimators.hierarchical.elimination import Level, NormalModel
from c2s_cvx.estimators.hierarchical.groups import BLOCKS
from c2s_cvx.losses import Huber, Loss, sigmoid

_MAX_ROUNDS = 80  # over the root of the number of features: with many, the likelihood has flat directions
_SETTLED = 0.005  # of the noise, in a round's move of the scores
_ROUGHLY_SETTLED = 0.03  # enough to see which weights differ between groups
_FIRST_VARIANCE = 0.3  # of a level's intercepts, and of its slopes together, relative to the noise
_LOWEST, _HIGHEST = 1e-8, 1e6  # variances relative to the noise; beyond them the systems lose their digits
_FLAT = 1e12  # the variance that stands for no prior on the common intercept
_POOLING = 0.1  # each slope's variance is drawn towards their mean, by one group or this many for each slope
_COMMON_POOLING = 6.0  # a common slope has only itself to learn its variance from
_COMMON_PREFERENCE = 10.0  # its variance is at least this times a grouping's: what all share is common
_UNCORRELATED = 0.25  # correlations are drawn towards 0 with the weight of this many groups
_MOST_CORRELATED = 4  # weights of a group, which have six correlations
_FREEDOM_TO_CORRELATE = 4.0  # with fewer groups' worth of information, a correlation is mostly chance
_LEAST_FREEDOM = 0.01  # per group: an optional slope that uses less is dropped
_UNEVEN = 1.5  # how much uneven leverage must raise the left-out loss to put the slopes in doubt
_CLEAR_GAIN = 3.0  # standard errors that then clear them; left-out losses flatter the variances they share

_HUBER_THRESHOLD = 1.345 / 0.6745  # in median absolute residuals: 95% efficient where the noise is normal

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(16)  # for averages over a standard normal
_NODE_WEIGHTS /= _NODE_WEIGHTS.sum()
_MOMENTUM, _MOST_MOMENTUM = 0.8, 0.15  # of log variances, which for classes would creep for a hundred rounds
_CLASS_VARIANCE = 16.0  # relative to the noise: the likelihood has no maximum if groups separate the classes
_LEAST_VARIANCE = 1e-6  # of log-odds; a smaller one would be lost in the quadrature's rounding
_NARROWEST = 0.1  # of a standard normal's variance: the nodes resolve no less

_LONGEST_STEP = 2.0  # in log-means, beyond which a quadratic model of the loss is no guide


def block_sums(blocks: Indices, values: Any = None) -> Any:
    """For each feature, the sum of the values of its block, or else the block's size."""
    return np.bincount(blocks, values)[blocks]


@dataclass(eq=False)
class MixedModel(NormalModel, ABC):
    """A fitted mixed model. Its subclasses say which normal likelihood stands in for each row's loss.

    Features with the same entry of `blocks` share a variance, in proportion to their `units`. All are slopes
    but any intercept. Terms beyond θ, P and U lose the slopes that the data do not support. Without `slopes`,
    groups differ in their intercepts alone. With `rough`, it stops early: the rows are a sample, whose own
    error is larger.

    Attributes
    ----------
    overdispersion : array
        φ and α, where a count of mean μ has the variance φμ + αμ².
    """

    _slowness = 1.0  # of its convergence, beside that for real targets
    _highest = _HIGHEST  # variance of a group's standardised weight

    loss: Loss
    blocks: Indices
    units: Array
    is_slope: Mask
    rough: bool
    slopes: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.n_observations = self.copies.sum()
        self.overdispersion = np.array([1.0, 0.0])
        self._moments = self.X.T * self.weight @ self.X / self.weight.sum()
        self._start()

        self._noise = self.n_observations / self.precision.sum()  # of one observation, on the scores' scale
        for level in self.all_levels:
            own = level.features
            slopes = self.is_slope[own]
            varying: Any = np.count_nonzero(self._moments[own, own] * slopes) or 1
            share = 1.0 if level is self.root else _FIRST_VARIANCE / np.where(slopes, varying, 1)
            level.lowest, level.highest = self._variance_range(level)
            level.set_prior(np.diag(share * self._noise * self.units[own]))

        # Settle independent weights roughly, correlate those that differ clearly, and settle again.
        self.sweep()
        self._settle(_ROUGHLY_SETTLED)
        for level in self.levels:
            is_number = block_sums(self.blocks)[level.features] == 1
            informed = np.flatnonzero(is_number & (level.freedom > _FREEDOM_TO_CORRELATE))
            if 1 < len(informed) <= _MOST_CORRELATED:
                level.correlated = informed
        self._settle((_ROUGHLY_SETTLED if self.rough else _SETTLED) / self._slowness)
        if sum(self._prune(level) for level in self.levels if level.name not in BLOCKS):
            self.sweep()
        self.levels = [level for level in self.levels if len(level.features)]

    @abstractmethod
    def _start(self) -> None:
        """Set `precision`, `score` and `dispersion` before any weight is known."""

    @abstractmethod
    def _linearise(self) -> None:
        """Set them from the latest posterior."""

    @abstractmethod
    def noise_variance(self) -> float:
        """The variance that an observation adds to its score's, on the scores' scale."""

    def attenuation(self) -> float:
        """What the variances are divided by, for posterior modes to predict as means would."""
        return 1.0

    def without_doubtful_slopes(self) -> Self:
        """This model, or one without slopes for the groups if outliers put them in doubt.

        Where a feature has outliers, the likelihood favours slopes that each fit one of them.
        """
        if not self.levels or self.is_slope.all() or not self.is_slope.any():
            return self
        losses = self.left_out_losses(self.leverages)
        if_even = self.left_out_losses(np.average(self.leverages, weights=self.copies))
        if self.weight @ (losses - _UNEVEN * if_even) <= 0:
            return self
        plain = replace(self, slopes=False)
        gains = self.weight * (plain.left_out_losses(plain.leverages) - losses)
        return self if gains.sum() > _CLEAR_GAIN * np.sqrt(gains @ (gains / self.copies)) else plain

    @property
    def residual_freedom(self) -> float:
        """The degrees of freedom that the fit leaves for estimating the noise."""
        used = sum(np.vdot(level.inverse, level.scatter) for level in self.all_levels)
        return max(self.n_observations - used, 1.0)

    def variances(self) -> Array:
        """For each of `levels`, the variance of a new group's effect on a row, in units of the dispersion."""
        return np.array(
            [np.vdot(level.prior, self._moments[level.features][:, level.features]) for level in self.levels]
        )

    def left_out(self, variances: Array) -> Array:
        """Each observation's prediction had it been left out, when its score would have had this variance."""
        return self.fitted - variances * self.score / self.copies

    def left_out_losses(self, leverages: Array | float) -> Array:
        """Each observation's loss had it been left out of the fit, in which it has this leverage."""
        variances = leverages / (1 - leverages) * self.copies / self.precision
        return self.loss.values(self.y, self.left_out(variances))

    def _settle(self, tolerance: float) -> None:
        """Update the variances and the weights in turn, until both move by less than this share."""
        variances = self.variances()
        for _ in range(round(_MAX_ROUNDS / np.sqrt(len(self.units)))):
            old_scores, old_variances = self.fitted, variances
            self._linearise()
            if not self.loss.quadratic:
                self._grams.clear()
            self._update_prior(self.root)
            for level in self.levels:
                self._update_prior(level)
                own = level.features
                self.root.prior[own, own] = np.maximum(
                    self.root.prior[own, own], _COMMON_PREFERENCE * level.prior.diagonal()
                )
            self.sweep()
            variances = self.variances()
            moved = self.precision @ np.square(self.fitted - old_scores) / self.dispersion
            allowed = tolerance * (2 * old_variances + self._noise / 5)
            if moved < self.n_observations * tolerance**2 and all(abs(variances - old_variances) <= allowed):
                return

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
        pooled = (block_sums(blocks, explained) + pooling * mean) / (block_sums(blocks, freedom) + pooling)
        updated = np.diag(pooled * units + EPSILON * level.lowest)
        if level.correlated is not None:
            # The same ratio for matrices: `ratio` is the square root of prior / scatter.
            part = level.correlated[:, None], level.correlated
            values, vectors = linalg.eigh(level.scatter[part], level.prior[part], check_finite=False)
            ratio = level.prior[part] @ vectors / np.sqrt(np.maximum(values, 0.0) + _UNCORRELATED) @ vectors.T
            updated[part] = ratio @ (found[part] + _UNCORRELATED * updated[part]) @ ratio.T
        level.set_prior(updated)

    def _variance_range(self, level: Level) -> Array:
        """Two rows: the lowest and the highest variance of each of the level's weights."""
        ends = np.outer([_LOWEST, self._highest], self.units[level.features])
        if level is self.root:
            ends[1] = self.units * min(_HIGHEST, _COMMON_PREFERENCE * self._highest)
            ends[:, ~self.is_slope] = _FLAT
        elif not self.slopes:
            ends[1] = np.where(self.is_slope[level.features], *ends)
        return self._noise * ends

    def _prune(self, level: Level) -> bool:
        """Drop the level's idle slopes. Returns whether any went."""
        freedom = block_sums(self.blocks[level.features], level.freedom)
        kept = (freedom >= _LEAST_FREEDOM * level.grouping.count) | ~self.is_slope[level.features]
        level.features = level.features[kept]
        level.prior = level.prior[np.ix_(kept, kept)]
        return not kept.all()


class RealTargets(MixedModel):
    """The squared loss, whose likelihood is normal already, or Huber's by reweighting."""

    def noise_variance(self) -> float:
        return float(self.weight @ np.square(self.y - self.fitted) / self.residual_freedom)

    def _start(self) -> None:
        self._typical = np.median(np.abs(self.y[self.y != 0])) if self.y.any() else 1.0
        self._linearise()

    def _linearise(self) -> None:
        residuals, freedom = self.y - self.fitted, self.residual_freedom
        least_noise = EPSILON * self._typical**2
        curvature: Any = 1.0
        if isinstance(self.loss, Huber):
            sizes = np.abs(residuals)
            threshold = _HUBER_THRESHOLD * np.median(sizes) * np.sqrt(self.n_observations / freedom)
            # Where most rows are fitted exactly, the median says nothing of the others.
            threshold = max(threshold, 0.1 * np.minimum(sizes, self._typical).mean(), np.sqrt(least_noise))
            self.loss = Huber(threshold)
            self.precision = self.weight / np.maximum(sizes / threshold, 1.0)
            curvature = max(np.mean(sizes <= threshold), 0.5)
        self.score = self.precision * residuals
        # The variance of the loss's slope, over its mean curvature.
        self.dispersion = max(self.score @ (self.score / self.weight) / freedom / curvature, least_noise)


class Classes(MixedModel):
    """The logistic loss, by expectation propagation."""

    _slowness = 2.5

    def noise_variance(self) -> float:
        return math.pi**2 / 3  # that of the logistic distribution

    def attenuation(self) -> float:
        """Averaging over a variance v shrinks log-odds by about √(1 + πv / 8)."""
        return np.sqrt(1 + np.pi / 8 * self._mean_variance)

    def tilt(self) -> dict[str, Array]:
        """The offsets under which the loss has the slopes `score`, so that its optimum is the mean."""
        errors = np.clip(self.y * self.score / self.weight, EPSILON, 1 - 1e-9)
        return {"offset": -self.y * special.logit(errors) - self.fitted}

    def left_out(self, variances: Array) -> Array:
        return mean_log_odds(super().left_out(variances), variances)

    def _start(self) -> None:
        self.precision = self.weight / 4
        self.score /= 2
        self._steps: dict[Level, Any] = dict.fromkeys(self.levels, 0.0)
        if self.levels:
            self._highest = _CLASS_VARIANCE

    def _linearise(self) -> None:
        """Match the mean and variance that each observation's score has under its true likelihood."""
        # Without groups, the weights are those of a penalised regression: the posterior mode.
        in_fit, variances = self.score_variances() * bool(self.levels)
        self._mean_variance = self.precision @ in_fit / self.precision.sum()
        variances = np.maximum(variances, _LEAST_VARIANCE)
        centres = super().left_out(variances)
        spreads = np.sqrt(variances)
        likelihood = sigmoid(self.y[:, None] * (centres[:, None] + spreads[:, None] * _NODES))
        partial = self.weight < self.copies
        likelihood[partial] **= (self.weight / self.copies)[partial, None]
        mass, first, second = (_NODE_WEIGHTS * _NODES ** np.arange(3)[:, None]) @ likelihood.T
        mean = first / mass
        precision = self.copies * (1 / np.maximum(second / mass - mean**2, _NARROWEST) - 1) / variances
        self.precision = np.clip(precision, EPSILON * self.weight, self.weight / 4)
        self.score = self.copies * mean / spreads + self.precision * (centres + spreads * mean - self.fitted)

    def _update_prior(self, level: Level) -> None:
        old = level.prior.diagonal()
        super()._update_prior(level)
        if level is not self.root:
            momentum = _MOMENTUM * np.clip(self._steps[level], -_MOST_MOMENTUM, _MOST_MOMENTUM)
            level.set_prior(level.prior, np.exp(momentum))
            self._steps[level] = np.log(level.prior.diagonal() / old)


class Counts(MixedModel):
    """The Poisson loss, by a variational normal posterior, with overdispersion."""

    def noise_variance(self) -> float:
        return math.log1p(self.overdispersion @ [1 / np.mean(self.weight * self.y), 1])

    def tilt(self) -> dict[str, Array]:
        """The row weights and offsets under which the loss's optimum is the posterior mean."""
        return {"sample_weight": self.precision / np.exp(self._centres), "offset": self._shift}

    def _start(self) -> None:
        """As in `glm`, each count's loss is first expanded near the count itself."""
        rates = (self.y + (np.average(self.y, weights=self.weight) or 1.0)) / 2
        self._centres = np.log(rates)
        self.precision = self.weight * rates
        self.score = self.precision * (self._centres + self.y / rates - 1)

    def _linearise(self) -> None:
        """Expand the expected log-likelihood, which is Poisson's at the mean rate, and weight it."""
        variances, left_out = self.score_variances()
        self._shift = self.dispersion * variances / 2 * bool(self.levels)
        self._centres += np.clip(self.fitted + self._shift - self._centres, -_LONGEST_STEP, _LONGEST_STEP)
        means = self.weight * np.exp(self._centres)
        residuals = self.weight * self.y - means

        # A count's variance over its mean, φ + αμ, is the mean of Pearson's squared residual, but for the
        # row's leverage. The regression weights each by one over its standard deviation.
        unexplained = 1 / (1 + left_out * self.precision)
        powers = np.vander(means, 2, increasing=True)
        ratios = powers @ self.overdispersion
        trust = 1 / (ratios * np.sqrt(2 + ratios / means))
        squares = trust * (residuals**2 / means - unexplained)
        excess, _ = optimize.nnls((unexplained * trust)[:, None] * powers, squares)
        self.overdispersion = np.add(excess, [1.0, 0.0])

        ratios = powers @ self.overdispersion
        self.dispersion = means.sum() / (means / ratios).sum()
        self.precision = means * self.dispersion / ratios
        self.score = self.precision * (residuals / means + self._centres - self._shift - self.fitted)


MIXED_MODELS: dict[str, Any] = {
    "squared": RealTargets,
    "huber": RealTargets,
    "logistic": Classes,
    "poisson": Counts,
}


def mean_log_odds(scores: Array, variances: Array) -> Array:
    """The log-odds of the mean probability, where the log-odds are normal with these means and variances."""
    unsure = variances > 0
    # The smaller of the two probabilities keeps its digits.
    nodes = np.sqrt(variances[unsure, None]) * _NODES - np.abs(scores[unsure, None])
    log_odds = scores.copy()
    log_odds[unsure] = np.copysign(special.logit(sigmoid(nodes) @ _NODE_WEIGHTS), scores[unsure])
    return log_odds
