"""What libraries do to the columns unasked: fit an intercept, leave one out, or standardise."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from c2s_cvx._support.validation import Array
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.terms import BoundTerm, Point, Term
from c2s_cvx.convex.problem import Problem
from c2s_cvx.penalties import L1
from c2s_cvx.testing.cases.paper import group_name
from c2s_cvx.testing.verdicts.mistakes.mistake import Mistake, changed_terms, grouped_terms

_BISECTIONS = 60
_LARGEST_LINK = 40.0  # beyond it, a logit or a log rate changes no loss
_INTERCEPT = "\0intercept"  # a name that no term of the user's has


def other_intercepts(problem: Problem, point: Point) -> Iterator[Mistake]:
    """An intercept that the problem does not have, or its own one left out, penalised or miscalculated."""
    means, spreads = _moments(problem)
    own = [
        (name, row)
        for name, term in problem.terms.items()
        if (free := term.free_entries) is not None
        for row in np.flatnonzero(free.all(axis=1) & ((spreads == 0) & (means != 0))[term.columns])
    ]
    for name, row in own:
        yield from _own_intercept(problem, point, name, int(row), means)
    if own:
        return
    widened, whole = _with_ones(problem), Grouping.whole(problem.n_rows)
    groupings = {
        problem.terms[name].grouping: f" for each {group_name(problem, name)}"
        for name in grouped_terms(problem)
    }
    for grouping, scope in ({whole: ""} | groupings).items():
        clause = f"if an intercept is fitted{scope} as well, which the problem does not have"
        yield Mistake("fitted intercept", clause, *_with_intercept(widened, point, grouping))


def standardised_columns(problem: Problem, point: Point) -> Iterator[Mistake]:
    """Columns scaled to a common size, perhaps centred too, with the weights scaled back or not."""
    spreads, rows = _moments(problem)[1], problem.n_rows
    divisors = {
        "unit variance": spreads,
        "unit sample variance": spreads * np.sqrt(rows / max(rows - 1, 1)),
        "unit length": problem.rows.column_norms * (spreads > 0),
        "unit length after centring": spreads * np.sqrt(rows),
    }
    widened, whole = _with_ones(problem), Grouping.whole(rows)
    for size, divisor in divisors.items():
        factors = {
            name: 1 / np.where(divisor > 0, divisor, 1.0)[term.columns]
            for name, term in problem.terms.items()
        }
        terms = {name: _rescaled(term, factors[name]) for name, term in widened.terms.items()}
        scaled = widened.with_terms(terms)
        unmapped = {name: W * factors[name][:, None] for name, W in point.items()}
        for weights, ending in ((point, ""), (unmapped, ", and the weights are not scaled back")):
            yield Mistake(
                "standardised columns", f"if the columns are scaled to {size}{ending}", scaled, weights
            )
            clause = f"if the columns are centred and scaled to {size}, with an intercept{ending}"
            yield Mistake("standardised columns", clause, *_with_intercept(scaled, weights, whole))


def _moments(problem: Problem) -> tuple[Array, Array]:
    """Each column's mean and standard deviation. That of a constant column is exactly 0."""
    X = problem.X
    means, ranges = X.mean(axis=0), X.max(axis=0) - X.min(axis=0)
    if problem.rows.is_sparse:
        variances = np.maximum(np.square(problem.rows.column_norms) / problem.n_rows - np.square(means), 0.0)
        return means, np.sqrt(variances) * (ranges.toarray() > 0)
    return means, X.std(axis=0) * (ranges > 0)


def _rescaled(term: BoundTerm, factors: Array) -> BoundTerm:
    return term._replace(scales=factors if term.scales is None else factors * term.scales)


def _on_columns(problem: Problem, X: object) -> Problem:
    terms = {name: term._replace(features=term.columns) for name, term in problem.terms.items()}
    return Problem(X, problem.y, terms, loss=problem.loss_function, sample_weight=problem.sample_weight)


def _with_ones(problem: Problem) -> Problem:
    """The same problem, with a last column of ones that no term uses."""
    stack = sparse.hstack if problem.rows.is_sparse else np.hstack
    return _on_columns(problem, stack([problem.X, np.ones((problem.n_rows, 1))]))


def _with_intercept(widened: Problem, point: Point, grouping: Grouping) -> tuple[Problem, Point]:
    """The problem with a free intercept per group, and the point with the best such intercepts."""
    intercept = Term(by=grouping, features=[widened.n_features - 1])
    shifts = _best_shifts(widened, widened.design.fitted(point), grouping)
    return widened.with_terms({**widened.terms, _INTERCEPT: intercept}), point | {_INTERCEPT: shifts[None, :]}


def _best_shifts(problem: Problem, fitted: Array, grouping: Grouping) -> Array:
    """For each group, the constant that it is best to add to its fitted values."""
    loss = problem.loss_function
    if loss.quadratic:  # the weighted mean of the residuals
        totals = np.bincount(grouping.index, problem.sample_weight)
        sums = np.bincount(grouping.index, problem.weighted(problem.y - fitted))
        return sums / np.where(totals > 0, totals, np.inf)
    reach = np.abs(problem.y - fitted).max() if loss.of_residual else np.abs(fitted).max() + _LARGEST_LINK
    shifts = np.zeros(grouping.count)
    for _ in range(_BISECTIONS):
        reach /= 2
        shifts += reach * np.sign(
            np.bincount(grouping.index, problem.dual_at(fitted + shifts[grouping.index]))
        )
    return shifts


def _own_intercept(problem: Problem, point: Point, name: str, row: int, means: Array) -> Iterator[Mistake]:
    term = problem.terms[name]
    column = term.columns[row]
    if not point[name][row].any():
        without = _on_columns(problem, problem.X * (np.arange(problem.n_features) != column))
        yield Mistake("missing intercept", f"if there is no intercept: feature {column} is left out", without)
    for other, strength in problem.strengths.items() if term.penalty is None else ():
        clause = f"if the intercept is penalised, at the strength of {other}"
        yield from changed_terms("penalised intercept", clause, problem, {name: {"penalty": L1(strength)}})
    refitted = point[name].copy()
    refitted[row] += _best_shifts(problem, problem.design.fitted(point), term.grouping) / means[column]
    clause = "once its intercept is put right; it may be that of centred columns, or never returned"
    yield Mistake("wrong intercept", clause, point=point | {name: refitted})
