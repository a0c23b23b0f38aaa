"""`check` for a convex problem: a sum of terms, a CVXPY problem, or the user's own model of a `Problem`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import inf, ulp
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, is_cvxpy_problem
from c2s_cvx.convex.certificate import certify_point
from c2s_cvx.convex.certificate.separation import require_minimiser
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.problem import Problem
from c2s_cvx.status import SolverError, Status
from c2s_cvx.testing.cases.models import argument_name
from c2s_cvx.testing.verdicts import exact as rational
from c2s_cvx.testing.verdicts.bounds import Tolerance, accuracy_for, convex_bounds, objective_of
from c2s_cvx.testing.verdicts.diagnosis import explained
from c2s_cvx.testing.verdicts.report import Basis, InvalidAnswerError, Report, Verdict, reading_answer

Reference = Callable[[Problem], Any]

CONIC_ROUNDING = 1e-8  # how far a conic solver's weights may cross a bound, relative to their size
_RESOLVED = 1e-11  # an objective that is known this well is as sharp as doubles make it
_EXACT_FIT = 1e-24  # of the loss at zero: residuals of a few thousand ulps
_UNDERFLOW = 1e-280  # an optimum below this is the bound on rounding alone


def check_convex(problem: Problem, given: Point, tolerance: Tolerance, exact: bool, explain: bool) -> Report:
    """Judge a point. If its signs need a repair, it passes only if it does so both before and after."""
    require_minimiser(problem)
    point, unrepaired = repaired(problem, given, tolerance)
    own, bounds = convex_bounds(problem, point, tolerance)
    proven = rational.exact_bounds(problem, point, bounds) if exact else bounds
    proven.cover(unrepaired)
    report = proven.report(own.objective, tolerance)
    if exact:
        report = rational.in_floats(report)
    if report.passed:
        return report
    if bounds.upper <= _EXACT_FIT * problem.objective_at(problem.zero_point()) + _UNDERFLOW:
        reason = "The problem can be fitted exactly, and no error is small beside an optimum of 0. Pass atol."
        report = replace(report, reason=reason)
    elif report.verdict == Verdict.UNDECIDED:
        if own.objective_error > max(_RESOLVED, tolerance.tol / 2) * bounds.upper:
            raise InvalidAnswerError(
                "its weights are so large, and cancel so nearly, that twice double precision is too little"
            )
        report = replace(
            report, reason=bounds.obstacle and f"No sharper bound can be proven: {bounds.obstacle}."
        )
    return explained(report, problem, point, bounds.best) if explain and own.objective < inf else report


def repaired(problem: Problem, given: Point, tolerance: Tolerance) -> tuple[Point, float]:
    """The point with a conic solver's tiny negative weights at 0. Any other breach makes it invalid.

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
                raise InvalidAnswerError(breach)
            W = np.maximum(W, 0.0)
        if not np.array_equal(point[name], W):
            strength = argument_name(problem, name, "strength")
            raise InvalidAnswerError(f"{name} is not zero, but {strength} is infinite, which removes it")
    if breach is None:
        return point, 0.0

    # The two ends could be level with a dip between them. A convex function level at three points is flat.
    halfway = {name: (given[name] + point[name]) / 2 for name in point}
    signed = problem.with_terms(
        {name: term._replace(nonnegative=False) for name, term in problem.terms.items()}
    )
    accuracy = accuracy_for(tolerance.tol)
    objectives = [
        objective_of(certify_point(signed, each, None, accuracy)) for each in (given, halfway, point)
    ]
    change = np.ptp(objectives)
    if not change <= tolerance.allowed(np.min(objectives)):
        raise InvalidAnswerError(f"{breach}. Raising such weights to 0 changes the objective by {change:.3g}")
    return point, float(np.max(objectives))


def natural_sizes(problem: Problem, name: str) -> Array:
    """For each feature of a term, the weight at which it alone gives fitted values of the usual size."""
    lengths = problem.rows.column_norms[problem.terms[name].columns, None]
    fitted = (
        np.linalg.norm(problem.residual_at(0.0))
        if problem.loss_function.of_residual
        else np.sqrt(problem.n_rows)
    )
    return fitted / np.where(lengths > 0, lengths, lengths.max() or 1.0)


def check_cvxpy(model: Any, answer: Any, tolerance: Tolerance, may_agree: bool = False) -> Report:
    """Judge an answer by a proven bound and a conic solver's point; with `may_agree`, by that point alone."""
    from c2s_cvx.conic.answers import read_answer
    from c2s_cvx.conic.proof import Proof

    try:
        proof = Proof(model, tolerance.tol, tolerance.atol, refuse=not may_agree)
    except SolverError as error:
        return tolerance.report(Verdict.UNDECIDED, reason=f"{error}.")
    with reading_answer():
        given = read_answer(model.variables(), answer)
    point, floor = proof.evaluate(given)
    best = proof.best
    result = proof.certificate(point)
    if point.breach:
        raise InvalidAnswerError(point.breach)
    if point.gain > proof.allowed(best) > 0:
        raise InvalidAnswerError(f"it gains up to {point.gain:.3g} by crossing constraints")

    # The optimum is no higher than the best point's ceiling, so a lead over that is an error.
    lead = floor - best.ceiling
    allowed = tolerance.allowed(abs(best.ceiling))
    size = max(abs(end) for end in (best.ceiling, proof.lower, ulp(0.0)) if abs(end) < inf)
    report = partial(
        tolerance.report,
        suboptimality=(max(lead, 0.0) / size, result.relative_gap),
        objective=result.objective,
        optimum=(result.lower_bound, result.upper_bound),
        reason=result.obstacle and f"Nothing more is proven: {result.obstacle}.",
        basis=Basis.OPTIMUM if proof.model.sign > 0 else Basis.MAXIMUM,
    )
    if result.status == Status.OPTIMAL:
        return report(Verdict.OPTIMAL)
    if lead > allowed:
        return report(Verdict.SUBOPTIMAL)
    if may_agree and max(abs(point.ceiling - best.objective), point.gain) <= allowed < inf:
        excess = (point.objective - best.objective) / size
        return report(Verdict.AGREES, best_objective=best.objective, excess=excess, basis=Basis.REFERENCE)
    if result.obstacle:
        return report(Verdict.UNDECIDED)
    reason = "The answer is too near the edge of tol to settle, or below the proven bound."
    return report(Verdict.UNDECIDED, reason=reason)


def check_against(problem: Problem, point: Point, reference: Reference, tolerance: Tolerance) -> Report:
    """Judge a point for `reference(problem)`, whose variables are named after the terms or are auxiliary."""
    from c2s_cvx.conic.answers import read_answer

    model = reference(problem)
    if not is_cvxpy_problem(model):
        raise ValueError(f"reference must return a cvxpy.Problem, not {type(model).__name__}")
    if model.objective.NAME != "minimize" or not model.is_dcp():
        raise ValueError("reference must return a problem that minimises, and is convex by CVXPY's rules")
    names = [each.name() for each in model.variables()]
    given = {name: W for name, W in point.items() if name in names or not problem.terms[name].removed}
    try:
        read_answer(model.variables(), given)
    except ValueError as error:
        raise ValueError(
            "reference must have one variable for each term, named after it and of its shape: "
            f"cp.Variable(shape, name=...). The {error}"
        ) from None
    for name in point.keys() - given.keys():
        if point[name].any():
            raise InvalidAnswerError(f"{name} is not zero, but its infinite strength removes it")
    return check_cvxpy(model, given, tolerance, may_agree=True)
