"""Everything that differs between losses. Each method works row by row, without sample weights.

A problem takes a loss by name or as an object. Only `Huber` has a parameter.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import factorial, inf
from typing import Any, ClassVar

import numpy as np

from c2s_cvx._support.validation import Array, choice, number, require_nonnegative

__all__ = ["Hinge", "Huber", "Logistic", "Loss", "Poisson", "SmoothLoss", "Squared"]

_TINY = float(np.finfo(np.float64).tiny)
_LARGEST_EXPONENT = 709.0  # eˣ overflows soon after
_SERIES_RANGE = 0.25  # within it, the terms below give eˣ − 1 − x to the last digit
_SERIES = [1 / factorial(power) for power in range(13, 1, -1)]


class Loss(ABC):
    """A convex loss ℓ(y, f) ≥ 0 of the target y and the fitted value f.

    Attributes
    ----------
    name : str
    quadratic : bool
        Whether ℓ is (y − f)², so that rows can be compressed and one Newton step is exact.
    of_residual : bool
        Whether ℓ depends on y − f alone.
    binary : bool
        Whether the targets are the labels −1 and +1.
    """

    name: ClassVar[str]
    quadratic: ClassVar[bool] = False
    of_residual: ClassVar[bool] = False
    binary: ClassVar[bool] = False

    def check_targets(self, name: str, y: Array) -> None:
        """Raise ValueError if the loss is not defined for these targets."""
        if self.binary and (wrong := np.abs(y) != 1).any():
            index = tuple(np.argwhere(wrong)[0])
            place = "row " + ", column ".join(map(str, index))
            raise ValueError(
                f"{name} has {y[index]:g} at {place}: the {self.name} loss needs labels -1 and +1"
            )

    @abstractmethod
    def values(self, y: Array, fitted: Array) -> Array:
        """ℓ(y, f)."""

    @abstractmethod
    def dual(self, y: Array, fitted: Array) -> Array:
        """ν = −∂ℓ/∂f: the optimal dual point, if f is optimal."""

    @abstractmethod
    def admissible(self, y: Array, dual: Array) -> Array:
        """The nearest ν at which the conjugate ℓ*(−ν) is finite. Shrinking it towards 0 keeps it so."""

    @abstractmethod
    def mobility(self, y: Array, dual: Array) -> Array:
        """How freely an admissible ν may move. It vanishes at the ends of the admissible range, only."""

    @abstractmethod
    def mismatch(self, y: Array, fitted: Array, dual: Array) -> Array:
        """ℓ(y, f) + ℓ*(−ν) + νf ≥ 0 for admissible ν: the loss's share of a duality gap."""

    @abstractmethod
    def steepest(self, y: Array, fitted: Array, dual: Array, radius: Array) -> Array:
        """A bound on the size of ∂ℓ/∂f within `radius` of f, given `dual` at f."""

    @abstractmethod
    def expression(self, y: Array, fitted: Any, weights: Array | None = None) -> Any:
        """The summed loss as a CVXPY expression."""

    def escape(self, y: Array) -> Array | None:
        """Per row, the sign of the direction in which ℓ falls for ever, or 0. None if it never does."""
        return None


class SmoothLoss(Loss):
    """A loss with a continuous slope. `max_curvature` bounds its second derivative, and may be infinite."""

    max_curvature: ClassVar[float]

    @abstractmethod
    def curvature(self, y: Array, fitted: Array) -> Array:
        """∂²ℓ/∂f²."""

    @abstractmethod
    def divergence(self, y: Array, fitted: Array, change: Array) -> Array:
        """ℓ(f + Δ) − ℓ(f) − ℓ'(f)Δ, accurate however small Δ is."""

    def steepest(self, y: Array, fitted: Array, dual: Array, radius: Array) -> Array:
        return np.abs(dual) + self.max_curvature * radius


def _weighted_sum(cp: Any, rows: Any, weights: Array | None) -> Any:
    return cp.sum(rows if weights is None else cp.multiply(weights, rows))


@dataclass(frozen=True)
class Squared(SmoothLoss):
    """(y − f)², with no ½.

    Examples
    --------
    >>> Squared().values(np.array([3.0]), np.array([1.0]))
    array([4.])
    """

    name = "squared"
    quadratic = of_residual = True
    max_curvature = 2.0

    def values(self, y: Array, fitted: Array) -> Array:
        return np.square(y - fitted)

    def dual(self, y: Array, fitted: Array) -> Array:
        return 2.0 * (y - fitted)

    def admissible(self, y: Array, dual: Array) -> Array:
        return dual

    def mobility(self, y: Array, dual: Array) -> Array:
        return np.ones(y.shape)

    def mismatch(self, y: Array, fitted: Array, dual: Array) -> Array:
        return np.square(y - fitted - 0.5 * dual)

    def curvature(self, y: Array, fitted: Array) -> Array:
        return np.full(y.shape, 2.0)

    def divergence(self, y: Array, fitted: Array, change: Array) -> Array:
        return np.square(change)

    def expression(self, y: Array, fitted: Any, weights: Array | None = None) -> Any:
        import cvxpy as cp

        return cp.sum_squares(y - fitted if weights is None else cp.multiply(np.sqrt(weights), y - fitted))


