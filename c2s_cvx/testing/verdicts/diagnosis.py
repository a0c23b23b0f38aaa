"""Why an answer is wrong: the weights furthest from optimal, and a nearby problem that it solves."""

from collections.abc import Iterator
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from c2s_cvx._support.validation import Array, Mask, TooLargeError
from c2s_cvx.convex.certificate import certify_point
from c2s_cvx.convex.certificate.separation import SeparableError
from c2s_cvx.convex.objective.design import Design
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.convex.objective.terms import BoundTerm, Point
from c2s_cvx.convex.problem import Problem
from c2s_cvx.losses import SmoothLoss
from c2s_cvx.penalties import L1, BlockL2, SumOfNorms
from c2s_cvx.status import SolverError
from c2s_cvx.testing.cases.declarations import (
    argument_name,
    in_users_form,
    row_weights,
    summand_of_entries,
)
from c2s_cvx.testing.verdicts.bounds import accuracy_for, methods_for, objective_of, quiet_solve
from c2s_cvx.testing.verdicts.mistakes import mistakes
from c2s_cvx.testing.verdicts.report import Diagnosis, Strengths, Violation, listed

_BLENDS = (1.0, 0.01, -0.01, 0.1, -0.1)  # shares of the way from the answer to another point
_SHORTENINGS = 0.25 ** np.arange(12)  # of a step, for a loss whose curvature has no bound
_MAX_ITER = 2000  # from an answer that is right, a solve ends at once
_NEGLIGIBLE_STRENGTH = 1e-7  # beside the strength that the problem has
_AGREEMENT = 0.99  # between two estimates of a strength


def diagnose(problem: Problem, point: Point, best: Point, tol: float) -> list[Diagnosis]:
    """Every explanation under which a suboptimal answer is within `tol` of optimal, the likeliest first."""
    if not any(W.any() for W in point.values()):
        return [_diagnose_zero(problem, point, tol)]
    found: dict[str, Diagnosis] = {}
    with np.errstate(all="ignore"):  # a nearby problem may overflow at this point, and is then ruled out
        for cause, clause, other, weights, strengths in mistakes(problem, point, best):
            if cause not in found and _solves(other, weights, best, tol):
                found[cause] = confirmed(
                    cause, clause, in_users_form(problem, strengths) if strengths else None
                )
        diagnoses = list(found.values())
        for estimate in () if any(each.lambdas for each in diagnoses) else _estimates(problem, point):
            if _solves(problem.replace(strengths=estimate), point, best, tol):
                names = [argument_name(problem, name, "strength") for name in estimate]
                given = tuple(problem.strengths.values())
                return [*diagnoses, other_strengths(names, given, in_users_form(problem, estimate))]
    return diagnoses


def confirmed(cause: str, clause: str, implied: Strengths | None) -> Diagnosis:
    """A named mistake, with the strengths that it implies if they are all that it changes."""
    ending = f": that is, for the strengths {listed(implied)}" if implied else ""
    return Diagnosis(cause, f"It is optimal {clause}{ending}.", implied)


def other_strengths(names: list[str], given: tuple[float, ...], implied: Strengths) -> Diagnosis:
    """Strengths that no named mistake accounts for."""
    values = implied.values() if isinstance(implied, dict) else implied
    changes = {
        name: new / old if old else np.inf
        for name, old, new in zip(names, given, values, strict=True)
        if f"{new:.4g}" != f"{old:.4g}"
    }
    phrases = "; ".join(
        f"{name} is {factor:.4g} times the problem's" if factor < np.inf else f"{name} is not 0"
        for name, factor in changes.items()
    )
    text = f"It fits the penalties {listed(implied)}: {phrases or 'nearly the right ones'}."
    return Diagnosis("other penalties", text, implied, changes)


def _solves(problem: Problem, point: Point, rival: Point, tol: float) -> bool:
    """Whether the point is proven within `tol` of optimal. `rival` is a point that may well be better."""
    objective = problem.objective_at(point)
    if not objective < np.inf:
        return False
    # Nearly every candidate falls without a solve, to a point nearby or to one step. Unlike a gradient
    # step, the moves to the rival and to zero tell even where the columns are badly conditioned.
    for share, goal in product(_BLENDS, (point | rival, problem.zero_point())):
        blend = {name: W + share * (goal[name] - W) for name, W in point.items()}
        if problem.objective_at(blend) * (1 + 2 * tol) < objective:
            return False
    if best_step(problem, point).gain > tol * objective:
        return False

    own = certify_point(problem, point, None, tol)
    if own.relative_gap <= tol and not own.exact_fit:
        return True
    method = methods_for(problem)[0]
    options = {"start": point, "max_iter": _MAX_ITER} if method == "fast" else {}
    try:
        solution = quiet_solve(problem, method, tol=accuracy_for(tol), **options)
    except (SeparableError, SolverError, TooLargeError):
        return False
    return objective_of(own).high <= (1 + tol) * solution.lower_bound


def _descents(problem: Problem, point: Point) -> Point:
    """Minus the loss's gradient."""
    return {name: -G for name, G in problem.gradient(point).items()}


def _diagnose_zero(problem: Problem, point: Point, tol: float) -> Diagnosis:
    """Zero is optimal for very many problems, so it is blamed on none of them."""
    descents = _descents(problem, point)
    levels = {name: problem.terms[name].dual_norm(descents[name]) for name in problem.strengths}
    strengths = {name: max(level, problem.strengths[name]) for name, level in levels.items()}
    advice = "An averaged loss, an absolute threshold or an early exit can each do that."
    if levels and _solves(problem.replace(strengths=strengths), point, point, tol):
        needed = listed(in_users_form(problem, levels))
        description = f"It is all zero, which is optimal only for strengths of at least {needed}. {advice}"
        return Diagnosis("all zero", description, in_users_form(problem, strengths))
    return Diagnosis("all zero", f"It is all zero. {advice}")


