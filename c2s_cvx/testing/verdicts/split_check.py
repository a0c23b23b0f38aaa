"""`check` for SPLIT: one block against its convex subproblem, or a whole answer for stationarity."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array, TooLargeError
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.subproblems import FitSubproblem, Subproblem, block_subproblems
from c2s_cvx.status import SolverError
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
from c2s_cvx.testing.verdicts.report import Basis, Diagnosis, Report, Verdict, Violation
from c2s_cvx.testing.verdicts.split_diagnosis import diagnose, implied_weight, penalties_of

Factors = dict[str, Array]

_ROUNDING = 16 * EPSILON  # of a sum of terms that are not negative
_SIDES = {"A": ("feature", "topic"), "W": ("feature", "topic"), "H": ("topic", "task")}
_ALL_ZERO = Diagnosis("all zero", "It is all zero. An averaged loss or an absolute threshold can do that.")


def feasible(problem: SplitProblem, name: str, values: Array) -> Array:
    """B or ρ with a conic solver's tiny negative entries at 0. Others raise a ValueError."""
    # No B worth having is above this, since its penalty alone would exceed the objective at zero.
    largest = ((problem.null_objective or 1.0) / problem.lambda2) ** (1 / problem.q if name == "B" else 1)
    slack = CONIC_ROUNDING * max(largest, values.max())
    return problem.validated(name, np.where(values >= -slack, np.maximum(values, 0.0), values))


def check_block(subproblem: Subproblem, x: Array, tolerance: Tolerance, explain: bool) -> Report:
    """Judge a feasible point of a convex subproblem."""
    (bounds, best), problem = _block_bounds(subproblem, x, tolerance), subproblem.problem
    report = bounds.report(subproblem.objective(x), tolerance)
    if report.passed:
        return replace(report, implied_lambdas=penalties_of(problem))
    if explain:
        report = replace(report, worst=_violation(subproblem.block, x, bounds, best))
    if explain and report.verdict == Verdict.SUBOPTIMAL:
        level, estimate = Tolerance(tolerance.confirming(bounds.relative.low)), list(penalties_of(problem))
        if isinstance(subproblem, FitSubproblem) and subproblem.block != "W":
            estimate["ABH".index(subproblem.block)] = implied_weight(subproblem, x)

        def solves(other: SplitProblem) -> bool:
            nearby = other.subproblem(subproblem.block, **subproblem.fixed)
            return _block_bounds(nearby, x, level)[0].verdict(level) == Verdict.OPTIMAL

        report = report.explained(diagnose(problem, solves, estimate) if x.any() else [_ALL_ZERO])
    return report


def check_split(
    problem: SplitProblem, factors: Factors, tolerance: Tolerance, restarts: int, explain: bool
) -> Report:
    """Judge feasible A, B and H, and compare them with the best point that `restarts` lead to."""
    objective, gains = problem.objective(factors), dict(_gains(problem, factors, tolerance))
    verdicts = {bounds.verdict(tolerance) for bounds, _ in gains.values()}
    verdict = next(
        (each for each in (Verdict.SUBOPTIMAL, Verdict.UNDECIDED) if each in verdicts), Verdict.STATIONARY
    )
    low, high = map(max, zip(*(bounds.relative for bounds, _ in gains.values()), strict=True))
    report = Report(
        verdict, tolerance.tol, (low, high), objective, atol=tolerance.atol, max_excess=tolerance.max_excess,
        basis=Basis.BLOCKS,
    )  # fmt: skip
    if verdict == Verdict.STATIONARY or explain:
        report = compared(report, min(problem.null_objective, _best_objective(problem, restarts)))
    if verdict == Verdict.STATIONARY:
        is_zero = np.square(problem.fitted(factors)).sum() <= tolerance.tol * np.square(problem.rows.y).sum()
        if is_zero and (report.excess or 0.0) > max(tolerance.tol, _ROUNDING):
            return replace(
                report,
                trivial=True,
                reason="Zero is a local minimum of every SPLIT problem. Start away from it.",
            )
        return replace(report, implied_lambdas=penalties_of(problem))
    if not explain:
        return report
    name = max(gains, key=lambda name: gains[name][0].relative.low)
    report = replace(report, worst=_violation(name, factors[name], *gains[name]))
    if verdict == Verdict.SUBOPTIMAL:
        level = Tolerance(tolerance.confirming(low))

        def solves(other: SplitProblem) -> bool:
            return all(
                bounds.verdict(level) == Verdict.OPTIMAL for _, (bounds, _) in _gains(other, factors, level)
            )

        blocks = dict(zip("ABH", block_subproblems(problem, problem.validated_factors(factors)), strict=True))
        report = report.explained(
            diagnose(problem, solves, [implied_weight(blocks[name], factors[name]) for name in "ABH"])
        )
    return report


def compared(report: Report, known: float) -> Report:
    """The report on a whole answer, with its excess over a point of this objective."""
    best = min(report.objective, known)
    lead = report.objective - best
    return replace(
        report, best_objective=best, excess=0.0 if lead <= report.atol else lead / best if best else np.inf
    )


def _block_bounds(
    subproblem: Subproblem, x: Array, tolerance: Tolerance, scale: float | None = None
) -> tuple[Bounds, Array]:
    """Bounds for an answer to a convex subproblem, and the best point found."""
    objective, bracket = subproblem.objective(x), Bracket()

    error = _ROUNDING * objective
    if isinstance(subproblem, FitSubproblem) and subproblem.gap(x):  # only zeros have no gap, and no rounding
        error += subproblem.evaluate(x).error

    def tightened(point: Array, value: float, gap: float) -> Bounds:
        bracket.add(point, value * (1 + _ROUNDING), value * (1 - _ROUNDING) - gap)
        return Bounds(around(objective, error), bracket.interval, scale)

    if not isinstance(subproblem, FitSubproblem):  # the optimum has a closed form
        minimiser = getattr(subproblem, "minimiser", x)
        return tightened(minimiser, subproblem.lower_bound(x), 0.0), minimiser
    bounds = tightened(x, objective, subproblem.gap(x))
    for method in methods_for(subproblem.problem):
        with suppress(SolverError, TooLargeError):
            solution = quiet_solve(subproblem, method, tol=accuracy_for(tolerance.tol))
            bounds = tightened(solution.x, solution.objective, solution.gap)
        if bounds.settles(tolerance):
            break
    return bounds, bracket.point


def _gains(
    problem: SplitProblem, factors: Factors, tolerance: Tolerance
) -> Iterator[tuple[str, tuple[Bounds, Array]]]:
    """Bounds on the share of the whole objective that each block could gain, the cheapest block first."""
    objective, subproblems = (
        problem.objective(factors),
        dict(zip("ABH", block_subproblems(problem, problem.validated_factors(factors)), strict=True)),
    )
    for name in "HBA":
        yield name, _block_bounds(subproblems[name], factors[name], tolerance, objective)


def _best_objective(problem: SplitProblem, restarts: int) -> float:
    with suppress(SolverError, TooLargeError):
        return quiet_solve(problem, methods_for(problem)[0], restarts=restarts).objective
    return np.inf


def _violation(name: str, x: Array, bounds: Bounds, best: Array) -> Violation:
    row, column = np.unravel_index(np.abs(x - best).argmax(), x.shape)
    (rows, columns), gain = _SIDES.get(name, ("view", "topic")), bounds.relative.low
    description = (
        f"{name}: solving for it alone gains {gain:.2g}, and moves {rows} {row}, {columns} {column} "
        f"the most, from {x[row, column]:.4g} to {best[row, column]:.4g}."
    )
    return Violation(name, None, gain, description)
