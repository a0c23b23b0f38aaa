"""Solving without the penalties that are below rounding level, which would defeat every solver.

That may be a whole term's, or its penalty on one huge column, such as a raw time stamp.
"""

from collections.abc import Callable

import numpy as np

from c2s_cvx._support.validation import Mask
from c2s_cvx.convex.certificate import certify_point
from c2s_cvx.convex.certificate.separation import SeparableError, require_minimiser
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import BoundTerm
from c2s_cvx.convex.solution import Outcome

_NEGLIGIBLE = 1e-10  # a strength, relative to the largest correlation that a column could have
_FREED = "\0"  # ends the name of the term that takes over another's huge columns


def negligible_features(problem: SumOfTerms) -> dict[str, Mask]:
    """For each term that has any, the features on which its penalty is negligible."""
    largest = problem.rows.column_norms * np.linalg.norm(problem.dual_at(np.zeros(problem.n_rows)))
    found = {
        name: term.strength < _NEGLIGIBLE * term.unscaled(largest[term.columns, None])[:, 0]
        for name, term in problem.terms.items()
        if term.strength
    }
    return {name: features for name, features in found.items() if features.any()}


def solve_without(
    problem: SumOfTerms,
    negligible: dict[str, Mask],
    solve: Callable[[SumOfTerms, float], Outcome],
    tol: float,
) -> Outcome | None:
    """The answer with those features free, judged on the true problem. None if there is then no minimiser."""
    easier = _freed(problem, negligible)
    try:
        require_minimiser(easier)
    except SeparableError:
        return None
    outcome = solve(easier, tol / 2)
    point = {name: outcome.point[name].copy() for name in problem.terms}
    for name, features in negligible.items():
        if not features.all():
            point[name][features] = outcome.point[name + _FREED]
    return outcome._replace(
        point=point,
        certificate=certify_point(problem, point, outcome.certificate.dual, tol),
        stages=("negligible penalties dropped", *outcome.stages),
    )


def _freed(problem: SumOfTerms, negligible: dict[str, Mask]) -> SumOfTerms:
    """A term keeps its shape, whatever its penalty, with columns of zeros in place of those it gives up."""
    import scipy.sparse

    terms, width = dict(problem.terms), problem.n_features
    for name, features in negligible.items():
        term, count = terms[name], int(features.sum())
        if features.all():
            terms[name] = term.with_strength(0.0)
            continue
        terms[name + _FREED] = BoundTerm(
            term.grouping,
            (count, term.shape[1]),
            features=term.columns[features],
            nonnegative=term.nonnegative,
        )
        zeros = problem.n_features + np.cumsum(features) - 1
        terms[name] = term._replace(features=np.where(features, zeros, term.columns))
        width = max(width, problem.n_features + count)
    X = problem.X
    if width > problem.n_features:
        terms = {name: term._replace(features=term.columns) for name, term in terms.items()}
        if problem.rows.is_sparse:
            X = scipy.sparse.csr_array((X.data, X.indices, X.indptr), (X.shape[0], width))
        else:
            X = np.pad(X, ((0, 0), (0, width - problem.n_features)))
    data = problem.data._replace(rows=Rows(X, problem.n_outputs))
    return SumOfTerms.from_parts(data, terms, problem.loss_function)
