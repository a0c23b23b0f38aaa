"""Choosing SPLIT's combined penalty and its number of topics by cross-validation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import entr

from c2s_cvx._support.validation import Array
from c2s_cvx.estimators.folds import Split, run_jobs
from c2s_cvx.estimators.split.training import Data, Settings, Training
from c2s_cvx.losses import sigmoid, softplus
from c2s_cvx.split.fast.solver import FastSplitSolver

RATIO = 0.4  # between neighbouring penalties of the default grid
_TOP, _FIRST, _BOTTOM = -1, 3, 29  # powers of that ratio, times a penalty near which the model vanishes
_WORTHWHILE = 0.005  # the relative fall of the held-out loss for which a smaller penalty is tried
_FLAT_UNTIL = 10  # the power down to which a model that has not yet beaten the intercept is given time


class Trial(NamedTuple):
    """One candidate's mean loss on each fold, and its scores for each fold's test rows."""

    n_topics: int
    penalty: float
    losses: Array
    scores: list[Array]


class _Fold:
    """One fold's training problem, with what the solver keeps of it between candidates."""

    def __init__(self, data: Data, split: Split, settings: Settings) -> None:
        self.training, self.test = Training(data.take(split[0]), settings), data.take(split[1])
        self.solver = FastSplitSolver(self.training.problem)

    def scores(self, n_topics: int, penalty: float) -> Array:
        """The fitted values on the test rows."""
        slopes, intercepts = self.training.coefficients(
            self.solver.sketch(self.training.at(n_topics, penalty))
        )
        return self.test.X @ slopes.T + intercepts


class CrossValidation:
    """The held-out losses of candidates, in the units of the standardised targets of `training`."""

    def __init__(self, training: Training, splits: Sequence[Split], n_jobs: int | None) -> None:
        self.folds = [_Fold(training.data, split, training.settings) for split in splits]
        self.training, self.n_jobs = training, n_jobs
        self.calibration: tuple[Array, Array] | None = None  # a factor and a shift for each task's scores
        self.trials: list[Trial] = []

    def run(self, n_topics: int, penalty: float) -> float:
        """Try one candidate, and return its mean loss."""
        jobs = [(fold, n_topics, penalty) for fold in self.folds]
        scores = run_jobs(_Fold.scores, jobs, self.n_jobs, f"Penalty {penalty:.3g}")
        losses = np.array(
            [self._mean_loss(fold.test, each) for fold, each in zip(self.folds, scores, strict=True)]
        )
        self.trials.append(Trial(n_topics, penalty, losses, scores))
        return float(losses.mean())

    def _mean_loss(self, test: Data, scores: Array) -> float:
        loss, units = self.training.problem.loss_function, self.training.targets.factors
        return float(np.average(loss.values(test.Y * units, scores * units), weights=test.weights))

    def walk(self, n_topics: int, scale: float) -> None:
        """From a typical penalty of the default grid, go down until the loss turns, or else go up."""
        losses = {_FIRST: self.run(n_topics, scale * RATIO**_FIRST)}
        for power in range(_FIRST + 1, _BOTTOM + 1):
            lowest, losses[power] = min(losses.values()), self.run(n_topics, scale * RATIO**power)
            # A curve can be flat at its top, where the model has not yet appeared.
            is_flat = power < _FLAT_UNTIL and abs(losses[power] - losses[_FIRST]) <= _WORTHWHILE * lowest
            if losses[power] >= (1 - _WORTHWHILE) * lowest - 1e-9 * losses[_FIRST] and not is_flat:
                break
        for power in range(_FIRST - 1, _TOP - 1, -1):
            if losses[power + 1] > min(losses.values()):
                break
            losses[power] = self.run(n_topics, scale * RATIO**power)

    def ordered(self) -> list[Trial]:
        """The trials from the simplest model on."""
        return sorted(self.trials, key=lambda trial: (trial.n_topics, -trial.penalty))

    def best(self) -> Trial:
        """The trial of the least mean loss; among ties, the simplest."""
        return min(self.ordered(), key=lambda trial: trial.losses.mean())

    def _held_out(self) -> Data:
        """The best trial's scores in place of X, for the test rows of all folds."""
        Y, weights = (
            np.vstack([getattr(fold.test, name) for fold in self.folds]) for name in ("Y", "weights")
        )
        return Data(np.vstack(self.best().scores), Y, weights)

    def log_loss(self) -> float:
        """That of the best trial's held-out scores for labels ±1, after any calibration."""
        (scores, labels, weights), (factors, shifts) = self._held_out(), self.calibration or (1.0, 0.0)
        return float(np.average(softplus(-labels * (factors * scores + shifts)), weights=weights))

    def constant_log_loss(self) -> float:
        """That of predicting each label's frequency."""
        _, labels, weights = self.training.data
        shares = np.average(labels > 0, axis=0, weights=weights)
        return float(np.average(entr(shares) + entr(1 - shares), weights=weights.sum(axis=0)))

    def calibrate(self) -> None:
        """Find the `calibration` that turns the best trial's held-out scores into log-odds.

        It is Platt's method: the labels are moved a little towards ½, so separable scores stay finite.
        """
        scores, labels, weights = self._held_out()
        weights = weights / weights[weights > 0].mean()
        positives, negatives = ((weights * (labels == sign)).sum(axis=0) for sign in (1, -1))
        shares = np.where(labels > 0, (positives + 1) / (positives + 2), 1 / (negatives + 2))

        def cross_entropy(parameters: Array) -> tuple[float, Array]:
            factors, shifts = parameters.reshape(2, -1)
            odds = factors * scores + shifts
            slopes = weights * (sigmoid(odds) - shares)
            gradient = np.concatenate([(slopes * scores).sum(axis=0), slopes.sum(axis=0)])
            return float((weights * (softplus(odds) - shares * odds)).sum()), gradient

        n_tasks = scores.shape[1]
        bounds = [(0.0, None)] * n_tasks + [
            (None, None) if self.training.settings.fit_intercept else (0.0, 0.0)
        ] * n_tasks
        found = minimize(
            cross_entropy, np.repeat([2.0, 0.0], n_tasks), jac=True, method="L-BFGS-B", bounds=bounds
        )
        self.calibration = found.x[:n_tasks], found.x[n_tasks:]


def results_table(trials: Sequence[Trial]) -> pd.DataFrame:
    """The estimators' `cv_results_`."""
    rows = [
        (f"{n_topics} topic{'s' * (n_topics > 1)}", n_topics, penalty, losses.mean(), losses.std())
        for n_topics, penalty, losses, _ in trials
    ]
    return pd.DataFrame(rows, columns=["model", "n_topics", "penalty", "mean_loss", "std_loss"])
