"""The mixed model for each kind of target: the normal likelihood that stands in for a row's loss."""

import math
from typing import Any

import numpy as np
from scipy import optimize, special

from c2s_cvx._support.validation import EPSILON, Array
from c2s_cvx.estimators.hierarchical.elimination import Level
from c2s_cvx.estimators.hierarchical.mixed import COMMON_PREFERENCE, MixedModel
from c2s_cvx.losses import Huber, sigmoid

_HUBER_THRESHOLD = 1.345 / 0.6745  # in median absolute residuals: 95% efficient where the noise is normal

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(16)  # for averages over a standard normal
_NODE_WEIGHTS /= _NODE_WEIGHTS.sum()
_MOMENTUM, _MOST_MOMENTUM = 0.8, 0.15  # of log variances, which for classes would creep for a hundred rounds
_CLASS_VARIANCE = 16.0  # relative to the noise: the likelihood has no maximum if groups separate the classes
_LEAST_VARIANCE = 1e-6  # of log-odds; a smaller one would be lost in the quadrature's rounding
_NARROWEST = 0.1  # of a standard normal's variance: the nodes resolve no less

_LONGEST_STEP = 2.0  # in log-means, beyond which a quadratic model of the loss is no guide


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

    def _highest_variance(self, level: Level) -> float:
        if not self.levels:
            return super()._highest_variance(level)
        return _CLASS_VARIANCE * (COMMON_PREFERENCE if level is self.root else 1.0)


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
