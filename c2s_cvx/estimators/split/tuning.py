"""Training rows as a standardised SPLIT problem, and cross-validation of its penalty and topics."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import entr

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.estimators.folds import Split, run_jobs, walk
from c2s_cvx.losses import softplus
from c2s_cvx.split.fast.solver import FastSplitSolver
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.tables.standardisation import Standardisation

_CONSTANT = 30.0  # the intercept's column, in standard deviations: large, so that it costs little


class WeightedRows(NamedTuple):
    """A design, and targets with a weight each, as (rows, tasks). A missing target has the weight 0."""

    X: Array
    Y: Array
    weights: Array

    def take(self, rows: Indices) -> "WeightedRows":
        """These rows alone."""
        return WeightedRows(self.X[rows], self.Y[rows], self.weights[rows])


@dataclass(eq=False)
class SplitTraining:
    """Training rows, centred and scaled into a problem. `real_targets` is false for labels ±1."""

    data: WeightedRows
    view_sizes: tuple[int, ...]
    p: int
    q: int
    loss: str
    fit_intercept: bool
    standardize: bool
    real_targets: bool

    def __post_init__(self) -> None:
        X, Y, weights = self.data
        is_squared = self.loss == "squared"
        centred = self.fit_intercept
        row_weights = weights.max(axis=1)
        self.features = Standardisation.learn(X, row_weights, centre=centred, scale=self.standardize)
        options = {"centre": centred and is_squared, "scale": self.standardize and self.real_targets}
        tasks = zip(Y.T[:, :, None], weights.T, strict=True)
        parts = [Standardisation.learn(y, weight if weight.any() else None, **options) for y, weight in tasks]
        self.targets = Standardisation(*np.hstack([[part.centres, part.factors] for part in parts]))
        X = self.features.apply(X)
        Y = self.targets.apply(Y)
        make = partial(
            SplitProblem,
            p=self.p,
            q=self.q,
            loss=self.loss,
            sample_weight=None if (weights == 1).all() else weights,
        )
        self.problem = self.slopes_only = make(X, Y, self.view_sizes)
        # Centring removes an intercept only under the squared loss, and where all tasks have the same rows.
        # Otherwise it gets a view of its own.
        self.constant = 0.0
        if centred and not (is_squared and (weights == row_weights[:, None]).all()):
            spread = np.sqrt(np.average(np.square(X).mean(axis=1), weights=row_weights))
            self.constant = _CONSTANT * (spread or 1.0)
            self.problem = make(
                np.column_stack([X, np.full(len(X), self.constant)]), Y, (*self.view_sizes, 1)
            )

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


_RATIO = 0.4  # between neighbouring penalties of the default grid
_GRID = range(-1, 30)  # powers of that ratio, times a penalty near which the model vanishes
_FIRST = range(2, 5)  # the powers that are tried first: the best is usually among them
_WORTHWHILE = 0.005  # the relative fall of the held-out loss for which a smaller penalty is tried
_NOISELESS = 1e-5  # of a typical loss, added to each: on exact data they would fall until rounding decides
_FLAT_UNTIL = 10  # the power down to which a model that has not yet beaten the intercept is given time


class Trial(NamedTuple):
    """One candidate's mean loss on each fold, and its scores for the test rows, fold after fold."""

    n_topics: int
    penalty: float
    losses: Array
    scores: Array


class _SplitFold:
    """One fold's training problem, with what the solver keeps of it between candidates."""

    def __init__(self, whole: SplitTraining, train: Indices, test: Indices) -> None:
        self.training = replace(whole, data=whole.data.take(train))
        self.test = whole.data.take(test)
        self.solver = FastSplitSolver(self.training.problem)

    def scores(self, n_topics: int, penalty: float) -> Array:
        """The fitted values on the test rows."""
        slopes, intercepts = self.training.coefficients(
            self.solver.sketch(self.training.at(n_topics, penalty))
        )
        return self.test.X @ slopes.T + intercepts


