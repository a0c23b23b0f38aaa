"""Prediction intervals: the noise, plus what the data leave open about each of a row's groups."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from c2s_cvx._support.validation import EPSILON, Array, Indices
from c2s_cvx.estimators.hierarchical.elimination import Level
from c2s_cvx.estimators.hierarchical.mixed import MixedModel
from c2s_cvx.estimators.hierarchical.models import COMMON, Candidate, Models
from c2s_cvx.estimators.hierarchical.tuning import Search
from c2s_cvx.tables.standardisation import Standardisation

_QUANTILES = 200
_LARGEST_LOG = 30.0  # of a mean count; doubles hold whole numbers only a little further


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """How far a score may be off.

    An unseen group of a term adds Σ_j variances[term][j]·(x_j − centres[j])² to the variance of a row's
    score, and a seen group the share `remaining[term][group]` of that. `noise` has two rows: normal scores,
    and the sizes that the noise has at those. `dispersion` is that of `MixedModel`.
    """

    centres: Array
    variances: Mapping[str, Array]
    remaining: Mapping[str, Array]
    noise: Array
    dispersion: float

    def score_variance(self, design: Any, found: Mapping[str, Indices]) -> Array:
        """The variance of each row's score, given its group in each term."""
        return sum(
            np.append(self.remaining[name], 1.0)[found[name]] * _spread(design, self.centres, variances)
            for name, variances in sorted(self.variances.items())
        ) + np.zeros(design.shape[0])

    def around(self, scores: Array, variance: Array, level: float) -> Array:
        """Intervals for real targets."""
        z, (normal, sizes) = special.ndtri((1 + level) / 2), self.noise
        noise = np.interp(z, normal, sizes) * max(1.0, z / normal[-1])  # normal beyond the residuals seen
        half = np.sqrt(noise**2 + z**2 * variance)
        return np.column_stack([scores - half, scores + half])

    def of_counts(self, scores: Array, variance: Array, level: float) -> Array:
        """Intervals for counts: negative binomial around a mean whose logarithm is normal.

        Each end shares its normal score between the two, by their variances on the log scale.
        """
        from scipy.stats import nbinom

        ends, ratio = special.ndtri([(1 - level) / 2, (1 + level) / 2]), max(2 * self.dispersion, 1 + 1e-6)
        scores, variance = np.clip(scores, -_LARGEST_LOG, _LARGEST_LOG)[:, None], variance[:, None]
        share = variance / (variance + ratio * np.exp(-scores))
        means = np.exp(np.clip(scores + ends * np.sqrt(share * variance), -_LARGEST_LOG, _LARGEST_LOG))
        return nbinom.ppf(special.ndtr(ends * np.sqrt(1 - share)), means / (ratio - 1), 1 / ratio)


def estimate_uncertainty(search: Search, chosen: Candidate, scaling: Standardisation) -> Uncertainty:
    """The uncertainty of the chosen model. The noise is measured on residuals that its fit has not seen."""
    models, mixed = search.models, search.models.mixed
    variances, remaining = open_variances(models)
    if (chosen == search.mixed_candidate() and not models.wide) or not search.folds:
        residuals = (mixed.problem.y - mixed.fitted) * np.sqrt(mixed.weight / (1 - mixed.leverages))
    else:
        rows, fitted = search.held_out_fitted(chosen)
        rows, base = search.sample_rows[rows], models.base
        standard = Uncertainty(np.zeros(base.n_features), variances, remaining, np.empty(0), mixed.dispersion)
        variance = standard.score_variance(
            base.X[rows], {name: base.terms[name].grouping.index[rows] for name in variances}
        )
        weight = base.weighted(np.ones(base.n_rows))[rows] / models.mean_weight
        residuals = (base.y[rows] - fitted) / np.sqrt(1 / weight + variance / mixed.dispersion)
    sizes = np.sort(np.abs(residuals))
    normal = special.ndtri(0.5 + 0.5 * np.arange(1, len(sizes) + 1) / (len(sizes) + 1))
    grid = np.linspace(0, normal[-1], _QUANTILES)
    noise = np.stack([grid, np.interp(grid, np.append(0, normal), np.append(0, sizes))])
    variances = {name: each * np.square(scaling.factors) for name, each in variances.items()}
    return Uncertainty(scaling.centres, variances, remaining, noise, mixed.dispersion)


def open_variances(models: Models) -> tuple[dict[str, Array], dict[str, Array]]:
    """`variances` and `remaining` of `Uncertainty`, on the standardised columns."""
    base, mixed = models.base, models.mixed
    weight = base.weighted(np.ones(base.n_rows)) / models.mean_weight
    variances = {level.name: mixed.dispersion * models.variances[level.name] for level in mixed.levels}
    remaining = {}
    for level in mixed.levels:
        sizes = np.bincount(base.terms[level.name].grouping.index, weight)
        remaining[level.name] = 1 / (1 + sizes * np.interp(sizes, *_learning_rates(mixed, level)))
    # The common weights are known as well as least squares on uncorrelated columns would know them.
    information = base.rows.column_squares(weight) * mixed.working_weight.sum() / mixed.weight.sum()
    share = mixed.root.feature_freedom.sum() / base.n_features
    variances[COMMON] = share * mixed.dispersion / np.where(information > 0, information, np.inf)
    return variances, remaining | {COMMON: np.ones(1)}


def _learning_rates(mixed: MixedModel, level: Level) -> tuple[Array, Array]:
    """By group size n, the rate κ at which n rows leave the share 1 / (1 + κn) of a group's variance open.

    A row's leverage h says what the other rows of its group leave open about it: h / (1 − h) of its noise.
    """
    index, rows = level.grouping.index, level.grouping.sizes
    prior = np.square(mixed.problem.X[:, level.features]) @ level.variances
    signal, sizes = np.bincount(index, prior * mixed.working_weight) / rows, np.bincount(index, mixed.weight)
    leverage = np.clip(np.einsum("gjj->g", level.responses) / rows, EPSILON, 1 - 1e-9)
    others = np.maximum(rows - 1, 1) / rows * sizes
    rates = np.where(rows > 1, (signal * (1 - leverage) / leverage - 1) / others, signal / sizes)
    bins = np.unique(rows, return_inverse=True)[1]
    typical, rates = (np.bincount(bins, each) / np.bincount(bins) for each in (sizes, np.maximum(rates, 0)))
    return np.sort(typical), rates[np.argsort(typical)]


def _spread(design: Any, centres: Array, variances: Array) -> Array:
    """Σ_j variances[j]·(x_j − centres[j])² for each row."""
    if isinstance(design, np.ndarray):
        return np.square(design - centres) @ variances
    centred, plain = np.flatnonzero(centres), np.where(centres == 0, variances, 0.0)
    return (
        design.power(2) @ plain
        + np.square(design[:, centred].toarray() - centres[centred]) @ variances[centred]
    )
