"""‖Z‖² for the design Z of all terms together. Times the loss's curvature, it is the Lipschitz constant."""

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.convex.objective.batches import batches
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms

_FEW_ROWS = 30  # Lanczos iteration needs more than this


def constant(problem: SumOfTerms, squared_norm: float) -> float:
    """The Lipschitz constant of the loss's gradient, for a design of this squared norm."""
    curvature = getattr(problem.loss_function, "max_curvature", np.inf)
    if curvature == np.inf:
        raise ValueError(
            f"the {problem.loss} loss has no bound on its curvature, and so no Lipschitz constant"
        )
    return curvature * squared_norm


def of_term(problem: SumOfTerms, name: str) -> float:
    """The largest ‖XᵀX‖ among one term's groups."""
    largest, X = 0.0, problem.design.term_rows[name].dense()
    for _, _, designs in batches(X, problem.terms[name].grouping.index, _sqrt_weights(problem)):
        tall = designs if designs.shape[1] > designs.shape[2] else designs.mT
        largest = max(largest, float(np.linalg.eigvalsh(tall.mT @ tall).max()))
    return largest


def exact(problem: SumOfTerms) -> float:
    """The largest eigenvalue of ZZᵀ, by Lanczos iteration."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    sqrt_weights, design = _sqrt_weights(problem), problem.design

    def product(vector: Array) -> Array:
        return sqrt_weights * design.fitted(design.correlations(sqrt_weights * vector.ravel()))

    start = product(np.random.default_rng(0).standard_normal(problem.n_rows))
    if not (size := np.abs(start).max()):
        return 0.0
    if problem.n_rows <= _FEW_ROWS:
        return float(np.linalg.eigvalsh([product(unit) for unit in np.eye(problem.n_rows)])[-1])
    # ARPACK's stopping rule is absolute for tiny eigenvalues, so bring them near 1.
    operator = LinearOperator((problem.n_rows,) * 2, lambda vector: product(vector) / size, dtype=np.float64)
    return float(size * eigsh(operator, k=1, v0=start / size, tol=1e-13, return_eigenvectors=False)[0])


def tight(problem: SumOfTerms) -> float:
    """ZZᵀ is a sum over the terms, so its norm is at most the sum of theirs."""
    return sum(of_term(problem, name) for name in problem.terms)


def _sqrt_weights(problem: SumOfTerms) -> Array:
    return np.sqrt(problem.weighted(np.ones(problem.n_rows)))