class CrossValidation:
    """The held-out losses of candidates, in the units of the standardised targets of `training`."""

    def __init__(self, training: SplitTraining, splits: Sequence[Split], n_jobs: int | None) -> None:
        self.folds = [_SplitFold(training, *split) for split in splits]
        self.training = training
        self.n_jobs = n_jobs
        self.tests = training.data.take(np.concatenate([test for _, test in splits]))  # fold after fold
        self.calibration: Any = None  # a factor and a shift for each task's scores
        self.trials: list[Trial] = []  # from the simplest model on

    def run(self, n_topics: int, penalty: float) -> float:
        """Try one candidate, and return its mean loss."""
        jobs = [(fold, n_topics, penalty) for fold in self.folds]
        scores = run_jobs(_SplitFold.scores, jobs, self.n_jobs, f"Penalty {penalty:.3g}")
        losses = np.array(list(map(self._mean_loss, self.folds, scores)))
        self.trials.append(Trial(n_topics, penalty, losses, np.vstack(scores)))
        self.trials.sort(key=lambda trial: (trial.n_topics, -trial.penalty))
        return losses.mean()

    def _mean_loss(self, fold: _SplitFold, scores: Array) -> float:
        units = self.training.targets.factors
        losses = self.training.problem.loss_function.values(fold.test.Y * units, scores * units)
        return np.average(losses, weights=fold.test.weights)

    def walk(self, n_topics: int, scale: float) -> None:
        """From a typical penalty of the default grid, go down until the loss turns, or else go up."""
        loss_at = cache(lambda power: self.run(n_topics, scale * _RATIO**power))
        floor = _NOISELESS * loss_at(_FIRST[1])
        walk(
            lambda powers: [loss_at(power) + floor for power in powers],
            _FIRST,
            _GRID,
            _WORTHWHILE,
            _FLAT_UNTIL,
        )

    def best(self) -> Trial:
        """The trial of the least mean loss; among ties, the simplest."""
        return min(self.trials, key=lambda trial: trial.losses.mean())

    def log_loss(self) -> float:
        """That of the best trial's held-out scores for labels ±1, after any calibration."""
        factors, shifts = self.calibration or (1.0, 0.0)
        margins = self.tests.Y * (factors * self.best().scores + shifts)
        return np.average(softplus(-margins), weights=self.tests.weights)

    def constant_log_loss(self) -> float:
        """That of predicting each label's frequency."""
        _, labels, weights = self.training.data
        shares = np.average(labels > 0, axis=0, weights=weights)
        return np.average(entr(shares) + entr(1 - shares), weights=weights.sum(axis=0))

    def calibrate(self) -> None:
        """Find the `calibration` that turns the best trial's held-out scores into log-odds."""
        _, labels, weights = self.tests
        weights = weights / weights[weights > 0].mean()
        platt = partial(_platt, has_shift=self.training.fit_intercept)
        self.calibration = tuple(np.transpose(list(map(platt, self.best().scores.T, labels.T, weights.T))))


def _platt(scores: Array, labels: Array, weights: Array, has_shift: bool) -> Array:
    """A factor and a shift by Platt's method: labels move a little towards ½, so both stay finite."""
    counts = np.where(labels > 0, weights @ (labels > 0), weights @ (labels < 0))  # of each row's own class
    shares = 0.5 + 0.5 * labels * counts / (counts + 2)

    def cross_entropy(parameters: Array) -> float:
        odds = parameters[0] * scores + parameters[1]
        return weights @ (softplus(odds) - shares * odds)

    return minimize(cross_entropy, [2.0, 0.0], bounds=[(0, None), (None, None) if has_shift else (0, 0)]).x


def results_table(trials: Sequence[Trial]) -> pd.DataFrame:
    """The estimators' `cv_results_`."""
    rows = [
        (f"{n_topics} topic{'s' * (n_topics > 1)}", n_topics, penalty, losses.mean(), losses.std())
        for n_topics, penalty, losses, _ in trials
    ]
    return pd.DataFrame(rows, columns=["model", "n_topics", "penalty", "mean_loss", "std_loss"])
