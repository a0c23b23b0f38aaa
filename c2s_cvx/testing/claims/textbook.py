"""The penalties and losses as a textbook states them, written apart from the classes that they test."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr, xlogy

from c2s_cvx._support.validation import Array
from c2s_cvx.losses import Hinge, Huber, Logistic, Loss, Poisson, Squared
from c2s_cvx.penalties import L1, BlockL2, FeatureL2, FeatureMax, GroupL2, Nuclear, Penalty


def _blocks(penalty: Any, W: Array) -> list[Array]:
    return [W[penalty.blocks == block].ravel() for block in np.unique(penalty.blocks)]


# The parts of W that a penalty adds up, the order of the norm taken of each, and that of its dual norm.
_PENALTIES: dict[type, tuple[Callable[[Any, Array], Any], Any, Any]] = {
    L1: (lambda _, W: W.reshape(-1, 1), 1, np.inf),
    FeatureL2: (lambda _, W: W, 2, 2),
    GroupL2: (lambda _, W: W.T, 2, 2),
    BlockL2: (_blocks, 2, 2),
    FeatureMax: (lambda _, W: W, np.inf, 1),
    Nuclear: (lambda _, W: [W], "nuc", 2),
}


def _sizes(penalty: Penalty, W: Array, dual: bool) -> tuple[Array, Array]:
    """The norm or dual norm of each part, and its weight."""
    parts, *orders = _PENALTIES[type(penalty)]
    sizes = np.array([np.linalg.norm(part, orders[dual]) for part in parts(penalty, W)])
    weights = getattr(penalty, "weights", None)
    return sizes, np.ones(len(sizes)) if weights is None else weights


def norm(penalty: Penalty, W: Array) -> float:
    """The weighted sum of the parts' norms."""
    return float(np.dot(*_sizes(penalty, W, dual=False)))


def dual_norm(penalty: Penalty, G: Array) -> float:
    """The largest of the parts' dual norms, each over its weight, which must be positive."""
    return float(np.divide(*_sizes(penalty, G, dual=True)).max())


def distance_beyond(penalty: Penalty, G: Array) -> float:
    """The distance from G to the matrices whose dual norm is at most the penalty's strength."""
    parts, _, order = _PENALTIES[type(penalty)]
    weights, squares = _sizes(penalty, G, dual=True)[1], 0.0
    for part, weight in zip(parts(penalty, G), weights, strict=True):
        radius = penalty.strength * weight if weight else 0.0
        if part.ndim == 2:  # the spectral ball
            excess = np.linalg.svdvals(part) - radius
        elif order == 1:
            excess = np.minimum(np.abs(part), _water_level(np.abs(part), radius))
        else:
            excess = np.linalg.norm(part, order) - radius
        squares += np.square(np.maximum(excess, 0.0)).sum()
    return float(np.sqrt(squares))


def _water_level(sizes: Array, radius: float) -> float:
    """By bisection, the least level above which the sizes hold no more than `radius`."""
    low, high = 0.0, float(sizes.max())
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if np.maximum(sizes - middle, 0.0).sum() > radius else (low, middle)
    return high


class Formulas(NamedTuple):
    """A loss ℓ(f), its dual function −ℓ*(−ν) = min ℓ(f) + νf, and the range where that is finite."""

    value: Callable[[Array], Array]
    dual_value: Callable[[Array], Array]
    lowest: Array | float = -np.inf
    highest: Array | float = np.inf


def formulas(loss: Loss, y: Array) -> Formulas:
    """A built-in loss at these targets."""
    label_range = np.minimum(y, 0.0), np.maximum(y, 0.0)
    match loss:
        case Squared():
            return Formulas(lambda f: (y - f) ** 2, lambda nu: nu * y - nu**2 / 4)
        case Huber(threshold=delta):
            return Formulas(
                lambda f: np.where(abs(y - f) <= delta, (y - f) ** 2, 2 * delta * abs(y - f) - delta**2),
                lambda nu: nu * y - nu**2 / 4,
                -2 * delta,
                2 * delta,
            )
        case Logistic():
            return Formulas(
                lambda f: np.logaddexp(0.0, -y * f), lambda nu: entr(nu * y) + entr(1 - nu * y), *label_range
            )
        case Hinge():
            return Formulas(lambda f: np.maximum(1 - y * f, 0.0), lambda nu: nu * y, *label_range)
        case Poisson():
            return Formulas(
                lambda f: np.exp(f) - y * f + xlogy(y, y) - y,
                lambda nu: xlogy(y, y) + entr(y - nu) - nu,
                highest=y,
            )
    raise ValueError(f"{loss!r} is not a built-in loss")
