"""`check` for SPLIT: one block against its convex subproblem, or a whole answer for stationarity."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array, TooLargeError
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.subproblems import FitSubproblem, Subproblem, block_subproblems
from c2s_cvx.status import SolverError
from c2s_cvx.testing.cases.declarations import penalties_of
from c2s_cvx.testing.verdicts.bounds import (
    Bounds,
    Bracket,
    Tolerance,
    accuracy_for,
    around,
    methods_for,
    quiet_solve,
)
from c2s_cvx.testing.verdicts.convex_check import CONIC_ROUNDING
from c2s_cvx.testing.verdicts.diagnosis import confirmed, other_strengths
from c2s_cvx.testing.verdicts.mistakes import loss_factors
from c2s_cvx.testing.verdicts.report import Basis, Diagnosis, Report, Verdict, Violation

_ROUNDING = 16 * EPSILON  # of a sum of terms that are not negative
_PENALTIES = ["lambda1", "lambda2", "eta"]
_SIDES = {"A": ("feature", "topic"), "W": ("feature", "topic"), "H": ("topic", "task")}
_ALL_ZERO = Diagnosis("all zero", "It is all zero. An averaged loss or an absolute threshold can do that.")


def feasible_block(subproblem: Subproblem, given: Array, tolerance: Tolerance) -> Array:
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


class _JudgedBlock(NamedTuple):
    """An answer x to a convex subproblem, its bounds, and the best point that was found."""

    subproblem: Subproblem
    x: Array
    bounds: Bounds
    best: Array


def check_block(subproblem: Subproblem, x: Array, tolerance: Tolerance, explain: bool) -> Report:
    """Judge a feasible point of a convex subproblem."""
    judged = _judge(subproblem, x, tolerance)
    report = judged.bounds.report(subproblem.objective(x), tolerance)
    if report.passed:
        return replace(report, implied_lambdas=penalties_of(subproblem.problem))
    return _explained(report, [judged], tolerance) if explain else report


def check_split(
    problem: SplitProblem, factors: dict[str, Array], tolerance: Tolerance, restarts: int, explain: bool
) -> Report:
    """Judge feasible A, B and H, and compare them with the best point that `restarts` lead to."""
    objective = problem.objective(factors)
    subproblems = block_subproblems(problem, problem.validated_factors(factors))
    blocks = [_judge(each, factors[each.block], tolerance, objective) for each in reversed(subproblems)]
    verdicts = {block.bounds.verdict(tolerance) for block in blocks}
    failures = (each for each in (Verdict.SUBOPTIMAL, Verdict.UNDECIDED) if each in verdicts)
    low, high = map(max, *(block.bounds.relative for block in blocks))
    report = Report(
        next(failures, Verdict.STATIONARY),
        tolerance.tol,
        suboptimality=(low, high),
        objective=objective,
        atol=tolerance.atol,
        max_excess=tolerance.max_excess,
        basis=Basis.BLOCKS,
    )
    if report.verdict != Verdict.STATIONARY and not explain:
        return report
    known = problem.null_objective
    with suppress(SolverError, TooLargeError):
        known = min(known, quiet_solve(problem, methods_for(problem)[0], restarts=restarts).objective)
    report = compared(report, known)
    if report.verdict != Verdict.STATIONARY:
        return _explained(report, blocks, tolerance, factors)
    is_zero = np.square(problem.fitted(factors)).sum() <= tolerance.tol * np.square(problem.rows.y).sum()
    if is_zero and (report.excess or 0.0) > max(tolerance.tol, _ROUNDING):
        reason = "Zero is a local minimum of every SPLIT problem. Start away from it."
        return replace(report, trivial=True, reason=reason)
    return replace(report, implied_lambdas=penalties_of(problem))


def compared(report: Report, known: float) -> Report:
    """The report on a whole answer, with its excess over a point of this objective."""
    best = min(report.objective, known)
    lead = report.objective - best
    return replace(
        report, best_objective=best, excess=0.0 if lead <= report.atol else lead / best if best else np.inf
    )


def _judge(subproblem: Any, x: Array, tolerance: Tolerance, scale: float | None = None) -> _JudgedBlock:
    """Bound an answer's error, relative to the optimum or to `scale`, by solving until that is settled."""
    objective = subproblem.objective(x)
    error = _ROUNDING * objective
    if isinstance(subproblem, FitSubproblem) and subproblem.gap(x):  # only zeros have no gap, and no rounding
        error += subproblem.evaluate(x).error
    bracket = Bracket()
    bracket.add(x, objective + error, subproblem.lower_bound(x))
    for method in methods_for(subproblem.problem) if isinstance(subproblem, FitSubproblem) else ["fast"]:
        with suppress(SolverError, TooLargeError):
            solution = quiet_solve(subproblem, method, tol=accuracy_for(tolerance.tol))
            bracket.add(solution.x, solution.objective * (1 + _ROUNDING), solution.lower_bound)
        bounds = Bounds(around(objective, error), bracket.interval, scale)
        if bounds.settles(tolerance):
            break
    return _JudgedBlock(subproblem, x, bounds, bracket.point)


