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
from c2s_cvx.penalties import L1, BlockL2, FeatureL2, FeatureMax, GroupL2, Nuclear, Penalty


def design(problem: Problem) -> Array:
    """Z of shape (features, columns of [θ P U], rows): the fitted values' derivative in each weight."""
    members = [np.eye(term.shape[1])[:, term.grouping.index] for term in problem.terms.values()]
    return problem.X.T[:, None] * np.vstack(members)


def hessian_spectrum(problem: Problem) -> tuple[Array, Array]:
    """Eigenvalues, largest first, and eigenvectors of the Hessian at zero, where a loss bends most."""
    Z = design(problem) * np.sqrt(problem.curvature_at(0 * problem.y))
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


# The parts of W that a penalty adds up, and the order of the norm taken of each.
_PENALTIES: dict[type, tuple[Callable[[Any, Array], Any], Any]] = {
    L1: (lambda _, W: W.reshape(-1, 1), 2),
    FeatureL2: (lambda _, W: W, 2),
    GroupL2: (lambda _, W: W.T, 2),
    BlockL2: (lambda own, W: [W[own.blocks == block] for block in np.unique(own.blocks)], "fro"),
    FeatureMax: (lambda _, W: W, np.inf),
    Nuclear: (lambda _, W: [W], "nuc"),
}


def _parts(penalty: Any, W: Array) -> Iterator[tuple[Array, float]]:
    """Each part, and its weight."""
    weights = getattr(penalty, "weights", None)
    return zip(
        _PENALTIES[type(penalty)][0](penalty, W), repeat(1.0) if weights is None else weights, strict=False
    )


def norm(penalty: Penalty, W: Array) -> float:
    """The weighted sum of the parts' norms."""
    order = _PENALTIES[type(penalty)][1]
    return sum(weight * float(np.linalg.norm(part, order)) for part, weight in _parts(penalty, W))


def _beyond(penalty: Penalty, G: Array) -> Iterator[Any]:
    """What each part of G holds beyond the ball on which its dual norm is at most the strength."""
    for part, weight in _parts(penalty, G):
        radius = penalty.strength * weight if weight else 0.0
        if isinstance(penalty, Nuclear):
            yield from np.linalg.svdvals(part) - radius
        elif isinstance(penalty, FeatureMax):  # the level above which the sizes hold no more than the radius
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


def distance(problem: Problem, term: BoundTerm, dual: Array, ridge: float) -> float:
    """How far Xᵀν is from the ball of the term's dual norm, on the features that have this ridge."""
    members = np.eye(term.shape[1])[term.grouping.index]
    G = problem.rows.dense()[:, term.columns].T * dual @ members
    G = G * (term.ridge_column == ridge) * (1.0 if term.scales is None else term.scales[:, None])
    if term.nonnegative:
        G = np.maximum(G, 0.0)
    return float(
        np.linalg.norm(G if term.penalty is None else np.maximum(list(_beyond(term.penalty, G)), 0.0))
    )
