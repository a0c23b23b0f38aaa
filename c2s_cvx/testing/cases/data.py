"""Random designs, targets and labels, awkward in one chosen way. Both models' recipes draw from here."""

from dataclasses import dataclass
from math import log2

import numpy as np

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.losses import Huber, Loss, as_loss

PLAIN_DESIGNS = ("gaussian", "integers", "sparse", "positive")
AWKWARD_DESIGNS = (
    "correlated", "scaled columns", "scaled tasks", "offset",
    "duplicate column", "constant column", "zero column", "zero task",
)  # fmt: skip
UNUSUAL_TARGETS = ("strong", "signs", "noise", "noiseless", "outlier", "offset", "zero task")
LABELS = ("sorted", "shuffled", "gapped", "text")
SAMPLE_WEIGHTS = ("uneven", "counts", "some zero")

# Beside a signal of size 1.
_NOISE, _FAINT_NOISE, _OUTLIER, _OFFSET = 0.3, 0.003, 30.0, 5.0
_HUBER_THRESHOLD = 0.25  # so that residuals lie on both sides of it
_LARGEST_LOG_RATE = 7.0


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

    def draw_design(self, random: np.random.Generator, task: Indices, features: int) -> Array:
        """X, in ordinary units."""
        X, spread = random.standard_normal((len(task), features)), 10.0**self.orders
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
            case "constant column":
                X[:, column] = 1.0
            case "zero column":
                X[:, column] = 0.0
            case "zero task":
                X[task == random.choice(task)] = 0.0
        return X

    def draw_targets(self, random: np.random.Generator, task: Indices, signal: Array) -> Array:
        """y, of the kind that the loss takes, and in its final units."""
        signal, noise = signal / (typical_size(signal) or 1.0), random.standard_normal(len(signal))
        y, loss = signal + _NOISE * noise, self.loss_function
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
        if loss.binary:
            return np.where(y < 0, -1.0, 1.0)
        if not loss.of_residual:  # counts, whose logarithm follows the signal
            return np.round(np.exp(np.minimum(y, _LARGEST_LOG_RATE))) * ((y != 0) | (self.targets == "zero"))
        return y * (loss.threshold / _HUBER_THRESHOLD if isinstance(loss, Huber) else unit(self.y_unit))


def unit(orders: float) -> float:
    """The power of two nearest 10^orders. Scaling by it is exact, so dependent columns stay exactly so."""
    return 2.0 ** round(orders * log2(10))


def typical_size(values: Array) -> float:
    """The root mean square."""
    return float(np.sqrt(np.square(values).mean()))


def draw_labels(random: np.random.Generator, kind: str, codes: Indices) -> np.ndarray:
    """A label of this kind for each code."""
    if kind in ("sorted", "shuffled"):
        return codes
    gapped = random.permutation(np.cumsum(random.integers(2, 9, codes.max() + 1)))[codes]
    return gapped if kind == "gapped" else np.char.add("id", gapped.astype(str))


def draw_sample_weights(random: np.random.Generator, kind: str | None, rows: int) -> Array | None:
    """Weights of this kind, not all zero."""
    if kind is None:
        return None
    weights = random.integers(1, 5, rows) if kind == "counts" else random.lognormal(size=rows)
    if kind == "some zero":
        weights[1:] *= random.random(rows - 1) < 0.7
    return weights.astype(np.float64)
