"""`check` for SPLIT: one block against its convex subproblem, or a whole answer for stationarity."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from c2s_cvx._support.validation import Array, TooLargeError
from c2s_cvx.losses import SMOOTH_LOSSES
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.subproblems import FitSubproblem, Subproblem, block_subproblems
from c2s_cvx.status import SolverError
from c2s_cvx.testing.verdicts.bounds import Bounds, block_bounds, quiet_solve
from c2s_cvx.testing.verdicts.diagnosis import confirming_level
from c2s_cvx.testing.verdicts.report import Diagnosis, Report, Verdict, Violation
from c2s_cvx.testing.verdicts.split_diagnosis import diagnose, implied_weight, penalties_of

Factors = tuple[Array, Array, Array]

_SIDES = {"A": ("feature", "topic"), "W": ("feature", "topic"), "H": ("topic", "task")}
_ALL_ZERO = Diagnosis("all zero", "It is all zero. An averaged loss or an absolute threshold can do that.")


def feasible(problem: SplitProblem, name: str, values: Array) -> Array:
    """B or ρ with a conic solver's tiny negative entries at 0. Others raise a ValueError."""
    # No B worth having is above this, since its penalty alone would exceed the objective at zero.
    largest = ((problem.null_objective or 1.0) / problem.lambda2) ** (1 / problem.q if name == "B" else 1)
    slack = 1e-8 * max(largest, values.max())
    return problem.validated(name, np.where(values >= -slack, np.maximum(values, 0.0), values))


def check_block(subproblem: Subproblem, x: Array, tol: float, explain: bool) -> Report:
    """Judge a feasible point of a convex subproblem."""
    bounds, problem = block_bounds(subproblem, x, tol), subproblem.problem
    bracket, interval = bounds.bracket, (bounds.low, bounds.high)
    report = Report(
        Verdict.of(*interval, tol), tol, interval, bounds.objective, (bracket.lower, bracket.upper)
    )
    if report.verdict == Verdict.OPTIMAL:
        return replace(report, implied_lambdas=penalties_of(problem))
    if explain:
        report = replace(report, worst=_violation(subproblem, x, bounds))
    if explain and report.verdict == Verdict.SUBOPTIMAL:
        level, estimate = confirming_level(bounds.low, tol), list(penalties_of(problem))
        if isinstance(subproblem, FitSubproblem) and subproblem.block != "W":
            estimate["ABH".index(subproblem.block)] = implied_weight(subproblem, x)

        def solves(other: SplitProblem) -> bool:
            return (
                block_bounds(other.subproblem(subproblem.block, **subproblem.fixed), x, level).high <= level
            )

        report = report.explained(diagnose(problem, solves, estimate) if x.any() else [_ALL_ZERO])
    return report


def check_split(problem: SplitProblem, factors: Factors, tol: float, explain: bool) -> Report:
    """Judge feasible (A, B, H). Without `explain`, only an answer of zero is compared with our best."""
    objective = problem.objective(*factors)
    gains = dict(_gains(problem, factors, tol))
    low, high = (max(getattr(bounds, side) for bounds in gains.values()) for side in ("low", "high"))
    verdict = Verdict.STATIONARY if high <= tol else Verdict.of(low, high, tol)
    report = Report(verdict, tol, (low, high), objective)
    A, B, H = factors
    change = problem.fitted((A * problem.penalty.expand(B)) @ H)
    zero = np.square(change).sum() <= tol * np.square(problem.rows.y).sum()
    if explain or zero:
        best = min(objective, problem.null_objective, _our_best(problem))
        excess = (objective - best) / max(best, problem.resolution)
        trivial = bool(zero and verdict == Verdict.STATIONARY and excess > max(tol, 1e-12))
        report = replace(report, best_objective=best, excess=excess, trivial=trivial)
    if report.trivial:
        return replace(report, reason="Zero is a local minimum of every SPLIT problem. Start away from it.")
    if verdict == Verdict.STATIONARY:
        return replace(report, implied_lambdas=penalties_of(problem))
    if explain:
        name, subproblems = max(gains, key=lambda name: gains[name].low), block_subproblems(problem, *factors)
        report = replace(report, worst=_violation(subproblems[name], factors["ABH".index(name)], gains[name]))
        if verdict == Verdict.SUBOPTIMAL:
            level = confirming_level(low, tol)

            def solves(other: SplitProblem) -> bool:
                return all(bounds.high <= level for _, bounds in _gains(other, factors, level))

            estimate = [
                implied_weight(block, x) for block, x in zip(subproblems.values(), factors, strict=True)
            ]
            report = report.explained(diagnose(problem, solves, estimate))
    return report


def _gains(problem: SplitProblem, factors: Factors, tol: float) -> Iterator[tuple[str, Bounds]]:
    """Bounds on the share of the whole objective that each block could gain, the cheapest block first."""
    scale = max(problem.objective(*factors), problem.resolution)
    subproblems = block_subproblems(problem, *factors)
    for name in "HBA":
        yield name, block_bounds(subproblems[name], factors["ABH".index(name)], tol, scale)


def _our_best(problem: SplitProblem) -> float:
    with suppress(SolverError, TooLargeError):
        return quiet_solve(problem, "fast" if problem.loss in SMOOTH_LOSSES else "cvxpy").objective
    return np.inf


def _violation(subproblem: Subproblem, x: Array, bounds: Bounds) -> Violation:
    name, best = subproblem.block, getattr(subproblem, "minimiser", bounds.bracket.point)
    row, column = np.unravel_index(np.abs(x - best).argmax(), x.shape)
    rows, columns = _SIDES.get(name, ("view", "topic"))
    description = (
        f"{name}: solving for it alone gains {bounds.low:.2g}, and moves {rows} {row}, {columns} {column} "
        f"the most, from {x[row, column]:.4g} to {best[row, column]:.4g}."
    )
    return Violation(name, None, bounds.low, description)