def _estimates(problem: Problem, point: Point) -> Iterator[dict[str, float]]:
    """The strengths that the answer's optimality conditions point to, changing as few as possible first.

    For a term in use, the strength is ⟨−gradient, W⟩ over the norm of W. A term at zero allows any strength
    from its dual norm up.
    """
    descents = _descents(problem, point)
    estimates = {}
    for name, term in problem.terms.items():
        if term.penalty:
            scaled = term.scaled(point[name])
            descent = descents[name] - 2 * term.ridge_column * term.scaled(scaled)
            largest = term.dual_norm(descent)
            average = float(np.vdot(descent, point[name]) / (term.penalty.norm(scaled) or np.inf))
            estimate = average if average > _AGREEMENT * largest else largest
            estimates[name] = 0.0 if estimate < _NEGLIGIBLE_STRENGTH * term.strength < np.inf else estimate
    if all(map(np.isfinite, estimates.values())):
        for size in sorted({1, 2, len(estimates)} - {0}):
            for changed in combinations(estimates, size):
                yield problem.strengths | {name: estimates[name] for name in changed}


class Step(NamedTuple):
    """A change to the `entries` of one summand of one term, and how much it lowers the objective."""

    term: str
    summand: int
    entries: Mask
    gain: float


def best_step(problem: Problem, point: Point) -> Step:
    """The summand with the most to gain from one proximal gradient step alone.

    The gain does not depend on the units, is not fooled by inexact zeros, and is at most the answer's error.
    """
    loss = problem.loss_function
    curvature: Array | float = 1.0  # for a loss with a kink, any length will do to start from
    if isinstance(loss, SmoothLoss):
        curvature = loss.max_curvature
        if curvature == np.inf:
            curvature = loss.curvature(problem.targets, problem.predictor(problem.design.fitted(point)))
    squares = Design(Rows(problem.X * problem.X, problem.n_outputs), problem.terms)
    diagonals = squares.correlations(curvature * row_weights(problem))
    descents = _descents(problem, point)
    steps = {
        name: _steps(term, point[name], descents[name], diagonals[name])
        for name, term in problem.terms.items()
    }

    name = max(steps, key=lambda name: steps[name][1].max())
    term = problem.terms[name]
    change, promises = steps[name]
    summand = int(promises.argmax())
    entries = summand_of_entries(term.penalty, term.shape) == summand
    objective = problem.objective_at(point)
    for length in _SHORTENINGS:
        gain = objective - problem.objective_at(
            point | {name: term.feasible(point[name] + length * change * entries)}
        )
        if gain >= 0:
            break
    return Step(name, summand, entries, max(0.0, gain))


def _steps(term: BoundTerm, W: Array, descent: Array, diagonal: Array) -> tuple[Array, Array]:
    """Every summand's step as one array, and what a quadratic model promises for each."""
    summands = summand_of_entries(term.penalty, term.shape)
    scaled = term.scaled(W)
    descent = term.unscaled(descent) - 2 * term.ridge_column * scaled
    largest = np.zeros(summands.max() + 1)
    np.maximum.at(largest, summands, term.unscaled(term.unscaled(diagonal)) + 2 * term.ridge_column)
    # A summand's features act on the same rows, so their curvatures add up. Those of its groups do not.
    curvature = largest[summands] * np.bincount(summands[:, 0])[summands[:, :1]]
    # A norm is homogeneous, so one prox at step 1 serves for a different step on each summand.
    moved = term.shrink(curvature * scaled + descent, 1.0) / np.where(curvature > 0, curvature, np.inf)
    change = moved - scaled
    promises: Any = np.bincount(summands.ravel(), (change * (descent - curvature * change / 2)).ravel())

    if term.penalty and 0 < term.strength < np.inf:
        if isinstance(penalty := term.penalty, SumOfNorms):
            promises += penalty.thresholds(term.strength) * (
                penalty.summands(scaled) - penalty.summands(moved)
            )
        else:
            promises += term.strength * (penalty.norm(scaled) - penalty.norm(moved))
    return term.unscaled(change), promises


def worst_violation(problem: Problem, point: Point) -> Violation:
    """`best_step`, in words."""
    name, summand, entries, gain = best_step(problem, point)
    term = problem.terms[name]
    gain /= problem.objective_at(point) or 1.0
    is_sum = isinstance(term.penalty or L1(0.0), SumOfNorms)

    place = name
    features, groups = map(np.unique, entries.nonzero())
    if isinstance(term.penalty, BlockL2):
        place += f", the block of feature {term.columns[features[0]]}"
    elif len(features) == 1:
        place += f", feature {term.columns[features[0]]}"
    if len(groups) == 1 < term.shape[1]:
        group = argument_name(problem, name, "group")
        place += f", {group} {term.grouping.labels[groups[0]]!r} (column {groups[0]})"

    descent = _descents(problem, point)[name] * entries
    size = term.strength and term.dual_norm(descent)
    against = f" against {argument_name(problem, name, 'strength')} = {term.strength:.4g}" if size else ""
    description = (
        f"{place}: it is {'not zero' if point[name][entries].any() else 'zero'}, and the loss's gradient "
        f"there has norm {size or np.linalg.norm(descent):.4g}{against}. "
        f"One step on it alone gains {gain:.2g}."
    )
    return Violation(name, summand if is_sum else None, gain, description)
