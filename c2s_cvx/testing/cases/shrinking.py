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
from c2s_cvx.penalties import BlockL2, SumOfNorms
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.testing.cases.data import is_fair, strength_levels
from c2s_cvx.testing.cases.declarations import (
    ROW_OPTIONS,
    argument_name,
    rebuilt,
    restricted,
    row_grouping,
    with_weights,
)
from c2s_cvx.testing.cases.models import (
    Model,
    feature_set_of_columns,
    finest_cells,
    places_in_cells,
    shares_rows,
)
from c2s_cvx.testing.cases.recipes import by_task

Fails = Callable[[Any], bool | None]  # None where it cannot tell, as when its budget is spent

_PATIENCE = 12  # removals in a row that may fail before smaller ones are tried
_SUBSTITUTES = {0.0: 0.01, np.inf: 10.0}  # shares of `lambda_max` that stand in for these strengths
_MUCH_SMALLER = 0.7  # of the loss at zero: below it, SPLIT's penalties are tried in proportion too


def shrink(subject: Any, reducer: "Reducer", fails: Fails) -> tuple[Any, list[str]]:
    """A smaller input that still fails, and the traits without which it does not."""
    subject, _ = _plainest(subject, reducer, fails)
    before = None
    while reducer.sizes(subject) != before:
        before = reducer.sizes(subject)
        for dimension in before:
            subject = _shortest(subject, reducer, dimension, fails)
    subject, needs = _plainest(subject, reducer, fails)
    rounded = _buildable(reducer.rounded(subject, digits) for digits in (1, 2, 4))
    return next(filter(fails, rounded), subject), needs


def _buildable(candidates: Iterable[Any]) -> Iterator[Any]:
    """The candidates until one cannot be built. A user's penalty may raise anything for another shape."""
    with suppress(Exception):
        yield from candidates


def _plainest(subject: Any, reducer: "Reducer", fails: Fails) -> tuple[Any, list[str]]:
    outcomes: dict[str, bool | None] = {}
    while untried := [pair for pair in _buildable(reducer.plainer(subject)) if pair[0] not in outcomes]:
        trait, candidate = untried[0]
        outcomes[trait] = fails(candidate)
        subject = candidate if outcomes[trait] else subject
    return subject, [trait for trait, failed in outcomes.items() if failed is False]


def _shortest(subject: Any, reducer: "Reducer", dimension: str, fails: Fails) -> Any:
    """Remove halves, then quarters, and so on down to single positions."""
    size = chunk = reducer.sizes(subject)[dimension]
    while chunk := chunk // 2:
        start = misses = 0
        while max(start, chunk) < size and misses < _PATIENCE:
            kept = np.delete(np.arange(size), slice(start, start + chunk))
            if smaller := next(filter(fails, _buildable(reducer.restricted(subject, dimension, kept))), None):
                subject = smaller
                size = reducer.sizes(subject)[dimension]
                misses = 0
            else:
                start += chunk
                misses += 1
    return subject


def _significant(values: Any, digits: int) -> Any:
    """The nearest numbers that print with this many digits."""
    if sparse.issparse(values):
        return type(values)((_significant(values.data, digits), values.indices, values.indptr), values.shape)
    return None if values is None else np.char.mod(f"%.{digits}g", values).astype(float)[()]


def _unit_of(values: Array) -> float:
    """The power of ten by which these values are far from 1, or 1 if they are not."""
    orders = round(np.log10(abs(values).max() or 1.0))
    return 10.0**orders if abs(orders) > 1 else 1.0


