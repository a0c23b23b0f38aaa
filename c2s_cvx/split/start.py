"""Where a solve begins. Zero is always a local minimum, so the start decides much."""

from collections.abc import Iterator
from statistics import median
from typing import Protocol

import numpy as np

from c2s_cvx._support.progress import track
from c2s_cvx._support.validation import Array
from c2s_cvx.losses import Logistic
from c2s_cvx.split.options import Options
from c2s_cvx.split.problem import SplitProblem

Point = tuple[Array, Array]  # (W, H)

_RIDGE = 0.05  # relative to the diagonal of XᵀX
_LEAST_SPREAD = 1e-14  # of a column's sum of squares: less would be rounding error
_STEPS = 5


class Grams(Protocol):
    """The squared loss through Gram matrices G_t. Every array is (tasks, features)."""

    @property
    def diagonals(self) -> Array: ...
    @property
    def linear(self) -> Array: ...
    def times(self, Theta: Array) -> Array: ...


class RidgeFits:
    """A rough ridge fit of each task on its own, from which starting points are cut.

    It takes a few conjugate-gradient steps, on the Gram matrices `grams` where the caller has them.
    """

    def __init__(self, problem: SplitProblem, grams: Grams | None = None) -> None:
        rows, scale = problem.rows, 1 / problem.n_views**2
        weights = rows.weighted(np.ones(len(rows.y)))
        totals = rows.total_weights[: 1 if rows.alike else None, None]
        if grams is None or grams.linear.shape[1] < problem.n_features:
            grams, residuals = None, problem.correlations(rows.weighted(rows.y)).T
            diagonals = rows.weighted_squares * scale
        else:
            diagonals, residuals = grams.diagonals, grams.linear
        # XᵀX is the centred columns' Gram matrix plus offsets·offsetsᵀ. Offsets say nothing of a column's
        # worth, so the ridge goes by the centred part, and the preconditioner takes both exactly.
        sums = np.array(
            [part @ X for part, X in zip(rows.split(weights), problem.Xs[: len(totals)], strict=False)]
        )
        offsets = sums * np.sqrt(_ratio(np.array(scale), totals))
        spreads = np.maximum(diagonals - np.square(offsets), _LEAST_SPREAD * diagonals)
        means = spreads.mean(axis=0)
        # Of the columns' means over their spreads. A single constant column, an intercept, does no harm.
        ratios = np.sort(_ratio(np.square(offsets).mean(axis=0), means))
        self.largest_offset = float(np.sqrt(ratios[-2])) if len(ratios) > 1 else 0.0
        # The typical column's share stops near-empty columns from taking huge weights.
        varied = means > 2 * _LEAST_SPREAD * diagonals.mean(axis=0)
        sizes = means + (median(means[varied].tolist()) if varied.any() else diagonals.max() or 1.0)
        inverse = 1 / (spreads + _RIDGE * sizes)
        correction = inverse * offsets / np.sqrt(1 + _row_dots(offsets, inverse * offsets))

        fits, direction, progress = np.zeros(residuals.shape), np.zeros(residuals.shape), np.zeros((1, 1))
        for _ in range(_STEPS):
            scaled = inverse * residuals - correction * _row_dots(residuals, correction)
            previous, progress = progress, _row_dots(residuals, scaled)
            direction = scaled + _ratio(progress, previous) * direction
            if grams is None:
                image = problem.correlations(rows.weighted(problem.fitted_by(direction.T))).T
            else:
                image = grams.times(direction)
            image = image + _RIDGE * sizes * direction
            length = _ratio(progress, _row_dots(direction, image))
            fits, residuals = fits + length * direction, residuals - length * image
        # Near zero, the logistic loss is least squares on twice the labels.
        self.Theta = fits.T * (2.0 if isinstance(problem.loss_function, Logistic) else 1.0)
        self.units = np.sqrt(sizes)[:, None]
        self.factorisations: dict[int, Point] = {}  # by the number of topics

    def spectral(self, problem: SplitProblem) -> Point:
        """(W, H) from the leading singular vectors, rotated so that W is as sparse as may be."""
        if problem.n_topics not in self.factorisations:
            left, values, right = np.linalg.svd(self.Theta * self.units, full_matrices=False)
            rank = min(problem.n_topics, np.count_nonzero(values > 1e-12 * values[0]))
            W, H = np.zeros(problem.shape_of("W")), np.zeros(problem.shape_of("H"))
            if rank:
                loadings = left[:, :rank] * (values[:rank] / values[0])
                rotation = _quartimax(loadings)
                W[:, :rank], H[:rank] = (
                    values[0] * loadings @ rotation / self.units,
                    rotation.T @ right[:rank],
                )
            self.factorisations[problem.n_topics] = W, H
        return problem.penalty.balance(*self.factorisations[problem.n_topics])

    def random(self, problem: SplitProblem, rng: np.random.Generator, Theta: Array | None = None) -> Point:
        """(W, H) with a random H that leans towards the fits, or Θ, and the W that then comes closest."""
        Theta = self.Theta if Theta is None else Theta
        topics = rng.standard_normal((problem.n_topics, problem.n_features)) @ (Theta * self.units)
        left, _, right = np.linalg.svd(topics, full_matrices=False)
        return problem.penalty.balance(Theta @ (left @ right).T, left @ right)

    def strongest(self, point: Point, n_features: int) -> Point:
        """The point with no more than this many features in use, so that wide data start sparse."""
        W, H = point
        if n_features >= len(W) or np.count_nonzero(W.any(axis=1)) <= 2 * n_features:
            return point
        ranks = np.argsort(np.argsort(-np.square(W @ H * self.units).sum(axis=1)))
        return W * (ranks < n_features)[:, None], H

    def starts(self, problem: SplitProblem, first: Point | None, options: Options) -> Iterator[Point]:
        """`first`, or else the spectral start, and then the random ones that `options` asks for."""
        rngs = np.random.default_rng(options.seed).spawn(options.restarts) if options.restarts else []
        for rng in track([None, *rngs], 1 + len(rngs), "Starts"):
            yield (first or self.spectral(problem)) if rng is None else self.random(problem, rng)


def _row_dots(left: Array, right: Array) -> Array:
    return np.vecdot(left, right)[:, None]


def _ratio(top: Array, bottom: Array) -> Array:
    return top / np.where(bottom > 0, bottom, np.inf)


def _quartimax(loadings: Array) -> Array:
    """The rotation that maximises the sum of fourth powers."""
    rotation, reached = np.eye(loadings.shape[1]), 0.0
    for _ in range(30):
        rotated = loadings @ rotation
        left, values, right = np.linalg.svd(loadings.T @ (rotated * rotated * rotated))
        rotation, previous, reached = left @ right, reached, values.sum()
        if reached <= previous * (1 + 1e-3):
            break
    return rotation
