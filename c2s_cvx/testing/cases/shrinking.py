"""Making a failing input small and plain.

This works on the numbers themselves, so it serves named cases and drawn problems alike.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.terms import Term
from c2s_cvx.convex.problem import Problem
from c2s_cvx.losses import Huber
from c2s_cvx.penalties import BlockL2
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.testing.cases.models import (
    ROW_OPTIONS,
    Model,
    argument_name,
    columns_of_ones,
    feature_set_of_columns,
    finest_cells,
    lambdas_of,
    places_in_cells,
    rebuilt,
    restricted,
    row_grouping,
    shares_rows,
)
from c2s_cvx.testing.cases.recipes import by_task, is_fair, split_levels, strength_levels

Fails = Callable[[Any], bool | None]  # None where it cannot tell, as when its budget is spent

_PATIENCE = 12  # removals that may fail before smaller ones are tried
_SUBSTITUTES = {0.0: 0.01, np.inf: 10.0}  # shares of `lambda_max` that stand in for these strengths
_DIGITS = (1, 2, 4)  # to which the numbers are rounded at the end, the fewest first


def shrink(problem: Problem | SplitProblem, scope: Any, fails: Fails) -> list[str]:
    """Try ever smaller and plainer problems in scope. The last one that `fails` is the result.

    Returns the traits without which it does not fail.
    """
    model = getattr(scope, "model", Model(()))
    if isinstance(problem, SplitProblem):
        fewer_topics = map(problem.with_topics, range(1, problem.n_topics))
        split = next(filter(fails, fewer_topics), problem)
        return shrink(_as_one_term(split), scope, lambda rows: fails(_with_rows(split, rows)))

    def fairly_fails(candidate: Problem) -> bool | None:
        # The user's penalty or reference may not fit it, or it may be too large to judge.
        with suppress(Exception):
            return fails(candidate) if is_fair(candidate, scope.exact_fits) else None
        return None

    before = None
    while problem is not before:
        before = problem
        problem, needs = _plainest(problem, model, fairly_fails)
        for dimension in _dimensions(problem):
            problem = _shortest(problem, dimension, fairly_fails)
    any(map(fairly_fails, _buildable(_rounded(problem, digits) for digits in _DIGITS)))
    return needs


def _buildable(candidates: Iterable[Any]) -> Iterator[Any]:
    """The candidates until one cannot be built. A user's penalty may raise anything for another shape."""
    with suppress(Exception):
        yield from candidates


def _plainest(problem: Problem, model: Model, fails: Fails) -> tuple[Problem, list[str]]:
    """The problem without the traits that its failure does not need, and those that it does."""
    needs = []
    for trait, candidate in _buildable(_plainer(problem, model)):
        match fails(candidate):
            case True:
                return _plainest(candidate, model, fails)
            case False:
                needs.append(trait)
    return problem, needs


