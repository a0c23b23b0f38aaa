"""Slow and plain computations, which owe nothing to the formulas that they are compared with.

The penalties, the losses and the dual problem are as a textbook states them: on a dense X, with no care for
rounding or for speed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr, xlogy

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.objective.terms import BoundTerm
from c2s_cvx.convex.paper.problem import Blocks, HierarchicalProblem
from c2s_cvx.convex.problem import Problem
from c2s_cvx.losses import Hinge, Huber, Logistic, Loss, Poisson, Squared
from c2s_cvx.penalties import L1, BlockL2, FeatureL2, FeatureMax, GroupL2, Nuclear, Penalty


def flat(blocks: Blocks) -> Array:
    """θ, P and U as one vector."""
    return np.concatenate([block.ravel() for block in blocks])


def unflat(problem: HierarchicalProblem, vector: np.ndarray) -> Blocks:
    """The inverse of `flat`."""
    d = problem.n_features
    theta, P, U = np.split(vector.astype(float), [d, d * (1 + problem.n_attributes)])
    return theta, P.reshape(d, -1), U.reshape(d, -1)


def design(problem: HierarchicalProblem) -> Array:
    """The dense matrix Z for which the fitted values are Z @ flat(θ, P, U)."""
    X = problem.X
    spread = (
        (X[:, :, None] * np.eye(index.max() + 1)[index][:, None, :]).reshape(len(X), -1)
        for index in (problem.attribute_index, problem.task_index)
    )
    return np.hstack([X, *spread])


def groups(problem: HierarchicalProblem) -> list[list[Indices]]:
    """For each penalty, the columns of `design` in each of its groups."""
    theta, P, U = unflat(problem, np.arange(len(flat(problem.zeros()))))
    return [list(part.astype(np.intp)) for part in (theta[:, None], P, U.T)]


def hessian_spectrum(problem: HierarchicalProblem) -> tuple[Array, Array]:
    """Eigenvalues, largest first, and eigenvectors (rows) of the Hessian at zero, where a loss bends most."""
    curvature = problem.weighted(problem.smooth_loss.curvature(problem.y, np.zeros(problem.n_rows)))
    _, values, vectors = np.linalg.svd(np.sqrt(curvature)[:, None] * design(problem), full_matrices=False)
    return np.square(values), vectors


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
    grid = np.linspace(-1, 1, 21).reshape(-1, *(1,) * len(shape))
    for width in 100 * 0.1 ** np.arange(10):
        centre = centre + width * grid.ravel()[cost(np.exp(centre + width * grid)).argmin(axis=0)]
    return np.exp(centre)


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
    weights = _sizes(penalty, G, dual=True)[1]
    squares = 0.0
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
    """The least level above which the sizes hold no more than `radius`."""
    excesses = np.cumsum(np.sort(sizes)[::-1]) - radius  # of the largest one, two, ... together
    return max(0.0, *excesses / np.arange(1, len(sizes) + 1))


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


def dual_value(problem: Problem, dual: Array) -> float:
    """The dual function at a feasible ν: minus the conjugates of the loss and of the ridges."""
    loss = formulas(problem.loss_function, problem.y)
    total = problem.total(loss.dual_value(np.clip(problem.unweighted(dual), loss.lowest, loss.highest)))
    for term in problem.terms.values():
        for ridge in set(np.atleast_1d(term.ridge).tolist()) - {0.0}:
            total -= _distance(problem, term, dual, ridge) ** 2 / (4 * ridge)
    return total


def violations(problem: Problem, dual: Array) -> dict[str, float]:
    """For each term, how far ν is from its constraint. Features with a ridge have none."""
    return {name: _distance(problem, term, dual, 0.0) for name, term in problem.terms.items()}


def inadmissible(problem: Problem, dual: Array) -> float:
    """How far ν lies outside the range on which the loss's conjugate is finite, as a share of its size."""
    loss = formulas(problem.loss_function, problem.y)
    nearest = problem.weighted(np.clip(problem.unweighted(dual), loss.lowest, loss.highest))
    return float(np.abs(dual - nearest).max() / (np.abs(dual).max() or 1.0))


def _distance(problem: Problem, term: BoundTerm, dual: Array, ridge: float) -> float:
    """How far Xᵀν is from the ball of the term's dual norm, on the features that have this ridge."""
    members = np.eye(term.shape[1])[term.grouping.index]
    G = problem.rows.dense()[:, term.columns].T @ (dual[:, None] * members)
    G = G * (term.ridge_column == ridge) * (1.0 if term.scales is None else term.scales[:, None])
    if term.nonnegative:
        G = np.maximum(G, 0.0)
    return float(np.linalg.norm(G)) if term.penalty is None else distance_beyond(term.penalty, G)
