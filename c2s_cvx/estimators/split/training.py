"""Training rows as a standardised SPLIT problem, and the way back to the user's units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.tables.standardisation import Standardisation

_CONSTANT = 30.0  # the logistic intercept's column, in standard deviations: large, so that it costs little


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

    def __init__(self, X: Array, Y: Array, settings: Settings) -> None:
        centred, squared, scaled = settings.fit_intercept, settings.loss == "squared", settings.standardize
        self.features = Standardisation.learn(X, centre=centred, scale=scaled)
        self.targets = Standardisation.learn(
            Y, centre=centred and squared, scale=scaled and settings.real_targets
        )
        X, Y, sizes = self.features.apply(X), self.targets.apply(Y), settings.view_sizes
        options: dict[str, Any] = {"p": settings.p, "q": settings.q, "loss": settings.loss}
        self.problem = self.slopes_only = SplitProblem(X, Y, sizes, **options)
        self.constant = 0.0
        # Centring cannot remove a logistic intercept, so it gets a view of its own.
        if centred and not squared:
            self.constant = _CONSTANT * (float(np.sqrt(np.square(X).mean())) or 1.0)
            self.problem = SplitProblem(np.c_[X, np.full(len(X), self.constant)], Y, (*sizes, 1), **options)

    def at(self, n_topics: int, penalty: float) -> SplitProblem:
        """The problem with this many topics and this combined penalty."""
        return self.problem.with_topics(n_topics).with_combined_penalty(penalty)

    def coefficients(self, Theta: Array) -> tuple[Array, Array]:
        """(tasks, features) slopes and one intercept per task, for X and Y in their own units."""
        Theta = Theta / self.problem.n_views * self.targets.spreads
        slopes, shift = self.features.restore(Theta[: len(self.features.factors)].T)
        return slopes, self.targets.centres + self.constant * Theta[-1] + shift
