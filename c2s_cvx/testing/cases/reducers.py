"""How problems are cut down. Each smaller problem is still of the same model."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.objective.terms import Term
from c2s_cvx.convex.problem import Problem
from c2s_cvx.files.split import SETTINGS
from c2s_cvx.losses import Huber
from c2s_cvx.penalties import SumOfNorms
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.testing.cases import free_fits
from c2s_cvx.testing.cases.declarations import Declaration, relabelled, restricted, with_weights
from c2s_cvx.testing.cases.models import Model, feature_set_of_columns, finest_cells
from c2s_cvx.testing.cases.paper import argument_name, declaration_type
from c2s_cvx.testing.cases.shrinking import Reducer, significant, unit_of

_SUBSTITUTES = {0.0: 0.01, np.inf: 10.0}  # shares of `lambda_max` that stand in for these strengths


class ProblemReducer(Reducer):
    """Cuts down problems of one model. Unless `exact_fits` allows it, never to one whose optimum is 0."""

    def __init__(self, model: Model, exact_fits: bool) -> None:
        self.model, self.exact_fits = model, exact_fits

    def sizes(self, subject: Problem) -> dict[str, int]:
        sizes = {"features": subject.n_features}
        sizes |= {
            f"groups of {name}": term.shape[1] for name, term in subject.terms.items() if term.grouping.keys
        }
        return sizes | {"rows": int(self._row_numbers(subject).max()) + 1}

    def admits(self, subject: Problem) -> bool:
        return free_fits.has_minimiser(subject) and (
            self.exact_fits or not free_fits.may_fit_exactly(subject)
        )

    def restricted(self, subject: Problem, dimension: str, kept: Indices) -> Iterator[Problem]:
        rows, columns = np.arange(subject.n_rows), np.arange(subject.n_features)
        if dimension == "features":
            sets, columns = feature_set_of_columns(subject), kept
            if len(np.unique(sets[kept])) <= sets.max():
                return
        else:
            term = dimension.removeprefix("groups of ")
            numbers = (
                self._row_numbers(subject) if dimension == "rows" else subject.terms[term].grouping.index
            )
            rows = np.flatnonzero(np.isin(numbers, kept))
        if subject.weighted(np.ones(subject.n_rows))[rows].any():
            smaller = restricted(subject, declaration_type(subject), rows, columns).build()
            yield _with_shares_of(subject, smaller)  # this tends to keep the same weights in use
            yield smaller

    def plainer(self, subject: Problem) -> Iterator[tuple[str, Problem]]:
        declared = declaration_type(subject).of(subject)
        if (ordinary := self._in_ordinary_units(declared)) is not None:
            yield "units far from 1", _with_shares_of(subject, ordinary.build())
        if (np.diff(cells := finest_cells(subject)) < 0).any():
            yield "rows not sorted by group", declared.with_rows(np.argsort(cells, kind="stable")).build()
        if not all(_is_numbered(key) for term in subject.terms.values() for key in term.grouping.keys):
            numbered = declared.with_terms(
                lambda term: relabelled(term, lambda ids: np.unique(ids, return_inverse=True)[1])
            )
            yield "ids other than 0, 1, 2, ...", numbered.build()
        if subject.sample_weight is not None:
            yield "sample_weight", subject.replace(sample_weight=None)
        for name, kind in self.model.extensions:
            if name in declared.terms and np.any(getattr(declared.terms[name], kind)):
                absent: dict[str, Any] = {kind: 0.0 if kind == "ridge" else None}
                plain = replace(
                    declared, terms=declared.terms | {name: replace(declared.terms[name], **absent)}
                )
                yield argument_name(subject, name, kind), plain.build()
        for value, share in _SUBSTITUTES.items():
            if names := [name for name, strength in subject.strengths.items() if strength == value]:
                levels = free_fits.strength_levels(subject.replace(strengths=dict.fromkeys(names, 1.0)))
                yield (
                    f"a strength of {value:g}",
                    subject.replace(strengths={name: share * levels[name] for name in names}),
                )

    def rounded(self, subject: Problem, digits: int) -> Problem:
        def short(values: Any) -> Any:
            return None if values is None else significant(values, digits)[()]

        def shortened(term: Term) -> Term:
            penalty = term.penalty and term.penalty.with_strength(short(term.penalty.strength))
            if isinstance(penalty, SumOfNorms):
                penalty = with_weights(penalty, short(penalty.weights))
            return replace(term, penalty=penalty, ridge=short(term.ridge), scales=short(term.scales))

        declared = declaration_type(subject).of(subject).with_terms(shortened)
        X, y, weights = _with_entries(declared.X, short), short(declared.y), short(declared.sample_weight)
        return replace(declared, X=X, y=y, sample_weight=weights).build()

    def _row_numbers(self, subject: Problem) -> Indices:
        """Rows that groups share are removed from all of them at once, so they get one number."""
        if not self.model.shared_rows:
            return np.arange(subject.n_rows)
        cells, numbers = finest_cells(subject), np.empty(subject.n_rows, np.intp)
        numbers[np.argsort(cells, kind="stable")] = np.arange(subject.n_rows) % np.bincount(cells).max()
        return numbers

    def _in_ordinary_units(self, declared: Declaration) -> Declaration | None:
        X, loss = declared.X, declared.loss
        is_intercept = ((X == 1).sum(axis=0) == X.shape[0]) & any(
            each.ones for each in self.model.feature_sets
        )
        x_unit, y_unit = unit_of(X * ~is_intercept), unit_of(declared.y) if loss.of_residual else 1.0
        if (x_unit, y_unit) == (1, 1):
            return None
        loss = Huber(loss.threshold / y_unit) if isinstance(loss, Huber) else loss
        ordinary = replace(
            declared, X=X / np.where(is_intercept, 1.0, x_unit), y=declared.y / y_unit, loss=loss
        )
        return ordinary.with_terms(lambda term: replace(term, ridge=term.ridge / x_unit**2))


def _with_shares_of(original: Problem, changed: Problem) -> Problem:
    """The changed problem, with each strength at the share of `lambda_max` that it has in the original."""
    old, new = (
        free_fits.strength_levels(each.replace(strengths=dict.fromkeys(each.strengths, 1.0)))
        for each in (original, changed)
    )
    return changed.replace(
        strengths={name: strength * new[name] / old[name] for name, strength in original.strengths.items()}
    )


def _is_numbered(labels: np.ndarray) -> bool:
    return labels.dtype.kind == "i" and labels.min() == 0 and labels.max() < len(np.unique(labels))


def _with_entries(X: Any, change: Callable[[Array], Array]) -> Any:
    return change(X) if isinstance(X, np.ndarray) else type(X)((change(X.data), X.indices, X.indptr), X.shape)


def split_arguments(problem: SplitProblem) -> dict[str, Any]:
    """The constructor's arguments that rebuild the problem."""
    arrays: dict[str, Any] = _per_task(problem)
    if problem.rows.shared and problem.n_tasks > 1:
        arrays = {
            name: parts[0] if name == "Xs" else np.column_stack(parts) for name, parts in arrays.items()
        }
    return arrays | {name: getattr(problem, name) for name in (*SETTINGS, "loss")}