class ProblemReducer:
    """Cuts down problems of one model, to others of that model whose solution can fairly be asked for."""

    def __init__(self, model: Model, exact_fits: bool) -> None:
        self.model = model
        self.exact_fits = exact_fits

    def sizes(self, subject: Problem) -> dict[str, int]:
        """The size of each dimension, in the order in which to shrink them."""
        return _sizes(subject)

    def admits(self, subject: Problem) -> bool:
        """Whether a solver can fairly be asked to solve this input."""
        return is_fair(subject, self.exact_fits)

    def restricted(self, subject: Problem, dimension: str, kept: Indices) -> Iterator[Problem]:
        """Inputs with only these positions of that dimension."""
        for smaller in _cut(subject, dimension, kept):
            yield _with_shares_of(subject, smaller)  # this tends to keep the same weights in use
            yield smaller

    def plainer(self, subject: Problem) -> Iterator[tuple[str, Problem]]:
        """Each unusual trait of the input, with the input that lacks it."""
        X = subject.X
        loss = subject.loss_function
        terms = dict(subject.terms)
        is_intercept = ((X == 1).sum(axis=0) == X.shape[0]) & ("ones" in self.model.feature_sets)
        x_unit = _unit_of(X * ~is_intercept)
        y_unit = _unit_of(subject.y) if loss.of_residual else 1.0
        if not x_unit == y_unit == 1:
            ordinary = rebuilt(
                subject,
                X=X / np.where(is_intercept, 1.0, x_unit),
                y=subject.y / y_unit,
                offset=None if subject.offset is None else subject.offset / y_unit,
                terms={name: term._replace(ridge=term.ridge / x_unit**2) for name, term in terms.items()},
                loss=Huber(loss.threshold / y_unit) if isinstance(loss, Huber) else loss,
            )
            yield "units far from 1", _with_shares_of(subject, ordinary)
        cells = finest_cells(subject)
        if (np.diff(cells) < 0).any():
            order = np.argsort(cells, kind="stable")
            yield "rows not sorted by group", restricted(subject, order)
        numbered = {name: term._replace(grouping=_numbered(term.grouping)) for name, term in terms.items()}
        if any(term.grouping.labels != subject.groups[name] for name, term in numbered.items()):
            yield "ids other than 0, 1, 2, ...", rebuilt(subject, terms=numbered)
        for name in ROW_OPTIONS:
            if getattr(subject, name) is not None:
                yield name, subject.replace(**{name: None})
        for name, kind in self.model.extensions:
            if name in terms and np.any(getattr(terms[name], kind)):
                absent: Any = {kind: None}
                yield (
                    argument_name(subject, name, kind),
                    rebuilt(subject, terms=terms | {name: terms[name]._replace(**absent)}),
                )
        for value, share in _SUBSTITUTES.items():
            if value in subject.strengths.values():
                levels = strength_levels(subject)
                strengths = {name: share * levels[name] for name in levels if terms[name].strength == value}
                yield f"a strength of {value:g}", subject.replace(strengths=strengths)

    def rounded(self, subject: Problem, digits: int) -> Problem:
        """The input with this many significant digits."""
        terms = {}
        for name, term in subject.terms.items():
            penalty = term.penalty and term.penalty.with_strength(_significant(term.strength, digits))
            if isinstance(penalty, SumOfNorms):
                penalty = with_weights(penalty, _significant(penalty.weights, digits))
            terms[name] = term._replace(penalty=penalty, **_rounded(term, digits, "ridge", "scales"))
        return rebuilt(subject, terms=terms, **_rounded(subject, digits, "X", "y", *ROW_OPTIONS))


def _rounded(owner: Any, digits: int, *names: str) -> dict[str, Any]:
    return {name: _significant(getattr(owner, name), digits) for name in names}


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


def _sizes(problem: Problem) -> dict[str, int]:
    return {name: numbers.max() + 1 for name, numbers in _dimensions(problem).items()}


def _cut(problem: Problem, dimension: str, kept: Indices) -> Iterator[Problem]:
    """The problem with only these positions of a dimension, if each feature set and a matrix Y remain."""
    sets = feature_set_of_columns(problem)
    if dimension == "features":
        if np.isin(sets, sets[kept]).all():
            yield restricted(problem, features=kept)
    elif dimension != "outputs":
        yield restricted(problem, np.isin(_dimensions(problem)[dimension], kept))
    elif len(kept) > 1:
        yield restricted(problem, outputs=kept)


