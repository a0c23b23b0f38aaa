"""The variances of a mixed model with nested or crossed groupings.

They maximise the marginal likelihood, with all weights integrated out as in REML, by MacKay's fixed point:
the estimates should scatter as much as the prior says they would. docs/estimators.md names the sources.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import linalg

from c2s_cvx._support.validation import EPSILON, Array, Indices, Mask
from c2s_cvx.estimators.hierarchical.elimination import Level, NormalModel
from c2s_cvx.estimators.hierarchical.groups import BLOCKS
from c2s_cvx.losses import Loss

_MAX_ROUNDS = 80  # over the root of the number of features: with many, the likelihood has flat directions
_SETTLED = 0.005  # of the noise, in a round's move of the scores
_ROUGHLY_SETTLED = 0.03  # enough to see which weights differ between groups
_FIRST_VARIANCE = 0.3  # of a level's intercepts, and of its slopes together, relative to the noise
_LOWEST, _HIGHEST = 1e-8, 1e6  # variances relative to the noise; beyond them the systems lose their digits
_FLAT = 1e12  # the variance that stands for no prior on the common intercept
_POOLING = 0.1  # each slope's variance is drawn towards their mean, by one group or this many for each slope
_COMMON_POOLING = 6.0  # a common slope has only itself to learn its variance from
COMMON_PREFERENCE = 10.0  # its variance is at least this times a grouping's: what all groups share is common
_UNCORRELATED = 0.25  # correlations are drawn towards 0 with the weight of this many groups
_MOST_CORRELATED = 4  # weights of a group, which have six correlations
_FREEDOM_TO_CORRELATE = 4.0  # with fewer groups' worth of information, a correlation is mostly chance
_LEAST_FREEDOM = 0.01  # per group: an optional slope that uses less is dropped
_UNEVEN = 1.5  # how much uneven leverage must raise the left-out loss to put the slopes in doubt
_CLEAR_GAIN = 3.0  # standard errors that then clear them; left-out losses flatter the variances they share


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
    root, levels : Level, list of Level
        The common weights, and those of the groupings.
    overdispersion : array
        φ and α, where a count of mean μ has the variance φμ + αμ².
    """

    _slowness: ClassVar[float] = 1.0  # of its convergence, beside that for real targets

    loss: Loss
    blocks: Indices
    units: Array
    is_slope: Mask
    rough: bool
    slopes: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.root, *self.levels = self.all_levels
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
        self.all_levels = [self.root, *self.levels]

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
                    self.root.prior[own, own], COMMON_PREFERENCE * level.prior.diagonal()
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

    def _highest_variance(self, level: Level) -> float:
        """Of a standardised weight, relative to the noise."""
        return _HIGHEST

    def _variance_range(self, level: Level) -> Array:
        """Two rows: the lowest and the highest variance of each of the level's weights."""
        ends = np.outer([_LOWEST, self._highest_variance(level)], self.units[level.features])
        if level is self.root:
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
