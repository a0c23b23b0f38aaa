"""Refusing at once what would take a conic solver more than about a minute."""

from collections.abc import Iterator

import numpy as np

from c2s_cvx._support.validation import Array, TooLargeError
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.symbolic.compression import cells

MAX_VARIABLES = 50_000
MAX_ENTRIES = 2_500_000
MAX_CONE_ROWS = 50_000  # under a loss other than the squared one, each row has cones of its own
MAX_WORK = 1e9
MAX_SEMIDEFINITE_SIDE = 100  # an interior-point iteration costs its sixth power


def require_small(problem: SumOfTerms) -> None:
    """Raise `TooLargeError` if the problem is past a limit."""
    terms = [term for term in problem.terms.values() if not term.removed]
    require_within("variables", sum(term.shape[0] * term.shape[1] for term in terms), MAX_VARIABLES)
    if not problem.loss_function.quadratic:
        require_within(f"rows of the {problem.loss} loss", problem.n_rows, MAX_CONE_ROWS)
    entries = problem.X.size * problem.n_outputs  # of a sparse matrix, those that are stored
    if (common := cells(problem)) is not None:
        entries = int(np.minimum(common.sizes, problem.n_features).sum()) * problem.n_features
    require_within("matrix entries", entries, MAX_ENTRIES)
    work = max(np.square(sides).sum() * row_width for sides, row_width in dense_blocks(problem))
    require_within("operations per iteration", work, MAX_WORK)


def require_within(what: str, size: float, limit: float, advice: str = "") -> None:
    """Raise `TooLargeError`, saying what to use instead, if `size` is above `limit`."""
    if size > limit:
        raise TooLargeError(
            f"this problem is too large for a conic solver: it needs {size:,.0f} {what}, and the limit is "
            f'{limit:,.0f}. Use method="fast", which gives the same certificate for every loss but the hinge'
            + advice
        )


def dense_blocks(problem: SumOfTerms) -> Iterator[tuple[Array, float]]:
    """Roughly the dense blocks of a factorisation: each term's groups, and the crossed terms together.

    Yields their sides, and the mean number of entries that a row of X has in them.
    """
    terms = {name: term for name, term in problem.terms.items() if not term.removed}
    largest = max(terms.values(), key=lambda term: term.shape[0] * term.shape[1], default=None)
    crossed, crossed_width = 0, 0.0
    for name, term in terms.items():
        row_width = problem.design.term_rows[name].stored.size / problem.X.shape[0]
        yield np.minimum(term.grouping.sizes, term.shape[0], dtype=float), row_width
        if largest and _cross(largest.grouping, term.grouping):
            crossed, crossed_width = crossed + term.shape[0] * term.shape[1], crossed_width + row_width
    yield np.array([min(crossed, problem.n_rows)], float), crossed_width


def _cross(one: Grouping, other: Grouping) -> bool:
    return one.parents(other) is None and other.parents(one) is None
