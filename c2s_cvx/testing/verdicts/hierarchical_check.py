"""`check` for the hierarchical model."""

from dataclasses import replace

import numpy as np

from c2s_cvx.convex.hierarchical import Blocks, HierarchicalProblem
from c2s_cvx.testing.verdicts import exact as rational
from c2s_cvx.testing.verdicts.bounds import hierarchical_bounds
from c2s_cvx.testing.verdicts.diagnosis import diagnose
from c2s_cvx.testing.verdicts.report import Report, Verdict
from c2s_cvx.testing.verdicts.violations import BLOCK_NAMES, worst_violation


def check_hierarchical(
    problem: HierarchicalProblem, blocks: Blocks, tol: float, exact: bool, explain: bool
) -> Report:
    """Judge finite arrays of the right shapes."""
    for level, (strength, block) in enumerate(zip(problem.lambdas, blocks, strict=True)):
        if strength == np.inf and block.any():
            reason = f"{BLOCK_NAMES[level]} is not zero, but lambdas[{level}] is infinite, which removes it"
            return Report(Verdict.INVALID, tol, reason=reason)
    bounds = hierarchical_bounds(problem, blocks, tol)
    bracket, interval = bounds.bracket, (bounds.low, bounds.high)
    report = Report(
        Verdict.of(*interval, tol), tol, interval, bounds.objective, (bracket.lower, bracket.upper)
    )
    if exact:
        objective, optimum = rational.exact_bounds(problem, blocks, bracket.point, bracket.dual)
        low, high = rational.relative(objective, optimum)
        report = replace(
            report,
            verdict=Verdict.of(low, high, tol),
            suboptimality=rational.outward(low, high),
            optimum=rational.outward(*optimum),
            exact_bounds=(low, high),
        )
    if report.verdict == Verdict.OPTIMAL:
        return replace(report, implied_lambdas=problem.lambdas)
    if bracket.upper <= bracket.floor:
        report = replace(
            report, reason="The optimum is 0 to rounding, so errors count against eps * sum(y**2)."
        )
    if explain:
        report = replace(report, worst=worst_violation(problem, blocks, bounds.objective))
    if explain and report.verdict == Verdict.SUBOPTIMAL:
        report = report.explained(diagnose(problem, blocks, bounds, tol))
    return report
