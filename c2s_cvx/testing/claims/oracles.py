"""Slow and plain computations, which owe nothing to the formulas that they are compared with.

The penalties, the losses and the dual problem are as a textbook states them: on a dense X, with no care for
rounding or for speed.
"""

from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr, huber, kl_div, log_expit

from c2s_cvx._support.validation import Array
from c2s_cvx.convex.objective.terms import BoundTerm
from c2s_cvx.convex.problem import Problem
from c2s_cvx.losses import Hinge, Huber, Logistic, Loss, Poisson, Squared
from c2s_cvx.penalties import L1, BlockL2, FeatureMax, GroupL2, Nuclear, Penalty


def design(problem: Problem) -> list[Array]:
    """For each term, the fitted values' derivative in each weight: an array of (features, groups, rows)."""
    return [
        problem.rows.dense().T[term.columns, None] * np.eye(term.shape[1])[:, term.grouping.index]
        for term in problem.terms.values()
    ]


def hessian_spectrum(problem: Problem) -> tuple[Array, Array]:
    """Eigenvalues, largest first, and eigenvectors of the Hessian at zero, where a loss bends most."""
    Z = np.hstack(design(problem)) * np.sqrt(problem.curvature_at(0 * problem.y))
    _, values, vectors = np.linalg.svd(np.concatenate(Z).T, full_matrices=False)
    return values**2, vectors.reshape(-1, *Z.shape[:2])


def quadratic_tail(weights: Array, level: float) -> float:
    """P(Σ weights·χ²(1) > level) for a level above the mean, to about eight digits however small it is.

    The moment generating function is inverted along a ray that leaves the real axis near the saddle point.
    """
    if not weights.any():
        return 0.0
    weights, level = weights / weights.max(), level / weights.max()

    def exponent(z: np.ndarray) -> np.ndarray:
        return -0.5 * np.log(1 - 2 * z[:, None] * weights).sum(axis=1) - z * level - np.log(z)

    trials = 0.5 / (1 + np.logspace(-4, 3, 60))
    steps = np.exp(np.arange(-30, 7, 0.1) + 3j * np.pi / 8) / max(level, 1e-300) ** 0.5
    return float(
        0.1 / np.pi * (np.exp(exponent(trials[exponent(trials).argmin()] + steps)) * steps).sum().imag
    )


def scalar_search(cost: Callable[[Array], Array], shape: tuple[int, ...] = ()) -> Array:
    """The positive x that minimises each entry of cost(x), if it has one dip: to about seven digits."""
    centre = np.zeros(shape)
    for width in 100 * 0.1 ** np.arange(10):
        grid = np.linspace(centre - width, centre + width, 21)
        centre = cost(np.exp(grid)).argmin(axis=0).choose(grid)
    return np.exp(centre)


def _parts(penalty: Any, W: Array) -> Iterator[tuple[Array, float]]:
    """The parts of W whose norms a penalty adds up, each with its weight. By default they are its rows."""
    parts: Any = W
    match penalty:
        case L1():
            parts = W.ravel()
        case GroupL2():
            parts = W.T
        case BlockL2():
            parts = [W[penalty.blocks == block] for block in np.unique(penalty.blocks)]
        case Nuclear():
            parts = np.linalg.svdvals(W)
    weights = getattr(penalty, "weights", None)
    return zip(parts, repeat(1.0) if weights is None else weights, strict=False)


def norm(penalty: Penalty, W: Array) -> float:
    """The weighted sum of the parts' norms."""
    order = np.inf if isinstance(penalty, FeatureMax) else None
    return sum(weight * float(np.linalg.norm(part, order)) for part, weight in _parts(penalty, W))


def _beyond(penalty: Penalty, G: Array) -> Iterator[Any]:
    """What each part of G holds beyond the ball on which its dual norm is at most the strength."""
    for part, weight in _parts(penalty, G):
        radius = penalty.strength * weight if weight else 0.0
        if isinstance(penalty, FeatureMax):  # the level above which the sizes hold no more than the radius
            excesses = np.cumsum(np.sort(abs(part))[::-1]) - radius  # of the largest one, two, ... together
            yield from np.minimum(abs(part), max(excesses / np.arange(1, len(part) + 1)))
        else:
            yield np.linalg.norm(part) - radius


class Formulas(NamedTuple):
    """A loss ℓ(f), its dual function −ℓ*(−ν) = min ℓ(f) + νf, and the range where that is finite."""

    value: Callable[[Any], Array]
    dual_value: Callable[[Array], Array]
    lowest: Array | float = -np.inf
    highest: Array | float = np.inf


def formulas(loss: Loss, y: Array) -> Formulas:
    """A built-in loss at these targets."""
    label_range = np.minimum(y, 0.0), np.maximum(y, 0.0)
    match loss:
        case Squared() | Huber():
            delta = getattr(loss, "threshold", np.inf)
            return Formulas(
                lambda f: 2 * huber(delta, y - f), lambda nu: nu * y - nu**2 / 4, -2 * delta, 2 * delta
            )
        case Logistic():
            return Formulas(
                lambda f: -log_expit(y * f), lambda nu: entr(nu * y) + entr(1 - nu * y), *label_range
            )
        case Hinge():
            return Formulas(lambda f: np.maximum(1 - y * f, 0.0), lambda nu: nu * y, *label_range)
        case Poisson():
            return Formulas(
                lambda f: kl_div(y, np.exp(f)),
                lambda nu: entr(y - nu) - entr(y) - nu,
                highest=y,
            )
    raise ValueError(f"{loss!r} is not a built-in loss")


def distance(term: BoundTerm, G: Array, ridge: float) -> float:
    """How far G = Xᵀν is from the ball of the term's dual norm, on the features that have this ridge."""
    G = G * (term.ridge_column == ridge) * (1.0 if term.scales is None else term.scales[:, None])
    if term.nonnegative:
        G = np.maximum(G, 0.0)
    return float(
        np.linalg.norm(G if term.penalty is None else np.maximum(list(_beyond(term.penalty, G)), 0.0))
    )
