"""`check` for a sum of terms."""

from dataclasses import replace

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.convex.certificate import certify_point
from c2s_cvx.convex.certificate.separation import require_minimiser
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.problem import Problem
from c2s_cvx.testing.cases.declarations import argument_name, in_users_form
from c2s_cvx.testing.verdicts import exact as rational
from c2s_cvx.testing.verdicts.bounds import Bounds, Tolerance, accuracy_for, convex_bounds, objective_of
from c2s_cvx.testing.verdicts.diagnosis import diagnose, worst_violation
from c2s_cvx.testing.verdicts.report import Report, Verdict

CONIC_ROUNDING = 1e-8  # how far a conic solver's weights may cross a bound, relative to their size
_RESOLVED = 1e-11  # an objective that is known this well is as sharp as doubles make it
_EXACT_FIT = 1e-24  # of the loss at zero: residuals of a few thousand ulps
_UNDERFLOW = 1e-280  # an optimum below this is the bound on rounding alone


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
    if bracket.upper <= _EXACT_FIT * problem.objective_at(problem.zero_point()) + _UNDERFLOW:
        reason = "The problem can be fitted exactly, and no error is small beside an optimum of 0. Pass atol."
        report = replace(report, reason=reason)
    elif report.verdict == Verdict.UNDECIDED:
        if own.objective_error > max(_RESOLVED, tolerance.tol / 2) * bracket.upper:
            reason = (
                "its weights are so large, and cancel so nearly, that twice double precision is too little"
            )
            return Report(Verdict.INVALID, tolerance.tol, reason=reason)
        report = replace(
            report, reason=bracket.obstacle and f"No sharper bound can be proven: {bracket.obstacle}."
        )
    if explain and own.objective < float("inf"):
        report = replace(report, worst=worst_violation(problem, point))
        if report.verdict == Verdict.SUBOPTIMAL:
            level = tolerance.confirming(report.suboptimality[0])
            report = report.explained(diagnose(problem, point, bracket.point, level))
    return report


def repaired(problem: Problem, given: Point, tolerance: Tolerance) -> tuple[Point, float]:
    """The point with a conic solver's tiny negative weights at 0. Any other breach raises a ValueError.

    The number bounds the objective before that repair, and is 0 if there was none.
    """
    point = {name: term.feasible(given[name]) for name, term in problem.terms.items()}
    breach = None
    for name, term in problem.terms.items():
        W = given[name]
        if term.nonnegative and W.min() < 0:
            sizes = W / np.maximum(natural_sizes(problem, name), W.max()).clip(np.finfo(float).tiny)
            feature, group = np.unravel_index(sizes.argmin(), W.shape)
            breach = f"{name} has {W[feature, group]} at row {feature}, column {group}, but is nonnegative"
            if sizes.min() < -CONIC_ROUNDING:
                raise ValueError(breach)
            W = np.maximum(W, 0.0)
        if not np.array_equal(point[name], W):
            strength = argument_name(problem, name, "strength")
            raise ValueError(f"{name} is not zero, but {strength} is infinite, which removes it")
    if breach is None:
        return point, 0.0

    # The two ends could be level with a dip between them. A convex function level at three points is flat.
    halfway = {name: (given[name] + point[name]) / 2 for name in point}
    signed = problem.with_terms(
        {name: term._replace(nonnegative=False) for name, term in problem.terms.items()}
    )
    accuracy = accuracy_for(tolerance.tol)
    objectives = np.array(
        [objective_of(certify_point(signed, each, None, accuracy)) for each in (given, halfway, point)]
    )
    change = objectives.max() - objectives.min()
    if not change <= tolerance.allowed(objectives.min()):
        raise ValueError(f"{breach}. Raising such weights to 0 changes the objective by {change:.3g}")
    return point, float(objectives.max())


def natural_sizes(problem: Problem, name: str) -> Array:
    """For each feature of a term, the weight at which it alone gives fitted values of the usual size."""
    lengths = problem.rows.column_norms[problem.terms[name].columns, None]
    fitted = (
        np.linalg.norm(problem.residual_at(0.0))
        if problem.loss_function.of_residual
        else np.sqrt(problem.n_rows)
    )
    return fitted / np.where(lengths > 0, lengths, lengths.max() or 1.0)