@dataclass(frozen=True)
class Huber(SmoothLoss):
    """r² for a residual r up to the threshold δ in size, and 2δ|r| − δ² beyond.

    Parameters
    ----------
    threshold : float
        δ, in the units of y. ``loss="huber"`` takes 1.

    Examples
    --------
    >>> Huber(2.0).values(np.array([1.0, 5.0]), np.zeros(2))
    array([ 1., 16.])
    """

    threshold: float = 1.0

    name = "huber"
    of_residual = True
    max_curvature = 2.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "threshold", number("the Huber threshold", self.threshold))

    def _clipped(self, residual: Array) -> Array:
        return np.minimum(np.maximum(residual, -self.threshold), self.threshold)

    def values(self, y: Array, fitted: Array) -> Array:
        residual = y - fitted
        clipped = self._clipped(residual)
        return clipped * (2.0 * residual - clipped)

    def dual(self, y: Array, fitted: Array) -> Array:
        return 2.0 * self._clipped(y - fitted)

    def admissible(self, y: Array, dual: Array) -> Array:
        return 2.0 * self._clipped(0.5 * dual)

    def mobility(self, y: Array, dual: Array) -> Array:
        return 1.0 - np.square(dual / (2.0 * self.threshold))

    def mismatch(self, y: Array, fitted: Array, dual: Array) -> Array:
        residual = y - fitted
        clipped = self._clipped(residual)
        return (clipped - 0.5 * dual) * (2.0 * residual - clipped - 0.5 * dual)

    def curvature(self, y: Array, fitted: Array) -> Array:
        return np.where(np.abs(y - fitted) <= self.threshold, 2.0, 0.0)

    def divergence(self, y: Array, fitted: Array, change: Array) -> Array:
        residual = y - fitted
        clipped = self._clipped(residual)
        shift = residual - clipped - change
        clipped_shift = np.clip(shift, -self.threshold - clipped, self.threshold - clipped)
        return clipped_shift * (2.0 * shift - clipped_shift)

    def expression(self, y: Array, fitted: Any, weights: Array | None = None) -> Any:
        import cvxpy as cp

        return _weighted_sum(cp, cp.huber(y - fitted, self.threshold), weights)


class _MarginLoss(Loss):
    """A loss of the margin y·f for labels ±1. Its dual points are ν = y·α with 0 ≤ α ≤ 1."""

    binary = True

    def admissible(self, y: Array, dual: Array) -> Array:
        return y * np.minimum(np.maximum(y * dual, 0.0), 1.0)

    def mobility(self, y: Array, dual: Array) -> Array:
        return y * dual * (1.0 - y * dual)


def softplus(values: Array) -> Array:
    """log(1 + eˣ) without overflow; several times faster than `np.logaddexp`."""
    return np.maximum(values, 0.0) + np.log1p(np.exp(-np.abs(values)))


def sigmoid(values: Array) -> Array:
    """1 / (1 + e⁻ˣ) without overflow, and to full relative accuracy where it is tiny."""
    return 1.0 / (1.0 + np.exp(np.minimum(-values, _LARGEST_EXPONENT)))


@dataclass(frozen=True)
class Logistic(_MarginLoss, SmoothLoss):
    """log(1 + exp(−y·f)), for labels ±1.

    Examples
    --------
    >>> Logistic().values(np.array([1.0]), np.zeros(1)).round(4)
    array([0.6931])
    """

    name = "logistic"
    max_curvature = 0.25

    def values(self, y: Array, fitted: Array) -> Array:
        return softplus(-y * fitted)

    def dual(self, y: Array, fitted: Array) -> Array:
        return y * sigmoid(-y * fitted)

    def mismatch(self, y: Array, fitted: Array, dual: Array) -> Array:
        """KL(α ‖ p) with p = sigmoid(−y·f), from log p: a floor on p would be wrong at large margins."""
        margin = y * fitted
        alpha = y * dual
        wrong = alpha * (np.log(np.maximum(alpha, _TINY)) + softplus(margin))
        return wrong + (1 - alpha) * (np.log1p(-np.minimum(alpha, 1 - 1e-16)) + softplus(-margin))

    def curvature(self, y: Array, fitted: Array) -> Array:
        tail = np.exp(-np.abs(fitted))
        return tail / np.square(1.0 + tail)

    def divergence(self, y: Array, fitted: Array, change: Array) -> Array:
        direct = self.values(y, fitted + change) - self.values(y, fitted) + self.dual(y, fitted) * change
        # The curvature a third of the way along makes the Taylor series exact to third order.
        series = 0.5 * self.curvature(y, fitted + change / 3) * np.square(change)
        return np.where(np.abs(change) < 1e-3, series, direct)

    def expression(self, y: Array, fitted: Any, weights: Array | None = None) -> Any:
        import cvxpy as cp

        return _weighted_sum(cp, cp.logistic(-cp.multiply(y, fitted)), weights)

    def escape(self, y: Array) -> Array:
        return y


