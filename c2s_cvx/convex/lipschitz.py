"""‖Z‖² for the design Z of (θ, P, U) together. Times the loss's curvature, it is the Lipschitz constant."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from c2s_cvx._support.validation import Array
from c2s_cvx.convex import spans
from c2s_cvx.convex.hierarchical import HierarchicalProblem


def _largest(problem: HierarchicalProblem, level: int) -> float:
    """The largest ‖XᵀX‖ among the groups of a level."""
    largest = 0.0
    for _, _, designs in spans.batches(problem, level, spans.root_weights(problem)):
        tall = designs if designs.shape[1] > designs.shape[2] else designs.mT
        largest = max(largest, float(np.linalg.eigvalsh(tall.mT @ tall).max()))
    return largest


def exact(problem: HierarchicalProblem) -> float:
    """The largest eigenvalue of ZZᵀ, by Lanczos iteration."""
    roots = spans.root_weights(problem)

    def product(vector: Array) -> Array:
        return roots * problem.fitted(*problem.correlations(roots * vector.ravel()))

    start = product(np.random.default_rng(0).standard_normal(problem.n_rows))
    if not (size := np.abs(start).max()):
        return 0.0
    if problem.n_rows <= 30:
        return float(np.linalg.eigvalsh([product(unit) for unit in np.eye(problem.n_rows)])[-1])
    # ARPACK's stopping rule is absolute for tiny eigenvalues, so bring them near 1.
    operator = LinearOperator((problem.n_rows,) * 2, lambda vector: product(vector) / size, dtype=np.float64)
    return float(size * eigsh(operator, k=1, v0=start / size, tol=1e-13, return_eigenvectors=False)[0])


def tight(problem: HierarchicalProblem) -> float:
    """ZZᵀ is a sum over the three blocks, so its norm is at most the sum of theirs."""
    return sum(_largest(problem, level) for level in range(3))


def paper(problem: HierarchicalProblem) -> float:
    """Proposition 2 of Yang et al."""
    return 3 * problem.n_tasks * (problem.n_tasks + problem.n_attributes + 1) ** 0.5 * _largest(problem, 2)


KINDS = {"exact": exact, "tight": tight, "paper": paper}
