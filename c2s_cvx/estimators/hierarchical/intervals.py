"""Prediction intervals: the posterior variance of a row's score, and the noise around it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from c2s_cvx._support.validation import EPSILON, Array, Indices
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.estimators.hierarchical.elimination import bilinear_forms, by_group
from c2s_cvx.estimators.hierarchical.models import Candidate, Models
from c2s_cvx.estimators.hierarchical.tuning import Search

_QUANTILES = 200
_LARGEST_LOG = 30.0  # of a mean count; doubles hold whole numbers only a little further
_MOST_BINS, _LEAST_BIN = 15, 50  # of predictions; 50 residuals give their size to a tenth


class Share(NamedTuple):
    """A term's share of the variance of the score of a row x in group g: xᵀ[own] · matrices[choice[g]] · x.

    The last entry of `choice` is for a group that has not been seen.
    """

    own: Indices
    matrices: Array
    choice: Indices


class Posterior(NamedTuple):
    """What the data leave open about the weights of these `features`, once they are standardised.

    `freedom` is that of the estimate of the noise's variance. Only a regressor has `noise`.
    """

    features: Indices
    centres: Array
    factors: Array
    freedom: float
    shares: Mapping[str, Share]
    noise: "Noise | None"

    @classmethod
    def of(cls, models: Models, noise: "Noise | None") -> "Posterior":
        """That of the mixed model."""
        mixed, features, shares = models.mixed, models.mixed_features, {}
        estimates = mixed.on_all_rows(models.sizes)
        for level in mixed.all_levels:
            _, increment, index = estimates[level.name]
            unseen = mixed.dispersion * level.prior @ level.embedding
            matrices = np.concatenate([increment, [unseen]])
            shares[level.name] = Share(level.features, matrices, np.append(index, len(increment)))
        scaling = models.scaling.select(features)
        return cls(features, scaling.centres, scaling.factors, mixed.residual_freedom, shares, noise)

    def variances(self, design: Any, found: Mapping[str, Indices], level: float | None = None) -> Array:
        """The variance of each row's score, given its group in each term.

        For an interval at some `level`, each estimated variance is widened from a normal quantile to
        Student's (Banerjee's method), which allows for having few groups or few rows.
        """
        X = (Rows(design).select(self.features).dense() - self.centres) * self.factors
        total: Any = 0.0
        for name, (own, matrices, choice) in sorted(self.shares.items()):
            rows = by_group(X.take(own, axis=1), choice[found[name]], len(matrices))
            share = bilinear_forms(rows, matrices, X)
            if level is not None:
                tail = (1 + level) / 2
                widths = special.stdtrit([self.freedom, max(len(choice) - 2, 1)], tail) / special.ndtri(tail)
                seen, new = widths**2
                share *= np.where(found[name] < 0, new, seen)
            total += share
        return np.maximum(total, 0.0)


class Noise(NamedTuple):
    """How observations vary around their scores, in a row whose weight is `mean_weight`.

    `quantiles` has two rows: normal scores, and the sizes that a real target's noise has at those. `trend`
    has predictions, and what those sizes are multiplied by there. Counts have `overdispersion` instead.
    """

    quantiles: Array
    trend: Array
    overdispersion: Array
    mean_weight: float

    @classmethod
    def of(cls, search: Search, chosen: Candidate, mean_weight: float) -> "Noise":
        """That of the chosen model, measured on residuals that its fit has not seen."""
        models, mixed = search.models, search.models.mixed
        unexplained = 1 - mixed.leverages  # the noise's share of the variance of a left-out error
        if models.is_mixed(chosen) or not search.folds or not models.loss.of_residual:
            errors = (mixed.y - mixed.fitted) / unexplained
            scores = mixed.y - errors
            weight = mixed.weight * unexplained
        else:
            rows, scores = search.held_out_fitted(chosen)
            errors = models.base.y[rows] - scores
            weight = models.base.row_weights[rows] / models.mean_weight * unexplained.mean()
        sizes = np.abs(errors) * np.sqrt(weight)
        scores = scores + models.offset
        trend = _trend(scores, sizes)
        sizes = np.sort(sizes / np.interp(scores, *trend))
        normal = special.ndtri(0.5 + 0.5 * np.arange(len(sizes) + 1) / (len(sizes) + 1))
        grid = np.linspace(0, normal[-1], _QUANTILES)
        return cls(
            np.stack([grid, np.interp(grid, normal, np.append(0, sizes))]),
            trend,
            mixed.overdispersion,
            mean_weight,
        )

    def around(self, scores: Array, variances: Array, weight: Array | float, level: float) -> Array:
        """Intervals for real targets."""
        z = special.ndtri((1 + level) / 2)
        normal, sizes = self.quantiles
        noise = np.interp(z, normal, sizes) * max(1.0, z / normal[-1])  # normal beyond the residuals seen
        noise = noise * np.interp(scores, *self.trend)
        half = np.sqrt(noise**2 * self.mean_weight / weight + z**2 * variances)
        return np.column_stack([scores - half, scores + half])

    def of_counts(self, scores: Array, variances: Array, exposure: Array | float, level: float) -> Array:
        """Intervals for counts: negative binomial around a mean whose logarithm is normal.

        Each end shares its normal score between the two, by their variances on the log scale.
        """
        from scipy.stats import nbinom

        linear, quadratic = self.overdispersion
        ends = special.ndtri([[(1 - level) / 2], [(1 + level) / 2]])
        scores = np.clip(
            scores + np.log(np.maximum(exposure, np.finfo(float).tiny)), -_LARGEST_LOG, _LARGEST_LOG
        )
        share = variances / (variances + linear * np.exp(-scores) + quadratic)
        means = np.exp(np.clip(scores + ends * np.sqrt(share * variances), -_LARGEST_LOG, _LARGEST_LOG))
        ratio = np.maximum(linear + quadratic * means, 1 + 1e-6)  # at 1 it would be Poisson's
        return nbinom.ppf(special.ndtr(ends * np.sqrt(1 - share)), means / (ratio - 1), 1 / ratio).T


def _trend(predictions: Array, sizes: Array) -> Array:
    """The residuals' relative size in bins of the predictions, shrunk towards 1 as James and Stein would."""
    typical = np.median(sizes) or 1.0
    sizes = np.minimum(sizes, 10 * typical) + EPSILON * typical  # an outlier says nothing of its bin
    # Predictions that differ by far less than the noise differ mostly by their own row's noise.
    rounded = np.round(2 * (predictions - np.median(predictions)) / typical)
    count = np.clip(len(sizes) // _LEAST_BIN, 1, _MOST_BINS)
    edges = np.quantile(rounded, np.arange(1, count) / count)
    _, bins, counts = np.unique(edges.searchsorted(rounded), return_inverse=True, return_counts=True)
    centres, means = (np.bincount(bins, each) / counts for each in (predictions, sizes))
    deviations = means / sizes.mean() - 1
    chance = (len(counts) - 1) * np.var(sizes / means[bins])
    kept = max(1 - chance / (counts @ deviations**2 + EPSILON), 0.0)
    return np.stack([centres, 1 + kept * deviations])
