"""Where a solve begins. Zero is always a local minimum, so the start decides much."""

import numpy as np

from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.validation import Array

_RIDGE = 0.1  # relative to the mean diagonal of XᵀX


def ridge_fits(problem: SplitProblem) -> Array:
    """A lightly regularised least-squares Θ, each task on its own."""
    rows = problem.rows
    targets = [rows.y.reshape(problem.n_tasks, -1).T] if rows.shared else [y[:, None] for y in problem.ys]
    fits = []
    for X, Y in zip(rows.designs, targets, strict=True):
        wide = len(X) < problem.n_features
        gram = X @ X.T if wide else X.T @ X
        gram[np.diag_indices_from(gram)] += _RIDGE * np.trace(gram) / problem.n_features or 1.0
        fits.append(X.T @ np.linalg.solve(gram, Y) if wide else np.linalg.solve(gram, X.T @ Y))
    return problem.n_views * np.hstack(fits)


def spectral_start(problem: SplitProblem, Theta: Array) -> tuple[Array, Array]:
    """(W, H) from the leading singular vectors of Θ, rotated so that W is as sparse as may be."""
    left, values, right = np.linalg.svd(Theta, full_matrices=False)
    rank = min(problem.n_topics, np.count_nonzero(values > 1e-12 * values[0]))
    W, H = np.zeros(problem.shape_of("W")), np.zeros(problem.shape_of("H"))
    if rank:
        loadings = left[:, :rank] * (values[:rank] / values[0])
        rotation = _quartimax(loadings)
        W[:, :rank], H[:rank] = values[0] * loadings @ rotation, rotation.T @ right[:rank]
    return problem.penalty.balance(W, H)


def _quartimax(loadings: Array) -> Array:
    """The rotation that maximises the sum of fourth powers."""
    rotation, reached = np.eye(loadings.shape[1]), 0.0
    for _ in range(30):
        rotated = loadings @ rotation
        left, values, right = np.linalg.svd(loadings.T @ (rotated * rotated * rotated))
        rotation, previous, reached = left @ right, reached, values.sum()
        if reached <= previous * (1 + 1e-3):
            break
    return rotation
