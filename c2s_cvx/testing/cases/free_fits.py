"""What a small problem's free weights do on their own. Plain least squares answers that, with no solver."""

import numpy as np

from c2s_cvx._support.validation import Array, require_size
from c2s_cvx.convex.certificate.separation import SeparableError, require_minimiser
from c2s_cvx.convex.problem import Problem
from c2s_cvx.testing.cases.data import typical_size

_MAX_ENTRIES = 20_000_000
_CANCELLED = 1e-9  # a sum this far below its terms is rounding error


def strength_levels(problem: Problem) -> dict[str, float]:
    """Each term's `lambda_max`: exactly so for the squared loss or a free intercept, and nearly otherwise.

    Where that is 0, the level is of the size that it would have if nothing cancelled.
    """
    dual = problem.dual_at(np.zeros(problem.n_rows))
    unexplained = _unexplained(problem, problem.loss_function.dual(problem.y, np.zeros(problem.n_rows)))
    correlations, levels = problem.design.correlations(problem.weighted(unexplained)), {}
    for name, term in problem.terms.items():
        size = typical_size(problem.rows.column_norms[term.columns]) * typical_size(dual) or 1.0
        level = term.dual_norm(correlations[name])
        levels[name] = level if level > _CANCELLED * size else size
    return levels


def has_minimiser(problem: Problem) -> bool:
    """Whether the optimum is attained."""
    try:
        require_minimiser(problem)
    except SeparableError:
        return False
    return True


def may_fit_exactly(problem: Problem) -> bool:
    """False only if the free weights cannot bring the loss to 0, so that the optimum is above 0."""
    loss, counted = problem.loss_function, problem.weighted(np.ones(problem.n_rows)) > 0
    if loss.binary:  # a margin loss reaches 0, if ever, on labels that can be separated
        return not has_minimiser(problem.replace(loss="logistic"))
    if not (loss.of_residual or problem.y[counted].all()):
        return False
    best_fit = problem.y if loss.of_residual else np.log(np.where(counted, problem.y, 1.0))
    missed = _unexplained(problem, best_fit)[counted]
    return typical_size(missed) <= _CANCELLED * typical_size(best_fit[counted])


def _unexplained(problem: Problem, vector: Array) -> Array:
    """The residual of a weighted least-squares fit of a vector by the free weights."""
    columns = [
        problem.design.matrix(name).tocsc()[:, np.flatnonzero(free.ravel(order="F"))]
        for name, term in problem.terms.items()
        if (free := term.free_entries) is not None
    ]
    if not columns:
        return vector
    require_size("the free columns", (problem.n_rows, sum(part.shape[1] for part in columns)), _MAX_ENTRIES)
    design = np.hstack([part.toarray() for part in columns])
    sqrt_weights = np.sqrt(problem.weighted(np.ones(problem.n_rows)))
    lengths = np.linalg.norm(design, axis=0)
    design = design / np.where(lengths > 0, lengths, 1.0)
    return vector - design @ np.linalg.lstsq(design * sqrt_weights[:, None], vector * sqrt_weights)[0]
