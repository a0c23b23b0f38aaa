"""`check` for SPLIT: one block against its convex subproblem, or a whole answer for stationarity."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array, TooLargeError
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.subproblems import FitSubproblem, Subproblem, block_subproblems
from c2s_cvx.status import SolverError
from c2s_cvx.testing.cases.models import strengths_of
from c2s_cvx.testing.verdicts.bounds import Bounds, Tolerance, accuracy_for, around, methods_for, quiet_solve
from c2s_cvx.testing.verdicts.convex_check import CONIC_ROUNDING
from c2s_cvx.testing.verdicts.diagnosis import diagnosed
from c2s_cvx.testing.verdicts.mistakes import split_mistakes
from c2s_cvx.testing.verdicts.report import Basis, Report, Verdict, Violation, reading_answer

Point = dict[str, Array]  # by the name of the block
Judged = dict[Subproblem, Bounds]

_ROUNDING = 16 * EPSILON  # of a sum of terms that are not negative
_FAILURES = (Verdict.SUBOPTIMAL, Verdict.UNDECIDED)  # the worse first


def check_block(subproblem: Subproblem, x: Array, tolerance: Tolerance, explain: bool) -> Report:
    """Judge a point of a convex subproblem."""
    if subproblem.nonnegative:
        x = _feasible(subproblem, x, tolerance)
    bounds = _judge(subproblem, x, tolerance)
    report = bounds.report(subproblem.objective(x), tolerance)
    if report.passed or not explain:
        return report
    return _explained(report, {subproblem: bounds}, {subproblem.block: x})


def check_split(
    problem: SplitProblem, given: Point, tolerance: Tolerance, restarts: int, explain: bool
) -> Report:
    """Judge A, B and H, and compare them with the best point that `restarts` lead to."""
    in_B = problem.subproblem("B", A=given["A"], H=given["H"])
    point = given | {"B": _feasible(in_B, given["B"], tolerance)}
    objective = problem.objective(point)
    subproblems = reversed(block_subproblems(problem, problem.validated_factors(point)))
    blocks: Judged = {each: _judge(each, point[each.block], tolerance, objective) for each in subproblems}
    verdicts = {bounds.verdict(tolerance) for bounds in blocks.values()}
    verdict = next((each for each in _FAILURES if each in verdicts), Verdict.STATIONARY)
    gains = tuple(map(max, *(bounds.relative for bounds in blocks.values())))
    report = tolerance.report(
        verdict, suboptimality=gains, objective=objective, max_excess=tolerance.max_excess, basis=Basis.BLOCKS
    )
    if not (report.passed or explain):
        return report
    known = problem.null_objective
    with suppress(SolverError, TooLargeError):
        known = min(known, quiet_solve(problem, methods_for(problem)[0], restarts=restarts).objective)
    report = compared(report, known)
    if verdict != Verdict.STATIONARY:
        return _explained(report, blocks, point)
    is_zero = np.square(problem.fitted(point)).sum() <= tolerance.tol * np.square(problem.rows.y).sum()
    if is_zero and (report.excess or 0.0) > max(tolerance.tol, _ROUNDING):
        reason = "Zero is a local minimum of every SPLIT problem. Start away from it."
        return replace(report, trivial=True, reason=reason)
    return report


def compared(report: Report, known: float) -> Report:
    """The report on a whole answer, with its excess over a point of this objective."""
    best = min(report.objective, known)
    lead = report.objective - best
    return replace(
        report, best_objective=best, excess=0.0 if lead <= report.atol else lead / best if best else np.inf
    )


@reading_answer()
def _feasible(subproblem: Subproblem, given: Array, tolerance: Tolerance) -> Array:
    """B or ρ with a conic solver's tiny negative entries at 0, if that leaves the objective as it is."""
    problem = subproblem.problem
    # No B worth having is above this, since its penalty alone would exceed the objective at zero.
    power = 1 / problem.q if subproblem.block == "B" else 1
    largest = ((problem.null_objective or 1.0) / problem.lambda2) ** power
    slack = CONIC_ROUNDING * max(largest, given.max())
    x = subproblem.validated(np.where(given >= -slack, np.maximum(given, 0.0), given))
    if isinstance(subproblem, FitSubproblem):
        before = subproblem.evaluate(given).loss + subproblem.penalty(given)
        after = subproblem.objective(x)
        if abs(before - after) > tolerance.allowed(after):
            raise ValueError(
                f"B has {given.min()}, but is nonnegative. Raising it to 0 changes the objective"
            )
    return x


def _judge(subproblem: Any, x: Array, tolerance: Tolerance, scale: float | None = None) -> Bounds:
    """Bound an answer's error, relative to the optimum or to `scale`, by solving until that is settled."""
    has_loss = isinstance(subproblem, FitSubproblem)
    objective = subproblem.objective(x)
    error = _ROUNDING * objective
    if has_loss and subproblem.gap(x):  # only zeros have no gap, and no rounding
        error += subproblem.evaluate(x).error
    bounds = Bounds(around(objective, error), scale=scale)
    bounds.tighten(x, objective + error, subproblem.lower_bound(x))
    for method in methods_for(subproblem.problem) if has_loss else ["fast"]:
        with suppress(SolverError, TooLargeError):
            solution = quiet_solve(subproblem, method, tol=accuracy_for(tolerance.tol))
            bounds.tighten(solution.x, solution.objective * (1 + _ROUNDING), solution.lower_bound)
        if bounds.settles(tolerance):
            break
    return bounds


def _explained(report: Report, blocks: Judged, point: Point) -> Report:
    """The report with its worst block and, for a wrong answer, its likely causes."""
    worst = max(blocks, key=lambda each: blocks[each].relative.low)
    gain = report.suboptimality[0]
    description = f"{worst.block}: solving for it alone gains {gain:.2g}."
    report = replace(report, worst=Violation(worst.block, None, gain, description))

    def solves(tol: float, **changes: Any) -> bool:
        other = worst.problem.replace(**changes)
        scale = other.objective(point) if len(point) > 1 else None
        level = Tolerance(tol)
        nearby = (other.subproblem(each.block, **each.fixed) for each in blocks)
        return all(
            _judge(each, point[each.block], level, scale).verdict(level) == Verdict.OPTIMAL for each in nearby
        )

    estimate = strengths_of(worst.problem)
    for each in blocks:
        x = point[each.block]
        if isinstance(each, FitSubproblem) and each.block in estimate and each.penalty(x):
            # The weight at which rescaling x gains nothing.
            estimate[each.block] *= -np.vdot(each.gradient(x), x) / (each.power * each.penalty(x))
    return diagnosed(report, worst.problem, point, split_mistakes(worst.problem), [estimate], solves)
