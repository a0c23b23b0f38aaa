"""Everything that differs between losses. Each method works row by row, without sample weights."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array

_TINY = float(np.finfo(np.float64).tiny)


class Loss(ABC):
    """A convex loss ℓ(y, f) of the target y and the fitted value f."""

    name: str

    @abstractmethod
    def check_targets(self, name: str, y: Array) -> None:
        """Raise ValueError if the loss is not defined for these targets."""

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
    def mismatch(self, y: Array, fitted: Array, dual: Array) -> Array:
        """ℓ(y, f) + ℓ*(−ν) + νf ≥ 0 for admissible ν: the loss's share of a duality gap."""

    @abstractmethod
    def expression(self, y: Array, fitted: Any, weights: Array | None = None) -> Any:
        """The summed loss as a CVXPY expression."""


class SmoothLoss(Loss):
    """A loss with a bounded second derivative."""

    max_curvature: float

    @abstractmethod
    def curvature(self, y: Array, fitted: Array) -> Array:
        """∂²ℓ/∂f²."""

    @abstractmethod
    def divergence(self, y: Array, fitted: Array, change: Array) -> Array:
        """ℓ(f + Δ) − ℓ(f) − ℓ'(f)Δ, accurate however small Δ is."""


class Squared(SmoothLoss):
    """(y − f)², with no ½."""

    name = "squared"
    max_curvature = 2.0

    def check_targets(self, name: str, y: Array) -> None:
        """Any real target will do."""

    def values(self, y: Array, fitted: Array) -> Array:
        return np.square(y - fitted)

    def dual(self, y: Array, fitted: Array) -> Array:
        return 2.0 * (y - fitted)

    def admissible(self, y: Array, dual: Array) -> Array:
        return dual

    def mismatch(self, y: Array, fitted: Array, dual: Array) -> Array:
        return np.square(y - fitted - 0.5 * dual)

    def curvature(self, y: Array, fitted: Array) -> Array:
        return np.full(y.shape, 2.0)

    def divergence(self, y: Array, fitted: Array, change: Array) -> Array:
        return np.square(change)

    def expression(self, y: Array, fitted: Any, weights: Array | None = None) -> Any:
        import cvxpy as cp

        return cp.sum_squares(y - fitted if weights is None else cp.multiply(np.sqrt(weights), y - fitted))


class _MarginLoss(Loss):
    """A loss of the margin y·f for labels ±1. Its dual points are ν = y·α with 0 ≤ α ≤ 1."""

    def check_targets(self, name: str, y: Array) -> None:
        if (wrong := np.abs(y) != 1).any():
            index = tuple(np.argwhere(wrong)[0])
            raise ValueError(
                f"{name} has {y[index]:g} at row {index[0]}: the {self.name} loss needs labels -1 and +1"
            )

    def admissible(self, y: Array, dual: Array) -> Array:
        return y * np.minimum(np.maximum(y * dual, 0.0), 1.0)

    def expression(self, y: Array, fitted: Any, weights: Array | None = None) -> Any:
        import cvxpy as cp

        rows = self._atom(cp, cp.multiply(y, fitted))
        return cp.sum(rows if weights is None else cp.multiply(weights, rows))

    @abstractmethod
    def _atom(self, cp: Any, margin: Any) -> Any: ...


def softplus(values: Array) -> Array:
    """log(1 + eˣ) without overflow; several times faster than `np.logaddexp`."""
    return np.maximum(values, 0.0) + np.log1p(np.exp(-np.abs(values)))


def sigmoid(values: Array) -> Array:
    """1 / (1 + e⁻ˣ) without overflow, and to full relative accuracy where it is tiny."""
    return 1.0 / (1.0 + np.exp(np.minimum(-values, 709.0)))


class Logistic(_MarginLoss, SmoothLoss):
    """log(1 + exp(−y·f))."""

    name = "logistic"
    max_curvature = 0.25

    def values(self, y: Array, fitted: Array) -> Array:
        return softplus(-y * fitted)

    def dual(self, y: Array, fitted: Array) -> Array:
        return y * sigmoid(-y * fitted)

    def mismatch(self, y: Array, fitted: Array, dual: Array) -> Array:
        """KL(α ‖ p) with p = sigmoid(−y·f), from log p: a floor on p would be wrong at large margins."""
        margin, alpha = y * fitted, y * dual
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

    def _atom(self, cp: Any, margin: Any) -> Any:
        return cp.logistic(-margin)


class Hinge(_MarginLoss):
    """max(0, 1 − y·f). It has a kink, so `dual` is one subgradient of many."""

    name = "hinge"

    def values(self, y: Array, fitted: Array) -> Array:
        return np.maximum(1.0 - y * fitted, 0.0)

    def dual(self, y: Array, fitted: Array) -> Array:
        return y * (y * fitted < 1.0)

    def mismatch(self, y: Array, fitted: Array, dual: Array) -> Array:
        slack = 1.0 - y * fitted
        return np.maximum(slack, 0.0) - y * dual * slack

    def _atom(self, cp: Any, margin: Any) -> Any:
        return cp.pos(1 - margin)


SMOOTH_LOSSES: dict[str, SmoothLoss] = {"squared": Squared(), "logistic": Logistic()}
LOSSES: dict[str, Loss] = {**SMOOTH_LOSSES, "hinge": Hinge()}