def _per_task(problem: SplitProblem) -> dict[str, list[Array]]:
    """The constructor's arguments that have an array for each task."""
    weights = {} if problem.sample_weight is None else {"sample_weight": problem.sample_weight}
    return {"Xs": problem.Xs, "ys": problem.ys, **weights}


class SplitReducer(Reducer):
    def sizes(self, subject: SplitProblem) -> dict[str, int]:
        rows = max(len(y) for y in subject.ys)
        return {
            "features": subject.n_features,
            "tasks": subject.n_tasks,
            "topics": subject.n_topics,
            "rows": rows,
        }

    def admits(self, subject: SplitProblem) -> bool:
        return subject.null_objective > 0

    def restricted(self, subject: SplitProblem, dimension: str, kept: Indices) -> Iterator[Any]:
        if dimension == "topics":
            yield subject.with_topics(len(kept))
            return
        arrays, sizes = _per_task(subject), subject.view_sizes
        if dimension == "features":
            counts = np.bincount(np.repeat(np.arange(len(sizes)), sizes)[kept])
            arrays["Xs"], sizes = [X[:, kept] for X in subject.Xs], tuple(counts[counts > 0])
        elif dimension == "tasks":
            arrays = {name: [parts[task] for task in kept] for name, parts in arrays.items()}
        else:  # a short task keeps at least its first row
            rows = [kept[kept < len(y)] if kept[0] < len(y) else [0] for y in subject.ys]
            arrays = {
                name: [part[own] for part, own in zip(parts, rows, strict=True)]
                for name, parts in arrays.items()
            }
        if not any(map(np.any, arrays.get("sample_weight", [1.0]))):
            return
        smaller = _rebuilt(subject, **arrays, view_sizes=sizes)
        yield smaller
        if 0 < (share := smaller.null_objective / (subject.null_objective or np.inf)) < 0.7:
            yield smaller.with_penalties(
                share * subject.lambda1, share * subject.lambda2, share * subject.eta
            )

    def plainer(self, subject: SplitProblem) -> Iterator[tuple[str, Any]]:
        x_unit, y_unit = unit_of(np.concatenate(subject.Xs)), unit_of(subject.rows.y)
        if (x_unit, y_unit) != (1, 1):
            factor = np.cbrt(y_unit / x_unit)  # by which each of A, B and H shrinks
            powers = {"lambda1": subject.p, "lambda2": subject.q, "eta": 2}
            penalties: dict[str, Any] = {
                name: getattr(subject, name) * factor**power / y_unit**2 for name, power in powers.items()
            }
            Xs, ys = [X / x_unit for X in subject.Xs], [y / y_unit for y in subject.ys]
            yield "units far from 1", _rebuilt(subject, Xs, ys, **penalties)

        if subject.sample_weight is not None:
            yield "sample_weight", subject.replace(sample_weight=None)

    def rounded(self, subject: SplitProblem, digits: int) -> Any:
        arrays = {
            name: [significant(part, digits) for part in parts] for name, parts in _per_task(subject).items()
        }
        penalties: dict[str, Any] = {
            name: float(significant(getattr(subject, name), digits)) for name in ("lambda1", "lambda2", "eta")
        }
        return _rebuilt(subject, **arrays, **penalties)


def _rebuilt(problem: SplitProblem, Xs: list[Array], ys: list[Array], **changes: Any) -> SplitProblem:
    """The problem with other rows. A design that the tasks share stays shared."""
    return problem.replace(Xs=Xs[:1] * len(Xs) if problem.rows.shared else Xs, ys=ys, **changes)
