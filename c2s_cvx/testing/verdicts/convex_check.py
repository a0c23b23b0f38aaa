"""`check` for a sum of terms."""

from dataclasses import replace

from c2s_cvx.convex.certificate.separation import require_minimiser
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.problem import Problem
from c2s_cvx.testing.verdicts import exact as rational
from c2s_cvx.testing.verdicts.answers import repaired
from c2s_cvx.testing.verdicts.bounds import Bounds, Bracket, convex_bounds, objective_of
from c2s_cvx.testing.verdicts.diagnosis import diagnose, in_users_form
from c2s_cvx.testing.verdicts.report import Report, Verdict
from c2s_cvx.testing.verdicts.tolerance import Tolerance
from c2s_cvx.testing.verdicts.violations import worst_violation

_RESOLVED = 1e-11  # an objective that is known this well is as sharp as doubles make it
_EXACT_FIT = 1e-24  # of the loss at zero: residuals of a few thousand ulps


def check_convex(problem: Problem, given: Point, tolerance: Tolerance, exact: bool, explain: bool) -> Report:
    """Judge a point. If its signs need a repair, it passes only if it does so both before and after."""
    require_minimiser(problem)
    try:
        point, unrepaired = repaired(problem, given, tolerance)
    except ValueError as error:
        return Report(Verdict.INVALID, tolerance.tol, reason=str(error))
    own, bracket = convex_bounds(problem, point, tolerance)
    bounds = Bounds(objective_of(own), bracket.interval).covering(unrepaired)
    report = bounds.report(own.objective, tolerance)
    if exact:
        proven = rational.exact_bounds(problem, point, bracket.point, bracket.dual).covering(unrepaired)
        report = replace(
            report,
            verdict=proven.verdict(tolerance),
            suboptimality=rational.outward(proven.relative),
            optimum=rational.outward(proven.optimum),
            exact_bounds=tuple(proven.relative),
        )
    if report.passed:
        return replace(report, implied_lambdas=in_users_form(problem, problem.strengths))
    report = replace(report, reason=_remark(problem, bracket, report.verdict))
    is_blurred = own.objective_error > max(_RESOLVED, tolerance.tol / 2) * bracket.upper
    if report.verdict == Verdict.UNDECIDED and is_blurred and not _fits_exactly(problem, bracket):
        reason = (
            "its weights are so large, and cancel so nearly, that twice double precision cannot evaluate them"
        )
        return Report(Verdict.INVALID, tolerance.tol, reason=reason)
    if explain and own.objective < float("inf"):
        report = replace(report, worst=worst_violation(problem, point))
        if report.verdict == Verdict.SUBOPTIMAL:
            level = tolerance.confirming(report.suboptimality[0])
            report = report.explained(diagnose(problem, point, bracket, level))
    return report


def _fits_exactly(problem: Problem, bracket: Bracket) -> bool:
    """Whether the optimum is rounding noise. This chooses the wording alone, never the verdict."""
    return bracket.upper <= _EXACT_FIT * problem.objective_at(problem.zero_point()) + 1e-280


def _remark(problem: Problem, bracket: Bracket, verdict: Verdict) -> str | None:
    if _fits_exactly(problem, bracket):
        return "The problem can be fitted exactly, and no error is small beside an optimum of 0. Pass atol."
    if verdict == Verdict.UNDECIDED and bracket.obstacle:
        return f"No sharper bound can be proven: {bracket.obstacle}."
    return None
