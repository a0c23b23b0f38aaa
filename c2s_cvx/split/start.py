"""Where a solve begins. Zero is always a local minimum, so the start decides much."""

from collections.abc import Callable, Iterator
from statistics import median

import numpy as np

from c2s_cvx._support.text import track
from c2s_cvx._support.validation import Array
from c2s_cvx.prox import critical_threshold
from c2s_cvx.split.penalty import Pair, SplitPenalty, ratio
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.solution import SplitOptions

_RIDGE = 0.05  # relative to the diagonal of XᵀX: enough to tame wide data, and little bias on tall data
_LEAST_SPREAD = 1e-14  # of a column's sum of squares: less would be rounding error
_STEPS = 5  # of conjugate gradients, and of the rotation. A start needs directions, not digits.


class RidgeFits:
    """A rough ridge fit of each task on its own, from which starting points are cut.

    It takes a few conjugate-gradient steps. `times` gives each X_tᵀX_tθ_t / V², as (tasks, features), where
    the caller has a quicker way than through the rows.
    """

    def __init__(self, problem: SplitProblem, times: Callable[[Array], Array] | None = None) -> None:
        rows = problem.rows
        diagonals = rows.weighted_squares / problem.n_views**2
        # XᵀX is the centred columns' Gram matrix plus offsets·offsetsᵀ. Offsets say nothing of a column's
        # worth, so the ridge goes by the centred part, and the preconditioner takes both exactly.
        tasks = zip(rows.split(rows.row_weights), rows.distinct_designs, strict=False)
        offsets = np.array([weights @ X / np.sqrt(weights.sum() or 1.0) for weights, X in tasks])
        offsets /= problem.n_views
        spreads = np.maximum(diagonals - np.square(offsets), _LEAST_SPREAD * diagonals)
        means = spreads.mean(axis=0)
        self.offsets = np.sqrt(ratio(np.square(offsets).mean(axis=0), means))  # columns' means over spreads
        # The typical column's share stops near-empty columns from taking huge weights.
        is_varied = means > 2 * _LEAST_SPREAD * diagonals.mean(axis=0)
        sizes = means + (median(means[is_varied].tolist()) if is_varied.any() else diagonals.max() or 1.0)
        inverse = ratio(1.0, spreads + _RIDGE * sizes)
        correction = inverse * offsets / np.sqrt(1 + _row_dots(offsets, inverse * offsets))

        def through_rows(Theta: Array) -> Array:
            return problem.correlations(rows.weighted(problem.fitted_by(Theta.T))).T

        residuals = rows.target_correlations / problem.n_views
        fits = direction = np.zeros(residuals.shape)
        progress = np.zeros(1)
        for _ in range(_STEPS):
            scaled = inverse * residuals - correction * _row_dots(residuals, correction)
            previous, progress = progress, _row_dots(residuals, scaled)
            direction = scaled + ratio(progress, previous) * direction
            image = (times or through_rows)(direction) + _RIDGE * sizes * direction
            length = ratio(progress, _row_dots(direction, image))
            fits = fits + length * direction
            residuals = residuals - length * image
        # Near zero, the logistic loss is least squares on twice the labels.
        self.Theta = fits.T * (2.0 if problem.loss == "logistic" else 1.0)
        self.units = np.sqrt(sizes)[:, None]
        self.svd = np.linalg.svd(self.Theta * self.units, full_matrices=False)

    def spectral(self, problem: SplitProblem) -> Pair:
        """(W, H) from the leading singular vectors, rotated so that W is as sparse as may be."""
        left, values, right = self.svd
        rank = min(problem.n_topics, int(np.sum(values > 1e-12 * values[0])))  # the rest is rounding
        loadings = left[:, :rank] * values[:rank]
        rotation = _quartimax(loadings / values[0]) @ np.eye(rank, problem.n_topics)
        return problem.penalty.balance(loadings @ rotation / self.units, rotation.T @ right[:rank])

    def random(self, problem: SplitProblem, rng: np.random.Generator) -> Pair:
        """(W, H) with a random H that leans towards the fits, and the W that then comes closest."""
        topics = rng.standard_normal((problem.n_topics, problem.n_features)) @ (self.Theta * self.units)
        left, _, right = np.linalg.svd(topics, full_matrices=False)
        return problem.penalty.balance(self.Theta @ (left @ right).T, left @ right)

    def disturbed(self, W: Array, H: Array, rng: np.random.Generator) -> Pair:
        """The point plus noise of its own size, which brings every block back into use."""
        W, H = (rng.normal(part, part.std()) for part in (W * self.units, H))
        return W / self.units, H

    def strongest(self, point: Pair, n_features: int) -> Pair:
        """The point with no more than this many features in use, so that wide data start sparse."""
        W, H = point
        if np.count_nonzero(W.any(axis=1)) <= 2 * n_features:
            return point
        ranks = np.argsort(np.argsort(-np.square(W @ H * self.units).sum(axis=1)))
        return W * (ranks < n_features)[:, None], H

    def starts(self, problem: SplitProblem, first: Pair | None, options: SplitOptions) -> Iterator[Pair]:
        """`first`, or else the spectral start, and then the random ones that `options` asks for."""
        rngs = np.random.default_rng(options.seed).spawn(options.restarts) if options.restarts else []
        for rng in track([None, *rngs], 1 + len(rngs), "Starts"):
            yield (first or self.spectral(problem)) if rng is None else self.random(problem, rng)


def _row_dots(left: Array, right: Array) -> Array:
    return np.vecdot(left, right)[:, None]


def _quartimax(loadings: Array) -> Array:
    """A few steps towards the rotation that maximises the sum of fourth powers."""
    rotation = np.eye(loadings.shape[1])
    for _ in range(_STEPS):
        rotated = loadings @ rotation
        left, _, right = np.linalg.svd(loadings.T @ (np.square(rotated) * rotated))
        rotation = left @ right
    return rotation


def leading_patterns(penalty: SplitPenalty, slopes: Array) -> Iterator[Pair]:
    """The strongest rank-one pattern w h in slopes shaped like Θ: whole, its best view, its best entry."""
    h = np.linalg.svd(slopes, full_matrices=False)[2][:1]
    w = slopes @ h.T
    for kept in (True, penalty.view_of[:, None] == penalty.masses(w).argmax(), np.abs(w) == np.abs(w).max()):
        yield w * kept, h


def penalty_scale(problem: SplitProblem) -> float:
    """A combined penalty below which some model of one topic is sure to beat Θ = 0: the top of a useful grid.

    It is 0 if no feature correlates with any target. The loss must be smooth.
    """
    penalty = problem.with_combined_penalty(1.0).penalty
    zero = np.zeros(len(problem.rows.y))
    exponent = (
        2 * penalty.r / (penalty.r + 2)
    )  # a balanced topic costs (combined penalty × its size)^exponent
    scale = 0.0
    for w, h in leading_patterns(penalty, problem.correlations(problem.dual_at(zero))):
        curvature = problem.curvature_at(zero) @ np.square(problem.fitted_by(w @ h))  # it is largest at 0
        if curvature > 0:
            bearable = curvature * critical_threshold(np.square(w).sum() / curvature, exponent)
            scale = max(scale, float(bearable / penalty.reduced(*penalty.balance(w, h))) ** (1 / exponent))
    return scale