def _shortest(problem: Problem, dimension: str, fails: Fails) -> Problem:
    """Remove halves, then quarters, and so on down to single positions."""
    length = _dimensions(problem)[dimension].max() + 1
    while length := length // 2:
        for part in np.unique(_dimensions(problem)[dimension] // length)[:_PATIENCE]:
            while smaller := next(filter(fails, _buildable(_cut(problem, dimension, length, part))), None):
                problem = smaller
    return problem


def _significant(values: Any, digits: int) -> Any:
    """The nearest numbers that print with this many digits."""
    if sparse.issparse(values):
        return type(values)((_significant(values.data, digits), values.indices, values.indptr), values.shape)
    return None if values is None else np.char.mod(f"%.{digits}g", values).astype(float)[()]


def _unit_of(values: Array) -> float:
    """The power of ten by which these values are far from 1, or 1 if they are not."""
    orders = round(np.log10(abs(values).max() or 1.0))
    return 10.0**orders if abs(orders) > 1 else 1.0


def _plainer(problem: Problem, model: Model) -> Iterator[tuple[str, Problem]]:
    """Each unusual trait of the problem, with the problem that lacks it."""
    X = problem.X
    loss = problem.loss_function
    terms = dict(problem.terms)
    is_intercept = columns_of_ones(problem) & ("ones" in model.feature_sets)
    x_unit = _unit_of(X * ~is_intercept)
    y_unit = _unit_of(problem.y) if loss.of_residual else 1.0
    if not x_unit == y_unit == 1:
        ordinary = rebuilt(
            problem,
            X=X / np.where(is_intercept, 1.0, x_unit),
            y=problem.y / y_unit,
            offset=None if problem.offset is None else problem.offset / y_unit,
            terms={name: term._replace(ridge=term.ridge / x_unit**2) for name, term in terms.items()},
            loss=Huber(loss.threshold / y_unit) if isinstance(loss, Huber) else loss,
        )
        yield "units far from 1", _with_shares_of(problem, ordinary)
    cells = finest_cells(problem)
    if (np.diff(cells) < 0).any():
        yield "rows not sorted by group", restricted(problem, np.argsort(cells, kind="stable"))
    numbered = {name: term._replace(grouping=_numbered(term.grouping)) for name, term in terms.items()}
    if any(term.grouping.labels != problem.groups[name] for name, term in numbered.items()):
        yield "ids other than 0, 1, 2, ...", rebuilt(problem, terms=numbered)
    for name in ROW_OPTIONS:
        if getattr(problem, name) is not None:
            yield name, problem.replace(**{name: None})
    for name, kind in model.extensions:
        if name in terms and np.any(getattr(terms[name], kind)):
            absent: Any = {kind: None}
            without = terms | {name: terms[name]._replace(**absent)}
            yield argument_name(problem, name, kind), rebuilt(problem, terms=without)
    for value, share in _SUBSTITUTES.items():
        if value in problem.strengths.values():
            levels = strength_levels(problem)
            strengths = {name: share * levels[name] for name in levels if terms[name].strength == value}
            yield f"a strength of {value:g}", problem.replace(strengths=strengths)


def _rounded(problem: Problem, digits: int) -> Problem:
    """The problem with this many significant digits in its rows and strengths."""
    rows = {name: _significant(getattr(problem, name), digits) for name in ("X", "y", *ROW_OPTIONS)}
    strengths = {name: _significant(strength, digits) for name, strength in problem.strengths.items()}
    return rebuilt(problem, **rows).replace(strengths=strengths)


def _numbered(grouping: Grouping) -> Grouping:
    return Grouping(grouping.index, tuple(np.unique(key, return_inverse=True)[1] for key in grouping.keys))


def _dimensions(problem: Problem) -> dict[str, Indices]:
    """The number of each feature, each output, and each row in every dimension. Shared rows get one."""
    groups = {f"groups of {name}": row_grouping(problem, term).index for name, term in problem.terms.items()}
    rows = places_in_cells(finest_cells(problem)) if shares_rows(problem) else np.arange(len(problem.y))
    return {
        "features": np.arange(problem.n_features),
        "outputs": np.arange(problem.n_outputs),
        **groups,
        "rows": rows,
    }


def _cut(problem: Problem, dimension: str, length: int, part: int) -> Iterator[Problem]:
    """The problem without one part of a dimension, if each feature set and a matrix Y remain."""
    kept = _dimensions(problem)[dimension] // length != part
    if kept.any() and not kept.all():
        smaller = restricted(problem, **{dimension if dimension in ("features", "outputs") else "rows": kept})
        has_every_set = feature_set_of_columns(smaller).max() == feature_set_of_columns(problem).max()
        if has_every_set and smaller.y.ndim == problem.y.ndim:
            yield _with_shares_of(problem, smaller)  # this tends to keep the same weights in use
            yield smaller


def _with_shares_of(original: Problem, changed: Problem) -> Problem:
    """The changed problem, with each strength at the share of `lambda_max` that it has in the original."""
    old, new = map(strength_levels, (original, changed))
    return changed.replace(
        strengths={name: each * new[name] / old[name] for name, each in original.strengths.items()}
    )


def _as_one_term(problem: SplitProblem) -> Problem:
    """SPLIT's rows as those of one term by task, whose blocks are the views. That is how they are cut."""
    term = Term(
        BlockL2(1.0, problem.penalty.view_of), by=np.arange(problem.n_tasks).repeat(problem.rows.counts)
    )
    return Problem(
        np.concatenate(problem.Xs), problem.rows.y, {"W": term}, sample_weight=problem.rows.weights
    )


def _with_rows(problem: SplitProblem, rows: Problem) -> SplitProblem:
    """SPLIT on other rows, with its penalties in proportion, and short."""
    term: Any = rows.terms["W"]
    arrays = by_task(term.grouping.index, rows.X, rows.y, rows.sample_weight, problem.rows.shared)
    other = problem.replace(**arrays, view_sizes=np.bincount(term.penalty.blocks))
    shares = lambdas_of(problem) / split_levels(problem)
    return other.with_penalties(*_significant(shares * split_levels(other), 2))
