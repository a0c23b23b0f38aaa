"""How problems of the two models are cut down."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Indices
from c2s_cvx.convex.hierarchical import HierarchicalProblem
from c2s_cvx.files.problems import problem_variables
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.testing.cases.shrinking import Reducer, significant, unit_of

_PER_ROW = ("X", "y", "attribute", "user", "sample_weight")
_PER_FEATURE = ("feature_scales", "attribute_ridge")


def hierarchical_arguments(problem: HierarchicalProblem) -> dict[str, Any]:
    """The constructor's arguments that rebuild the problem, without those left at their defaults."""
    variables = problem_variables(problem)
    del variables["attribute_index"], variables["task_index"]
    if problem.loss == "squared":
        del variables["loss"]
    return {name: value for name, value in variables.items() if value is not None}


def split_arguments(problem: SplitProblem) -> dict[str, Any]:
    """The constructor's arguments that rebuild the problem."""
    names = ("view_sizes", "n_topics", "lambda1", "lambda2", "eta", "p", "q", "loss")
    shared = problem.rows.shared and problem.n_tasks > 1
    Xs, ys = (problem.Xs[0], np.column_stack(problem.ys)) if shared else (problem.Xs, problem.ys)
    return {"Xs": Xs, "ys": ys, **{name: getattr(problem, name) for name in names}}


class HierarchicalReducer(Reducer):
    def sizes(self, subject: HierarchicalProblem) -> dict[str, int]:
        return {name: getattr(subject, f"n_{name}") for name in ("features", "attributes", "tasks", "rows")}

    def restricted(self, subject: HierarchicalProblem, dimension: str, kept: Indices) -> Iterator[Any]:
        arguments = hierarchical_arguments(subject)
        if dimension == "features":
            changes = {name: arguments[name][..., kept] for name in ("X", *_PER_FEATURE) if name in arguments}
        else:
            index = {"attributes": subject.attribute_index, "tasks": subject.task_index}.get(dimension)
            rows = kept if index is None else np.isin(index, kept)
            changes = {name: arguments[name][rows] for name in _PER_ROW if name in arguments}
        if "sample_weight" in changes and not changes["sample_weight"].any():
            return
        smaller = HierarchicalProblem(**arguments | changes)
        # Penalties that keep their share of `lambda_max` tend to keep the same blocks in use.
        old, new = subject.lambda_max(), smaller.lambda_max()
        if min(old) > 0 and min(new) > 1e-9 * max(new):
            yield smaller.replace(lambdas=np.multiply(subject.lambdas, np.divide(new, old)))
        yield smaller

    def plainer(self, subject: HierarchicalProblem) -> Iterator[tuple[str, Any]]:
        arguments = hierarchical_arguments(subject)

        def changed(**changes: Any) -> HierarchicalProblem:
            return HierarchicalProblem(**arguments | changes)

        x_unit, y_unit = unit_of(subject.X), unit_of(subject.y)
        if (x_unit, y_unit) != (1, 1):
            ridges = {
                name: arguments[name] / x_unit**2
                for name in ("user_ridge", "attribute_ridge")
                if name in arguments
            }
            lambdas = arguments["lambdas"] / (x_unit * y_unit)
            yield (
                "units far from 1",
                changed(X=subject.X / x_unit, y=subject.y / y_unit, lambdas=lambdas, **ridges),
            )
        if (np.diff(subject.task_index) < 0).any():
            order = np.argsort(subject.task_index, kind="stable")
            rows = {name: arguments[name][order] for name in _PER_ROW if name in arguments}
            yield "rows not sorted by task", changed(**rows)
        plain = {
            "attribute": subject.attribute_index,
            "user": subject.task_index - subject.first_tasks[subject.attribute_index],
        }
        if any(arguments[name].tolist() != codes.tolist() for name, codes in plain.items()):
            yield "ids other than 0, 1, 2, ...", changed(**plain)
        for name in ("sample_weight", *_PER_FEATURE, "user_ridge"):
            if name in arguments:
                yield name, subject.replace(**{name: 0.0 if name == "user_ridge" else None})
        top = max(subject.lambda_max()) or 1.0
        for value, substitute in ((0, 0.01 * top), (np.inf, 10 * top)):
            if value in subject.lambdas:
                lambdas = [substitute if strength == value else strength for strength in subject.lambdas]
                yield f"a lambda of {value}", subject.replace(lambdas=lambdas)

    def rounded(self, subject: HierarchicalProblem, digits: int) -> Any:
        exact = ("attribute", "user", "loss")
        arguments: dict[str, Any] = {
            name: value if name in exact else significant(value, digits)[()]
            for name, value in hierarchical_arguments(subject).items()
        }
        return HierarchicalProblem(**arguments)


class SplitReducer(Reducer):
    def sizes(self, subject: SplitProblem) -> dict[str, int]:
        rows = max(len(y) for y in subject.ys)
        return {
            "features": subject.n_features,
            "tasks": subject.n_tasks,
            "topics": subject.n_topics,
            "rows": rows,
        }

    def restricted(self, subject: SplitProblem, dimension: str, kept: Indices) -> Iterator[Any]:
        if dimension == "topics":
            yield subject.with_topics(len(kept))
            return
        Xs, ys, sizes = subject.Xs, subject.ys, subject.view_sizes
        if dimension == "features":
            counts = np.bincount(np.repeat(np.arange(len(sizes)), sizes)[kept])
            Xs, sizes = [X[:, kept] for X in Xs], tuple(counts[counts > 0])
        elif dimension == "tasks":
            Xs, ys = [Xs[task] for task in kept], [ys[task] for task in kept]
        else:  # a short task keeps at least its first row
            rows = [kept[kept < len(y)] if kept[0] < len(y) else [0] for y in ys]
            Xs, ys = ([part[each] for part, each in zip(parts, rows, strict=True)] for parts in (Xs, ys))
        smaller = _rebuilt(subject, Xs, ys, view_sizes=sizes)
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
            penalties = {
                name: getattr(subject, name) * factor**power / y_unit**2 for name, power in powers.items()
            }
            Xs, ys = [X / x_unit for X in subject.Xs], [y / y_unit for y in subject.ys]
            yield "units far from 1", _rebuilt(subject, Xs, ys, **penalties)

    def rounded(self, subject: SplitProblem, digits: int) -> Any:
        Xs, ys = ([significant(part, digits) for part in parts] for parts in (subject.Xs, subject.ys))
        names = ("lambda1", "lambda2", "eta")
        return _rebuilt(
            subject, Xs, ys, **{name: float(significant(getattr(subject, name), digits)) for name in names}
        )


def _rebuilt(problem: SplitProblem, Xs: list[Any], ys: list[Any], **changes: Any) -> SplitProblem:
    designs = Xs[:1] * len(Xs) if problem.rows.shared else Xs
    changes.update(Xs=designs, ys=ys)
    return SplitProblem(**split_arguments(problem) | changes)
