"""Why an answer is wrong: the weights furthest from optimal, and a nearby problem that it solves."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, product
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, Mask
from c2s_cvx.convex.certificate import certify_point
from c2s_cvx.convex.objective.design import Design
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.convex.objective.terms import BoundTerm, Point
from c2s_cvx.convex.problem import Problem
from c2s_cvx.penalties import BlockL2, SumOfNorms
from c2s_cvx.status import SolverError
from c2s_cvx.testing.cases.models import argument_name, lambdas_of, strengths_of, summand_of_entries
from c2s_cvx.testing.verdicts.bounds import accuracy_for, methods_for, objective_of, quiet_solve
from c2s_cvx.testing.verdicts.mistakes import Mistakes, mistakes
from c2s_cvx.testing.verdicts.report import Diagnosis, Report, Verdict, Violation

# A borderline answer nearly solves anything nearby, so a cause may leave only this share of its error.
_UNEXPLAINED = 1 / 30
_BLENDS = (1.0, 0.01, -0.01, 0.1, -0.1)  # shares of the way from the answer to another point
_SHORTENINGS = 0.25 ** np.arange(12)  # of a step, for a loss whose curvature has no bound
_MAX_ITER = 2000  # from an answer that is right, a solve ends at once
_NEGLIGIBLE_STRENGTH = 1e-7  # beside the strength that the problem has


def explained(report: Report, problem: Problem, point: Point, best: Point) -> Report:
    """The report with its worst weights and, for a wrong answer, its likely causes."""
    report = replace(report, worst=worst_violation(problem, point))

    def solves(tol: float, problem: Problem = problem, weights: Point = point, **changes: Any) -> bool:
        return _solves(problem.replace(**changes) if changes else problem, point | weights, best, tol)

    return diagnosed(
        report, problem, point, mistakes(problem, point, best), _estimates(problem, point), solves
    )


@np.errstate(all="ignore")  # a nearby problem may overflow at this point, and is then ruled out
def diagnosed(
    report: Report,
    problem: Any,
    point: Point,
    named: Mistakes,
    estimates: Iterable[Any],
    solves: Callable[..., bool],
) -> Report:
    """The report on a wrong answer, with every named mistake for which it `solves(tol, **changes)`.

    If none of those accounts for the strengths, the first of the `estimates` that fits is given.
    """
    if report.verdict != Verdict.SUBOPTIMAL:
        return report
    tol = min(report.tol, _UNEXPLAINED * report.suboptimality[0])

    def fits(changes: dict[str, Any]) -> bool:
        with suppress(ValueError, SolverError):  # there is no such problem, or it cannot be solved
            return solves(tol, **changes)
        return False

    fitting = (strengths for strengths in estimates if fits({"strengths": strengths}))
    if not any(map(np.any, point.values())):
        return replace(report, diagnoses=(_all_zero(problem, next(fitting, None)),))
    found: dict[str, Diagnosis] = {}
    for cause, clause, changes in named:
        if cause not in found and fits(changes):
            implied = lambdas_of(problem.replace(**changes)) if "strengths" in changes else None
            ending = f": that is, for the strengths {_listed(implied)}" if implied else ""
            found[cause] = Diagnosis(cause, f"It is optimal {clause}{ending}.", implied)
    diagnoses = tuple(found.values())
    if not any(each.lambdas for each in diagnoses) and (strengths := next(fitting, None)):
        diagnoses += (_other_strengths(problem, strengths),)
    return replace(report, diagnoses=diagnoses)


def _all_zero(problem: Any, strengths: dict[str, float] | None) -> Diagnosis:
    """Zero is optimal for very many problems, so it is blamed on none of them."""
    implied = lambdas_of(problem.replace(strengths=strengths)) if strengths else None
    needed = f", which is optimal for the strengths {_listed(implied)} and above" if implied else ""
    advice = "An averaged loss, an absolute threshold or an early exit can each do that."
    return Diagnosis("all zero", f"It is all zero{needed}. {advice}", implied)


def _listed(strengths: Any) -> str:
    if isinstance(strengths, dict):
        return f"{{{', '.join(f'{name!r}: {value:.6g}' for name, value in strengths.items())}}}"
    return f"({', '.join(f'{value:.6g}' for value in strengths)})"


def _other_strengths(problem: Any, strengths: dict[str, float]) -> Diagnosis:
    """Strengths that no named mistake accounts for."""
    given = strengths_of(problem)
    factors = {
        argument_name(problem, name, "strength"): new / given[name] if given[name] else np.inf
        for name, new in strengths.items()
        if f"{new:.4g}" != f"{given[name]:.4g}"
    }
    phrases = "; ".join(
        f"{name} is {factor:.4g} times the problem's" if factor < np.inf else f"{name} is not 0"
        for name, factor in factors.items()
    )
    implied = lambdas_of(problem.replace(strengths=strengths))
    text = f"It fits the penalties {_listed(implied)}: {phrases or 'nearly the right ones'}."
    return Diagnosis("other penalties", text, implied, factors)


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
    if worst_violation(problem, point).gain > tol:
        return False

    own = certify_point(problem, point, None, tol)
    if own.relative_gap <= tol and not own.exact_fit:
        return True
    method = methods_for(problem)[0]
    options = {"start": point, "max_iter": _MAX_ITER} if method == "fast" else {}
    solution = quiet_solve(problem, method, tol=accuracy_for(tol), **options)
    return objective_of(own).high <= (1 + tol) * solution.lower_bound


def _estimates(problem: Problem, point: Point) -> Iterator[dict[str, float]]:
    """The strengths that the answer's optimality conditions point to, changing as few as possible first.

    Each is the dual norm of the gradient: exactly so for a term in use, and at least that for one at zero.
    """
    gradient = problem.gradient(point)
    estimates = {}
    for name, term in problem.terms.items():
        if term.penalty:
            estimate = term.dual_norm(
                -gradient[name] - 2 * term.ridge_column * term.scaled(term.scaled(point[name]))
            )
            estimates[name] = 0.0 if estimate < _NEGLIGIBLE_STRENGTH * term.strength < np.inf else estimate
    for size in sorted({1, 2, len(estimates)}):
        yield from map(dict, combinations(estimates.items(), size))


def worst_violation(problem: Problem, point: Point) -> Violation:
    """The summand whose own proximal gradient step goes furthest, and what that step gains.

    Neither depends on the units or is fooled by inexact zeros, and the gain is at most the answer's error.
    """
    bound = getattr(problem.loss_function, "max_curvature", 1.0)  # at a kink, any will do to start from
    if bound < np.inf:
        curvature = bound * problem.row_weights
    else:
        curvature = problem.curvature_at(problem.design.fitted(point))
    diagonals = Design(Rows(problem.X * problem.X, problem.n_outputs), problem.terms).correlations(curvature)
    gradient = problem.gradient(point)
    steps = {
        name: _steps(term, point[name], gradient[name], diagonals[name])
        for name, term in problem.terms.items()
    }

    name = max(steps, key=lambda name: steps[name][1].max())
    term = problem.terms[name]
    change, lengths = steps[name]
    summand = int(lengths.argmax())
    entries = summand_of_entries(term.penalty, term.shape) == summand
    objective = problem.objective_at(point)
    for share in _SHORTENINGS:
        moved = term.feasible(point[name] + share * change * entries)
        gain = objective - problem.objective_at(point | {name: moved})
        if gain >= 0:
            break
    gain = max(0.0, gain) / (objective or 1.0)

    descent = -gradient[name] * entries
    size = term.strength and term.dual_norm(descent)
    against = f" against {argument_name(problem, name, 'strength')} = {term.strength:.4g}" if size else ""
    description = (
        f"{_place(problem, name, entries)}: it is {'not zero' if point[name][entries].any() else 'zero'}, "
        f"and the loss's gradient there has norm {size or np.linalg.norm(descent):.4g}{against}. "
        f"One step on it alone gains {gain:.2g}."
    )
    has_summands = isinstance(term.penalty, SumOfNorms | None)
    return Violation(name, summand if has_summands else None, gain, description)


def _steps(term: BoundTerm, W: Array, gradient: Array, diagonal: Array) -> tuple[Array, np.ndarray]:
    """Every summand's step as one array, and each one's squared length in the metric of its curvature."""
    summands = summand_of_entries(term.penalty, term.shape)
    scaled = term.scaled(W)
    gradient = term.unscaled(gradient) + 2 * term.ridge_column * scaled
    largest = np.zeros(summands.max() + 1)
    np.maximum.at(largest, summands, term.unscaled(term.unscaled(diagonal)) + 2 * term.ridge_column)
    # A summand's features act on the same rows, so their curvatures add up. Those of its groups do not.
    curvature = largest[summands] * np.bincount(summands[:, 0])[summands[:, :1]]
    # A norm is homogeneous, so one prox at step 1 serves for a different step on each summand.
    shrunk = term.shrink(curvature * scaled - gradient, 1.0)
    change = shrunk / np.where(curvature > 0, curvature, np.inf) - scaled
    return term.unscaled(change), np.bincount(summands.ravel(), (curvature * change**2).ravel())


def _place(problem: Problem, name: str, entries: Mask) -> str:
    """These entries of a term, in words."""
    term = problem.terms[name]
    features, groups = map(np.unique, entries.nonzero())
    place = name
    if isinstance(term.penalty, BlockL2):
        place += f", the block of feature {term.columns[features[0]]}"
    elif len(features) == 1:
        place += f", feature {term.columns[features[0]]}"
    if len(groups) == 1 < term.shape[1]:
        group = argument_name(problem, name, "group")
        place += f", {group} {term.grouping.labels[groups[0]]!r} (column {groups[0]})"
    return place
