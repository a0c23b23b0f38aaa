"""Mistakes in how a right answer was written down, each with the answer put right."""

from collections.abc import Iterator
from itertools import combinations, permutations

import numpy as np

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.problem import Problem
from c2s_cvx.testing.cases.paper import argument_name
from c2s_cvx.testing.verdicts.mistakes.mistake import Mistake, each_and_all, grouped_terms

_MAX_MATCHED = 1000  # beyond the largest columns, matching by size alone bounds the time and the memory


def repairs(problem: Problem, point: Point, best: Point) -> Iterator[Mistake]:
    """`best` is a good point of the problem, which shows where each row and column belongs."""

    def repair(cause: str, description: str, changes: Point) -> Mistake:
        return Mistake(cause, f"once {description}", point=point | changes)

    for one, other in combinations(point, 2):
        if point[one].shape == point[other].shape:
            yield repair(
                "swapped terms", f"{one} and {other} change places", {one: point[other], other: point[one]}
            )
    grouped = grouped_terms(problem)
    ordered = {name: point[name][:, _matching(point[name], best[name])] for name in grouped}
    for phrase, names in each_and_all(grouped):
        description = f"the columns of {phrase} are put in sorted label order"
        yield repair("permuted columns", description, {name: ordered[name] for name in names})
    for names in _by_features(problem):
        rows = _matching(*(np.hstack([side[name] for name in names]).T for side in (point, best)))
        description = "the features are put back in the order of X"
        yield repair("permuted features", description, {name: point[name][rows] for name in names})
    for phrase, names in each_and_all(grouped):
        by_column = {name: point[name].reshape(point[name].shape[::-1]).T for name in names}
        by_row = {name: point[name].T.reshape(point[name].shape) for name in names}
        for way, changes in (("column by column", by_column), ("row by row", by_row)):
            yield repair(
                "transposed", f"the entries of {phrase} are read {way}, undoing a transposition", changes
            )
    yield repair("sign", "every sign is flipped", {name: -W for name, W in point.items()})
    for names in _by_features(problem):
        inherited = _inherited(problem, point, names)
        for name, sources in inherited.items():
            changes = {name: point[name] - sum(sources.values())}
            yield repair("blocks summed", f"{' + '.join(sources)} is taken out of {name}", changes)
    for name, term in problem.terms.items():
        if term.scales is not None:
            description = f"{name} is multiplied by {argument_name(problem, name, 'scales')}"
            yield repair("scales not undone", description, {name: term.unscaled(point[name])})


def _by_features(problem: Problem) -> list[list[str]]:
    """The terms, gathered by the columns that they use."""
    gathered: dict[bytes, list[str]] = {}
    for name, term in problem.terms.items():
        gathered.setdefault(term.columns.tobytes(), []).append(name)
    return list(gathered.values())


def _inherited(problem: Problem, point: Point, names: list[str]) -> dict[str, Point]:
    """For each term that is nested in others, their weights in each of its groups."""
    inherited: dict[str, Point] = {}
    for name, other in permutations(names, 2):
        if (parents := problem.terms[name].grouping.parents(problem.terms[other].grouping)) is not None:
            inherited.setdefault(name, {})[other] = point[other][:, parents]
    return inherited


def _matching(given: Array, wanted: Array) -> Indices:
    """The order of `given`'s columns that comes closest to `wanted`. Zero columns fill what is left."""
    from scipy.optimize import linear_sum_assignment

    sources, places = (np.argsort(-np.vecdot(side.T, side.T), kind="stable") for side in (given, wanted))
    count = min(int(wanted.any(axis=0).sum()), _MAX_MATCHED)
    closest = linear_sum_assignment(wanted[:, places[:count]].T @ given[:, sources[:count]], maximize=True)[1]
    order = np.empty_like(sources)
    order[places] = np.concatenate([sources[closest], sources[count:]])
    return order