@dataclass(frozen=True)
class Hinge(_MarginLoss):
    """max(0, 1 − y·f), for labels ±1. It has a kink, so it is solved through CVXPY only.

    Examples
    --------
    >>> Hinge().values(np.array([1.0, -1.0]), np.array([2.0, 2.0]))
    array([0., 3.])
    """

    name = "hinge"

    def values(self, y: Array, fitted: Array) -> Array:
        return np.maximum(1.0 - y * fitted, 0.0)

    def dual(self, y: Array, fitted: Array) -> Array:
        return y * (y * fitted < 1.0)

    def mismatch(self, y: Array, fitted: Array, dual: Array) -> Array:
        slack = 1.0 - y * fitted
        return np.maximum(slack, 0.0) - y * dual * slack

    def steepest(self, y: Array, fitted: Array, dual: Array, radius: Array) -> Array:
        return np.where(y * fitted - radius <= 1.0, 1.0, 0.0)

    def expression(self, y: Array, fitted: Any, weights: Array | None = None) -> Any:
        import cvxpy as cp

        return _weighted_sum(cp, cp.pos(1 - cp.multiply(y, fitted)), weights)


def _exp(values: Array) -> Array:
    """eˣ, and infinity without a warning where that overflows."""
    with np.errstate(over="ignore"):
        return np.exp(values)


def _exp_remainder(values: Array) -> Array:
    """eˣ − 1 − x, without cancellation near 0."""
    near = np.clip(values, -_SERIES_RANGE, _SERIES_RANGE)
    return np.where(near == values, np.square(near) * np.polyval(_SERIES, near), _exp(values) - 1.0 - values)


@dataclass(frozen=True)
class Poisson(SmoothLoss):
    """eᶠ − y·f + y·log y − y, for counts y ≥ 0: half the deviance, which is never negative.

    Examples
    --------
    >>> Poisson().values(np.array([0.0, 1.0]), np.zeros(2))
    array([1., 0.])
    """

    name = "poisson"
    max_curvature = inf

    def check_targets(self, name: str, y: Array) -> None:
        require_nonnegative(name, y)

    def values(self, y: Array, fitted: Array) -> Array:
        excess = fitted - np.log(np.where(y > 0, y, 1.0))
        below_one = y * _exp_remainder(np.minimum(excess, 1.0))
        return np.where((y > 0) & (excess < 1.0), below_one, _exp(fitted) - y * (1.0 + excess))

    def dual(self, y: Array, fitted: Array) -> Array:
        return y - _exp(fitted)

    def admissible(self, y: Array, dual: Array) -> Array:
        return np.minimum(dual, y)

    def mobility(self, y: Array, dual: Array) -> Array:
        return y - dual

    def mismatch(self, y: Array, fitted: Array, dual: Array) -> Array:
        return self.values(y - dual, fitted)

    def steepest(self, y: Array, fitted: Array, dual: Array, radius: Array) -> Array:
        return np.abs(dual) + _exp(fitted + radius) * np.minimum(radius, 1.0)

    def curvature(self, y: Array, fitted: Array) -> Array:
        return _exp(fitted)

    def divergence(self, y: Array, fitted: Array, change: Array) -> Array:
        near = _exp(fitted) * _exp_remainder(np.minimum(change, 1.0))
        return np.where(change < 1.0, near, self.values(_exp(fitted), fitted + change))

    def expression(self, y: Array, fitted: Any, weights: Array | None = None) -> Any:
        import cvxpy as cp

        # Measured from log y, the cones' arguments are near 0 however large the counts are.
        scale = np.where(y > 0, y, 1.0)
        excess = fitted - np.log(scale)
        return _weighted_sum(cp, cp.multiply(scale, cp.exp(excess)) - cp.multiply(y, excess) - y, weights)

    def escape(self, y: Array) -> Array:
        return np.where(y == 0, -1.0, 0.0)


SMOOTH_LOSSES: dict[str, SmoothLoss] = {
    loss.name: loss for loss in (Squared(), Logistic(), Huber(), Poisson())
}
LOSSES: dict[str, Loss] = {**SMOOTH_LOSSES, Hinge.name: Hinge()}


def as_loss(loss: str | Loss) -> Loss:
    """The loss of this name, or the object itself."""
    if isinstance(loss, Loss):
        return loss
    choice("loss", loss, LOSSES)
    return LOSSES[loss]
