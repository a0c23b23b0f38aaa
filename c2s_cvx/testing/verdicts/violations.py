"""Which weights are furthest from optimal.

Each summand of each penalty takes one proximal gradient step alone. What that gains does not depend on the
units, is not fooled by a solver's inexact zeros, and is a lower bound on the answer's error.
"""

from typing import NamedTuple

import numpy as np

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.objective.design import Design
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.convex.objective.terms import BoundTerm, Point
from c2s_cvx.convex.problem import Problem
from c2s_cvx.losses import SmoothLoss
from c2s_cvx.penalties import L1, BlockL2, SumOfNorms
from c2s_cvx.testing.cases.paper import argument_name, group_name
from c2s_cvx.testing.verdicts.report import Violation

_SHORTENINGS = 0.25 ** np.arange(12)


class Step(NamedTuple):
    """A change to one summand of one term, and how much it lowers the objective."""

    term: str
    summand: int
    gain: float


def best_step(problem: Problem, point: Point) -> Step:
    """The summand whose step promises the most, with what the step truly gains."""
    fitted, loss = problem.design.fitted(point), problem.loss_function
    curvature: Array | float = 1.0  # for a loss with a kink, any length will do to start from
    if isinstance(loss, SmoothLoss):
        is_bounded = loss.max_curvature < np.inf
        curvature = loss.max_curvature if is_bounded else loss.curvature(problem.y, problem.counted(fitted))
    squares = Design(Rows(problem.X * problem.X), problem.terms)
    diagonals = squares.correlations(problem.weighted(curvature * np.ones(problem.n_rows)))
    correlations = problem.design.correlations(problem.dual_at(fitted))
    steps = {
        name: _steps(term, point[name], correlations[name], diagonals[name])
        for name, term in problem.terms.items()
    }
    name = max(steps, key=lambda name: steps[name][1].max())
    (change, promises), objective = steps[name], problem.loss_at(fitted) + problem.penalty_at(point)
    summand = int(promises.argmax())
    change = change * (_partition(problem.terms[name]) == summand)
    for length in _SHORTENINGS if promises[summand] > 0 else ():
        moved = problem.terms[name].feasible(point[name] + length * change)
        if (gain := objective - problem.objective_at(point | {name: moved})) > 0:
            return Step(name, summand, gain)
    return Step(name, summand, 0.0)


def worst_violation(problem: Problem, point: Point) -> Violation:
    """The summand with the most to gain, in words."""
    name, summand, gain = best_step(problem, point)
    term, gain = problem.terms[name], gain / (problem.objective_at(point) or 1.0)
    members = np.broadcast_to(_partition(term) == summand, term.shape)
    correlations = problem.design.correlations(problem.dual_at(problem.design.fitted(point)))[name] * members
    if term.penalty and term.strength and (size := term.dual_norm(correlations)):
        slope = (
            f"has norm {size:.4g} against {argument_name(problem, name, 'strength')} = {term.strength:.4g}"
        )
    else:
        slope = f"has norm {np.linalg.norm(correlations):.4g}"
    description = (
        f"{', '.join([name, *_place(problem, name, members)])}: "
        f"it is {'not zero' if point[name][members].any() else 'zero'}, "
        f"and the loss's gradient there {slope}. "
        f"One step on it alone gains {gain:.2g}."
    )
    return Violation(name, summand if _summed(term) else None, gain, description)


def _summed(term: BoundTerm) -> SumOfNorms | None:
    """The penalty, if it is a sum. Without one, each entry is a summand."""
    penalty = term.penalty or L1(0.0)
    return penalty if isinstance(penalty, SumOfNorms) else None


def _partition(term: BoundTerm) -> Indices:
    return penalty.partition(term.shape) if (penalty := _summed(term)) else np.zeros((1, 1), np.intp)


def _costs(term: BoundTerm, scaled: Array) -> Array:
    """What each summand adds to the objective, at a feasible point."""
    if not 0 < term.strength < np.inf or term.penalty is None:
        return np.zeros(1)
    if penalty := _summed(term):
        return penalty.thresholds(term.strength) * penalty.summands(scaled)
    return np.array([term.strength * term.penalty.norm(scaled)])


def _steps(term: BoundTerm, W: Array, correlations: Array, diagonal: Array) -> tuple[Array, Array]:
    """Every summand's step as one array, and what a quadratic model promises for each."""
    partition = _partition(term)
    summands, scaled = np.broadcast_to(partition, term.shape), term.scaled(W)
    negative_gradient = term.unscaled(correlations) - 2 * term.ridge_column * scaled
    largest = np.zeros(partition.max() + 1)
    np.maximum.at(largest, summands, term.unscaled(term.unscaled(diagonal)) + 2 * term.ridge_column)
    # A summand's features act on the same rows, so their curvatures add up. Those of its groups do not.
    features = np.bincount(summands.ravel()) / (term.shape[1] if partition.shape[1] == 1 else 1)
    curvature = (features * largest)[summands]
    # A norm is homogeneous, so one prox at step 1 serves for a different step on each summand.
    moved = term.shrink(curvature * scaled + negative_gradient, 1.0) / np.where(
        curvature > 0, curvature, np.inf
    )
    change = moved - scaled
    promises = np.bincount(
        summands.ravel(), (change * (negative_gradient - 0.5 * curvature * change)).ravel()
    )
    return term.unscaled(change), promises + _costs(term, scaled) - _costs(term, moved)


def _place(problem: Problem, name: str, members: np.ndarray) -> list[str]:
    term, (features, groups) = (
        problem.terms[name],
        (np.flatnonzero(members.any(axis=axis)) for axis in (1, 0)),
    )
    if not (penalty := _summed(term)):
        return []
    place = []
    if isinstance(penalty, BlockL2):
        place.append(f"the block of feature {term.columns[features[0]]}")
    elif len(features) == 1:
        place.append(f"feature {term.columns[features[0]]}")
    if len(groups) == 1 < term.shape[1]:
        place.append(f"{group_name(problem, name)} {term.grouping.labels[groups[0]]!r} (column {groups[0]})")
    return place
