"""`check` for a CVXPY problem: a bare one, or the user's own model of a `Problem`."""

from collections.abc import Callable
from dataclasses import replace
from math import inf, ulp
from typing import Any

from c2s_cvx._support.validation import is_cvxpy_problem
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.problem import Problem
from c2s_cvx.status import SolverError, Status
from c2s_cvx.testing.verdicts.bounds import Tolerance
from c2s_cvx.testing.verdicts.report import Basis, Report, Verdict

Reference = Callable[[Problem], Any]


def check_cvxpy(model: Any, answer: Any, tolerance: Tolerance, may_agree: bool = False) -> Report:
    """Judge an answer by a proven bound and a conic solver's point; with `may_agree`, by that point alone."""
    from c2s_cvx.conic.answers import read_answer
    from c2s_cvx.conic.proof import Proof

    report = Report(Verdict.INVALID, tolerance.tol, atol=tolerance.atol)
    try:
        proof = Proof(model, tolerance.tol, tolerance.atol, refuse=not may_agree)
    except SolverError as error:
        return replace(report, verdict=Verdict.UNDECIDED, reason=f"{error}.")
    try:
        given = read_answer(model.variables(), answer)
    except ValueError as error:
        return replace(report, reason=str(error))
    point, floor = proof.evaluate(given)
    best = proof.best
    result = proof.certificate(point)
    if point.breach:
        return replace(report, reason=point.breach)
    if point.gain > proof.allowed(best) > 0:
        return replace(report, reason=f"it gains up to {point.gain:.3g} by crossing constraints")

    # The optimum is no higher than the best point's ceiling, so a lead over that is an error.
    lead = floor - best.ceiling
    allowed = tolerance.allowed(abs(best.ceiling))
    size = max(abs(end) for end in (best.ceiling, proof.lower, ulp(0.0)) if abs(end) < inf)
    report = replace(
        report,
        suboptimality=(max(lead, 0.0) / size, result.relative_gap),
        objective=result.objective,
        optimum=(result.lower_bound, result.upper_bound),
        reason=result.obstacle and f"Nothing more is proven: {result.obstacle}.",
        basis=Basis.OPTIMUM if proof.model.sign > 0 else Basis.MAXIMUM,
    )
    if result.status == Status.OPTIMAL:
        return replace(report, verdict=Verdict.OPTIMAL)
    if lead > allowed:
        return replace(report, verdict=Verdict.SUBOPTIMAL)
    if may_agree and max(abs(point.ceiling - best.objective), point.gain) <= allowed < inf:
        excess = (point.objective - best.objective) / size
        return replace(
            report,
            verdict=Verdict.AGREES,
            best_objective=best.objective,
            excess=excess,
            basis=Basis.REFERENCE,
        )
    reason = report.reason or "The answer is too near the edge of tol to settle, or below the proven bound."
    return replace(report, verdict=Verdict.UNDECIDED, reason=reason)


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
            reason = f"{name} is not zero, but its infinite strength removes it"
            return Report(Verdict.INVALID, tolerance.tol, reason=reason)
    return check_cvxpy(model, given, tolerance, may_agree=True)
