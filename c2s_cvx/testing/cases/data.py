"""Random designs, targets and weights, awkward in one chosen way, and whether they make a fair problem."""

from dataclasses import dataclass
from math import log2
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.certificate.feasibility import free_entries
from c2s_cvx.convex.certificate.separation import SeparableError, require_minimiser
from c2s_cvx.convex.problem import Problem
from c2s_cvx.losses import Huber, Loss, as_loss
from c2s_cvx.testing.cases.declarations import free_columns
from c2s_cvx.testing.cases.models import places_in_cells

PLAIN_DESIGNS = ("gaussian", "integers", "sparse", "positive")
AWKWARD_DESIGNS = (
    "correlated", "scaled columns", "scaled tasks", "offset",
    "duplicate column", "constant column", "zero column", "zero task",
)  # fmt: skip
UNUSUAL_TARGETS = ("strong", "signs", "noise", "noiseless", "outlier", "offset", "zero task")
LABELS = ("sorted", "shuffled", "gapped", "text")
SAMPLE_WEIGHTS = ("uneven", "counts", "some zero")

# Beside a signal of size 1.
_NOISE = 0.3
_FAINT_NOISE = 0.003
_OUTLIER = 30.0
_OFFSET = 5.0
_HUBER_THRESHOLD = 0.25  # so that residuals lie on both sides of it
_LARGEST_LOG_RATE = 7.0  # counts of about a thousand
_CANCELLED = 1e-9  # a sum this far below its terms is rounding error


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What both models share. `orders` is how awkward the design is; the units are powers of ten."""

    seed: int = 0
    design: str = "gaussian"
    orders: float = 0
    targets: str = "noisy"
    x_unit: float = 0
    y_unit: float = 0
    loss: str | Loss = "squared"
    weights: str | None = None  # one of `SAMPLE_WEIGHTS`

    @property
    def loss_function(self) -> Loss:
        """The loss, with its threshold in the units of y."""
        loss = as_loss(self.loss)
        return Huber(loss.threshold * unit(self.y_unit)) if isinstance(loss, Huber) else loss

    def draw_design(self, random: np.random.Generator, task: Indices, features: int, shared: bool) -> Array:
        """X, in ordinary units. If `shared`, every task has the same rows."""
        X = random.standard_normal((len(task), features))
        spread = 10.0**self.orders
        column = random.integers(features)
        match self.design:
            case "integers":
                X = np.round(2 * X)
            case "sparse":
                X *= random.random(X.shape) < 0.5
            case "positive":
                X = np.abs(X)
            case "correlated":
                X[:, 1:] = X[:, :1] + X[:, 1:] / spread
            case "scaled columns":
                X *= spread ** random.permutation(np.linspace(-0.5, 0.5, features))
            case "scaled tasks":
                X *= spread ** random.permutation(np.linspace(-0.5, 0.5, task.max() + 1))[task, None]
            case "offset":
                X += spread
            case "duplicate column":
                X[:, column] = X[:, column - 1]
            case "paired columns":  # one pair is left if an intercept takes a column
                X[:, 1::2] = X[:, :-1:2]
            case "constant column":
                X[:, column] = 1.0
            case "zero column":
                X[:, column] = 0.0
            case "zero task":
                X[task == random.choice(task)] = 0.0
        return X[places_in_cells(task)] if shared else X

    def draw_targets(self, random: np.random.Generator, task: Indices, signal: Array) -> Array:
        """y, of the kind that the loss takes, and in its final units."""
        signal = signal / typical_size(signal)
        noise = random.standard_normal(len(signal))
        y = signal + _NOISE * noise
        match self.targets:
            case "strong":
                y = signal + _FAINT_NOISE * noise
            case "signs":
                y = np.sign(y)
            case "noise":
                y = noise
            case "noiseless":
                y = signal
            case "outlier":
                y[random.integers(len(y))] += _OUTLIER
            case "offset":
                y += _OFFSET
            case "zero task":
                y[task == random.choice(task)] = 0.0
            case "zero":
                y[:] = 0.0
        loss = self.loss_function
        if loss.binary:
            return np.where(y < 0, -1.0, 1.0)
        if not loss.of_residual:  # counts, whose logarithm follows the signal
            return np.round(np.exp(np.minimum(y, _LARGEST_LOG_RATE))) * ((y != 0) | (self.targets == "zero"))
        return y * (loss.threshold / _HUBER_THRESHOLD if isinstance(loss, Huber) else unit(self.y_unit))

    def draw_sample_weights(self, random: np.random.Generator, rows: int) -> Any:
        """Weights of the recipe's kind, not all zero."""
        if self.weights is None:
            return None
        weights = (
            1.0 * random.integers(1, 5, rows) if self.weights == "counts" else random.lognormal(size=rows)
        )
        if self.weights == "some zero":
            weights[1:] *= random.random(rows - 1) < 0.7
        return weights


def unit(orders: float) -> float:
    """The power of two nearest 10^orders. Scaling by it is exact, so dependent columns stay exactly so."""
    return 2.0 ** round(orders * log2(10))


def typical_size(values: Array) -> float:
    """The root mean square, or 1 where that is 0."""
    return float(np.sqrt(np.square(values).mean())) or 1.0


def strength_levels(problem: Problem) -> dict[str, float]:
    """Each penalty's `lambda_max`: exactly so for the squared loss or a free intercept, and nearly otherwise.

    Where that is 0, the level is of the size that it would have if nothing cancelled. No solver is used.
    """
    problem = problem.replace(strengths=dict.fromkeys(problem.strengths, 1.0))
    dual = problem.loss_function.dual(problem.targets, problem.predictor(np.zeros(problem.n_rows)))
    correlations = problem.design.correlations(problem.weighted(_unexplained(problem, dual)))
    levels = {}
    for name in problem.strengths:
        term = problem.terms[name]
        size = typical_size(problem.rows.column_norms[term.columns]) * typical_size(problem.weighted(dual))
        level = term.dual_norm(correlations[name])
        levels[name] = level if level > _CANCELLED * size else size
    return levels


def is_fair(problem: Problem, exact_fits: bool) -> bool:
    """Whether there is a minimiser and, unless `exact_fits` allows otherwise, an optimum above 0."""
    loss = problem.loss_function
    try:  # a margin loss reaches 0, if ever, on labels that can be separated
        require_minimiser(problem.replace(loss="logistic") if loss.binary and not exact_fits else problem)
    except SeparableError:
        return False
    counted = problem.row_weights > 0
    if exact_fits or loss.binary or not (loss.of_residual or problem.targets[counted].all()):
        return True
    best_fit = problem.targets if loss.of_residual else np.log(np.where(counted, problem.targets, 1.0))
    offset = problem.predictor(np.zeros(problem.n_rows))
    return bool(
        np.linalg.norm(_unexplained(problem, best_fit - offset)[counted])
        > _CANCELLED * np.linalg.norm([best_fit[counted], offset[counted]])
    )


def _unexplained(problem: Problem, vector: Array) -> Array:
    """The residual of a weighted least-squares fit of a vector by the free weights."""
    design = free_columns(problem, free_entries(problem))
    sqrt_weights = np.sqrt(problem.row_weights)
    lengths = np.linalg.norm(design, axis=0)
    design = design / np.where(lengths > 0, lengths, 1.0)
    return vector - design @ np.linalg.lstsq(design * sqrt_weights[:, None], vector * sqrt_weights)[0]
