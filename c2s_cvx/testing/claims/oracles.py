"""Slow and plain computations, which owe nothing to the formulas that they are compared with."""

from collections.abc import Callable

import numpy as np

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.paper.problem import Blocks, HierarchicalProblem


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
    centre, grid = np.zeros(shape), np.linspace(-1, 1, 21).reshape(-1, *(1,) * len(shape))
    for width in 100 * 0.1 ** np.arange(10):
        centre = centre + width * grid.ravel()[cost(np.exp(centre + width * grid)).argmin(axis=0)]
    return np.exp(centre)