def _with_shares_of(original: Problem, changed: Problem) -> Problem:
    """The changed problem, with each strength at the share of `lambda_max` that it has in the original."""
    old, new = map(strength_levels, (original, changed))
    return changed.replace(
        strengths={name: each * new[name] / old[name] for name, each in original.strengths.items()}
    )


class SplitReducer:
    """Like `ProblemReducer`. The rows are cut as those of one term by task, whose blocks are the views."""

    def sizes(self, subject: SplitProblem) -> dict[str, int]:
        return _sizes(_as_one_term(subject)) | {"topics": subject.n_topics}

    def admits(self, subject: SplitProblem) -> bool:
        return subject.null_objective > 0

    def restricted(self, subject: SplitProblem, dimension: str, kept: Indices) -> Iterator[SplitProblem]:
        if dimension == "topics":
            yield subject.with_topics(len(kept))
            return
        for rows in _cut(_as_one_term(subject), dimension, kept):
            smaller = _with_rows_of(subject, rows)
            yield smaller
            share = smaller.null_objective / subject.null_objective
            if share < _MUCH_SMALLER:
                yield smaller.with_penalties(*share * _penalties(subject))

    def plainer(self, subject: SplitProblem) -> Iterator[tuple[str, SplitProblem]]:
        rows = _as_one_term(subject)
        x_unit, y_unit = map(_unit_of, (rows.X, rows.y))
        if not x_unit == y_unit == 1:
            factor = np.cbrt(y_unit / x_unit)  # by which each of A, B and H shrinks
            penalties = _penalties(subject) * factor ** [subject.p, subject.q, 2] / y_unit**2
            ordinary = _with_rows_of(subject, rebuilt(rows, X=rows.X / x_unit, y=rows.y / y_unit))
            yield "units far from 1", ordinary.with_penalties(*penalties)
        if subject.sample_weight is not None:
            yield "sample_weight", subject.replace(sample_weight=None)

    def rounded(self, subject: SplitProblem, digits: int) -> SplitProblem:
        rows = _as_one_term(subject)
        short = _with_rows_of(subject, rebuilt(rows, **_rounded(rows, digits, "X", "y", "sample_weight")))
        return short.with_penalties(*_significant(_penalties(subject), digits))


def _penalties(problem: SplitProblem) -> Array:
    return np.array([problem.lambda1, problem.lambda2, problem.eta])


def _as_one_term(problem: SplitProblem) -> Problem:
    views = BlockL2(1.0, np.arange(problem.n_views).repeat(problem.view_sizes))
    term = Term(views, by=np.arange(problem.n_tasks).repeat(problem.rows.counts))
    return Problem(
        np.concatenate(problem.Xs), problem.rows.y, {"W": term}, sample_weight=problem.rows.weights
    )


def _with_rows_of(problem: SplitProblem, rows: Problem) -> SplitProblem:
    term: Any = rows.terms["W"]
    arrays = by_task(term.grouping.index, rows.X, rows.y, rows.sample_weight, problem.rows.shared)
    return problem.replace(**arrays, view_sizes=np.bincount(term.penalty.blocks))


class ProxReducer:
    """Like `ProblemReducer`, for the arguments of a proximal operator."""

    def sizes(self, subject: dict[str, Any]) -> dict[str, int]:
        return dict(zip(("features", "columns"), subject["z"].shape, strict=True))

    def admits(self, subject: dict[str, Any]) -> bool:
        return True

    def restricted(self, subject: dict[str, Any], dimension: str, kept: Indices) -> Iterator[Any]:
        yield subject | {"z": subject["z"].take(kept, axis=int(dimension == "columns"))}

    def plainer(self, subject: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        unit = _unit_of(subject["z"])
        if unit != 1:
            threshold = subject["threshold"] / unit ** (2 - subject.get("r", 1))
            yield "units far from 1", subject | {"z": subject["z"] / unit, "threshold": threshold}

    def rounded(self, subject: dict[str, Any], digits: int) -> Any:
        return subject | {name: _significant(subject[name], digits) for name in ("z", "threshold")}


Reducer = ProblemReducer | SplitReducer | ProxReducer
