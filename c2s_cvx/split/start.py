"""Where a solve begins. Zero is always a local minimum, so the start decides much."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.losses import SMOOTH_LOSSES, Logistic
from c2s_cvx.prox import critical_threshold
from c2s_cvx.split.problem import SplitProblem

Point = tuple[Array, Array]  # (W, H)

_RIDGE = 0.05  # relative to the diagonal of XᵀX
_STEPS = 6


class Quadratic(Protocol):
    """The squared loss through Gram matrices G_t. Every array is (tasks, features)."""

    @property
    def diagonals(self) -> Array: ...
    @property
    def linear(self) -> Array: ...
    def times(self, Theta: Array) -> Array: ...


class RidgeFits:
    """A rough ridge fit of each task on its own, from which starting points are cut.

    It takes a few conjugate-gradient steps, on the Gram matrices of `exact` where the caller has them.
    """

    def __init__(self, problem: SplitProblem, exact: Quadratic | None = None) -> None:
        if exact is None:
            diagonals = (
                np.array([np.einsum("ij,ij->j", X, X) for X in problem.rows.designs]) / problem.n_views**2
            )
            residuals = problem.correlations(problem.rows.y).T
        else:
            diagonals, residuals = exact.diagonals, exact.linear
        means = diagonals.mean(axis=0)
        # The typical column's share stops near-empty columns from taking huge weights.
        sizes = means + (np.median(means[means > 0]) if means.any() else 1.0)
        fits, direction, progress = np.zeros(residuals.shape), np.zeros(residuals.shape), np.zeros((1, 1))
        for _ in range(_STEPS):
            scaled = residuals / (diagonals + _RIDGE * sizes)
            previous, progress = progress, _row_dots(residuals, scaled)
            direction = scaled + _ratio(progress, previous) * direction
            image = (
                exact.times(direction) if exact else problem.correlations(problem.fitted_by(direction.T)).T
            )
            image = image + _RIDGE * sizes * direction
            length = _ratio(progress, _row_dots(direction, image))
            fits, residuals = fits + length * direction, residuals - length * image
        # Near zero, the logistic loss is least squares on twice the labels.
        self.Theta = fits.T * (2.0 if isinstance(problem.loss_function, Logistic) else 1.0)
        self.units = np.sqrt(sizes)[:, None]

    def spectral(self, problem: SplitProblem) -> tuple[Array, Array]:
        """(W, H) from the leading singular vectors, rotated so that W is as sparse as may be."""
        left, values, right = np.linalg.svd(self.Theta * self.units, full_matrices=False)
        rank = min(problem.n_topics, np.count_nonzero(values > 1e-12 * values[0]))
        W, H = np.zeros(problem.shape_of("W")), np.zeros(problem.shape_of("H"))
        if rank:
            loadings = left[:, :rank] * (values[:rank] / values[0])
            rotation = _quartimax(loadings)
            W[:, :rank], H[:rank] = values[0] * loadings @ rotation / self.units, rotation.T @ right[:rank]
        return problem.penalty.balance(W, H)

    def random(self, problem: SplitProblem, rng: np.random.Generator) -> tuple[Array, Array]:
        """(W, H) with a random H, leaning towards the fits, and the W that then comes closest to them."""
        topics = rng.standard_normal((problem.n_topics, problem.n_features)) @ (self.Theta * self.units)
        left, _, right = np.linalg.svd(topics, full_matrices=False)
        return problem.penalty.balance(self.Theta @ (left @ right).T, left @ right)

    def starts(self, problem: SplitProblem, first: Point | None, restarts: int, seed: int) -> Iterator[Point]:
        """`first`, or else the spectral start, and then `restarts` random ones."""
        yield first or self.spectral(problem)
        for rng in np.random.default_rng(seed).spawn(restarts) if restarts else ():
            yield self.random(problem, rng)


def penalty_scale(problem: SplitProblem) -> float:
    """A combined penalty below which some model of one topic is sure to beat Θ = 0: the top of a useful grid.

    It is 0 if no feature correlates with any target. The loss must be smooth.
    """
    loss, penalty = SMOOTH_LOSSES[problem.loss], problem.with_combined_penalty(1.0).penalty
    slopes = problem.correlations(loss.dual(problem.rows.y, np.zeros(len(problem.rows.y))))
    h = np.linalg.svd(slopes, full_matrices=False)[2][:1]
    w, views, scale = slopes @ h.T, penalty.view_of[:, None], 0.0
    exponent = (
        2 * penalty.r / (penalty.r + 2)
    )  # a balanced topic costs (combined penalty × its size)^exponent
    for part in (w, w * (views == penalty.masses(w).argmax()), w * (np.abs(w) == np.abs(w).max())):
        if (curvature := loss.max_curvature * np.square(problem.fitted_by(part @ h)).sum()) > 0:
            cost = (1 + penalty.r / 2) * penalty.costs(penalty.balance(part, h)[0]).sum()
            bearable = curvature * critical_threshold(np.square(part).sum() / curvature, exponent)
            scale = max(scale, float(bearable / cost) ** (1 / exponent))
    return scale


def _row_dots(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->i", left, right)[:, None]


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