def _explained(report: Report, blocks: list[_JudgedBlock], tolerance: Tolerance, whole: Any = None) -> Report:
    """The report with its worst block and, for a wrong answer, its likely causes. `whole` is A, B and H."""
    subproblem, x, bounds, best = max(blocks, key=lambda block: block.bounds.relative.low)
    gain = bounds.relative.low
    row, column = np.unravel_index(np.abs(x - best).argmax(), x.shape)
    rows, columns = _SIDES.get(subproblem.block, ("view", "topic"))
    description = (
        f"{subproblem.block}: solving for it alone gains {gain:.2g}, and moves {rows} {row}, "
        f"{columns} {column} the most, from {x[row, column]:.4g} to {best[row, column]:.4g}."
    )
    report = replace(report, worst=Violation(subproblem.block, None, gain, description))
    if report.verdict != Verdict.SUBOPTIMAL:
        return report
    if not (whole or x.any()):
        return report.explained([_ALL_ZERO])
    level = Tolerance(tolerance.confirming(gain))

    def solves(other: SplitProblem) -> bool:
        scale = whole and other.objective(whole)
        nearby = (
            _judge(other.subproblem(each.block, **each.fixed), x, level, scale) for each, x, *_ in blocks
        )
        return all(block.bounds.verdict(level) == Verdict.OPTIMAL for block in nearby)

    estimate = list(penalties_of(subproblem.problem))
    for each, x, *_ in blocks:
        if isinstance(each, FitSubproblem) and each.block != "W" and each.penalty(x):
            # The weight at which rescaling x gains nothing.
            estimate["ABH".index(each.block)] *= -np.vdot(each.gradient(x), x) / (
                each.power * each.penalty(x)
            )
    return report.explained(_diagnose(subproblem.problem, solves, estimate))


def _diagnose(
    problem: SplitProblem, solves: Callable[[SplitProblem], bool], estimate: list[float]
) -> list[Diagnosis]:
    """The nearby problems that the answer `solves`. `estimate` is tried if no named strengths fit."""
    found: dict[str, Diagnosis] = {}
    for cause, clause, changes in _mistakes(problem):
        with suppress(ValueError):  # penalties out of range, or W given H for other exponents
            other = problem.replace(**changes)
            if cause not in found and solves(other):
                implied = penalties_of(other) if "eta" in changes else None
                found[cause] = confirmed(cause, f"if {clause}", implied)
    diagnoses = list(found.values())
    with suppress(ValueError):
        other = problem.with_penalties(*estimate)
        if not any(each.lambdas for each in diagnoses) and solves(other):
            diagnoses.append(other_strengths(_PENALTIES, penalties_of(problem), penalties_of(other)))
    return diagnoses


def _mistakes(problem: SplitProblem) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each cause, its clause, and the arguments that it changes."""
    p, q = problem.p, problem.q
    penalties: Any = np.array(penalties_of(problem))
    for cause, clause, factors in (
        *loss_factors(len(problem.rows.y), problem.n_tasks),
        ("halved squares", "the loss and every squared penalty have a factor of 1/2", (2 / p, 2 / q, 1)),
    ):
        yield cause, clause, dict(zip(_PENALTIES, factors * penalties, strict=True))
    swapped = {"lambda1": problem.lambda2, "lambda2": problem.lambda1, "eta": problem.eta}
    yield "penalty order", "lambda1 and lambda2 are swapped", swapped
    if problem.n_views > 1:
        scaled = problem.rows.with_designs(X * problem.n_views for X in problem.rows.designs)
        yield "no 1/V", "predictions are not divided by the number of views", {"Xs": scaled.task_designs}
    for other_p, other_q in ((3 - p, q), (p, 3 - q), (3 - p, 3 - q)):
        yield "other exponents", f"p = {other_p} and q = {other_q}", {"p": other_p, "q": other_q}
