"""Training rows as a standardised SPLIT problem, and the way back to the user's units."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.losses import as_loss
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.tables.standardisation import Standardisation

_CONSTANT = 30.0  # the intercept's column, in standard deviations: large, so that it costs little


class Data(NamedTuple):
    """A design, and targets with a weight each, as (rows, tasks). A missing target has the weight 0."""

    X: Array
    Y: Array
    weights: Array

    def take(self, rows: Indices) -> "Data":
        """These rows alone."""
        return Data(self.X[rows], self.Y[rows], self.weights[rows])


@dataclass(frozen=True)
class Settings:
    """What all the problems of one search share. `real_targets` is false for labels ±1."""

    view_sizes: tuple[int, ...]
    p: int
    q: int
    loss: str
    fit_intercept: bool
    standardize: bool
    real_targets: bool


class Training:
    """Training rows, centred and scaled into a problem."""

    def __init__(self, data: Data, settings: Settings) -> None:
        (X, Y, weights), self.data = data, data
        self.settings, is_squared = settings, as_loss(settings.loss).quadratic
        centred, row_weights = settings.fit_intercept, weights.max(axis=1)
        self.features = Standardisation.learn(X, row_weights, centre=centred, scale=settings.standardize)
        options = {"centre": centred and is_squared, "scale": settings.standardize and settings.real_targets}
        if is_complete := bool((weights == row_weights[:, None]).all()):
            self.targets = Standardisation.learn(Y, row_weights, **options)
        else:
            tasks = zip(Y.T[:, :, None], weights.T, strict=True)
            parts = [
                Standardisation.learn(y, weight if weight.any() else None, **options) for y, weight in tasks
            ]
            self.targets = Standardisation(*np.hstack([[part.centres, part.factors] for part in parts]))
        X, Y, sizes = self.features.apply(X), self.targets.apply(Y), settings.view_sizes
        make = partial(
            SplitProblem,
            p=settings.p,
            q=settings.q,
            loss=settings.loss,
            sample_weight=None if (weights == 1).all() else weights,
        )
        self.problem = self.slopes_only = make(X, Y, sizes)
        # Centring removes an intercept only under the squared loss, and where all tasks have the same rows.
        # Otherwise it gets a view of its own.
        self.constant = 0.0
        if centred and not (is_squared and is_complete):
            spread = np.sqrt(np.average(np.square(X).mean(axis=1), weights=row_weights))
            self.constant = _CONSTANT * (float(spread) or 1.0)
            self.problem = make(np.column_stack([X, np.full(len(X), self.constant)]), Y, (*sizes, 1))

    def at(self, n_topics: int, penalty: float) -> SplitProblem:
        """The problem with this many topics and this combined penalty."""
        return self.problem.with_topics(n_topics).with_combined_penalty(penalty)

    def coefficients(self, Theta: Array) -> tuple[Array, Array]:
        """(tasks, features) slopes and one intercept per task, for X and Y in their own units."""
        Theta = Theta / self.problem.n_views * self.targets.spreads
        slopes, shift = self.features.restore(Theta[: len(self.features.factors)].T)
        intercepts = self.targets.centres + self.constant * Theta[-1] + shift
        if self.constant and self.problem.is_least_squares:  # free of the penalty that its view had
            X, Y, weights = self.data
            residuals = (weights * (Y - X @ slopes.T - intercepts)).sum(axis=0)
            intercepts += residuals / np.maximum(weights.sum(axis=0), np.finfo(np.float64).tiny)
        return slopes, intercepts
