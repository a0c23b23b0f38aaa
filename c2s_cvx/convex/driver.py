"""Running a solver, and letting the certificate name the result."""

import time
import warnings
from functools import partial
from typing import Any, TypeVar

import numpy as np

from c2s_cvx._support import validation
from c2s_cvx._support.validation import Array, frozen
from c2s_cvx.convex.certificate.separation import may_be_separable, require_minimiser
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.partitioned.blocks import needs_memory
from c2s_cvx.convex.partitioned.solver import solve_partitioned
from c2s_cvx.convex.solution import Outcome, Solution, Solver
from c2s_cvx.convex.solvers.apg import ProximalGradient
from c2s_cvx.convex.solvers.fast import FastSolver
from c2s_cvx.convex.solvers.negligible import negligible_features, solve_without
from c2s_cvx.convex.solvers.refit import WithoutOffset, refit_free_weights
from c2s_cvx.losses import SmoothLoss
from c2s_cvx.status import ConvergenceWarning, Status

AnySolution = TypeVar("AnySolution", bound=Solution)

_OPTIONS = {"fast": (), "cvxpy": ("solver", "polish"), "apg": ("accelerate", "rho", "growth")}
# Past this many entries of X a short solve comes first, since its dual point usually rules separation out.
_LARGE, _TRIAL_ITERATIONS = 50_000, 15
_LEVEL_ACCURACY = 1e-13  # `lambda_max` is as accurate as the square root of this


def solver_for(problem: SumOfTerms, method: str, options: dict[str, Any]) -> Solver:
    """A solver for this problem and for others that differ from it only in their strengths."""
    validation.choice("method", method, _OPTIONS)
    for name in options:
        validation.choice(
            f"an option of method {method!r}", name, ("tol", "max_iter", "start", *_OPTIONS[method])
        )
    if problem.source:
        if method != "fast":
            needs_memory()
        return solve_partitioned
    if method == "cvxpy":
        from c2s_cvx.convex.symbolic.solver import ConicSolver  # CVXPY takes a second to import

        solver = ConicSolver(**options)
        return WithoutOffset(partial(ConicSolver, **options)) if solver.polish else solver
    if not isinstance(problem.loss_function, SmoothLoss):
        raise ValueError(
            f'the {problem.loss} loss has a kink, which method {method!r} cannot take. Use method="cvxpy"'
        )
    if method == "fast":
        return WithoutOffset(FastSolver)
    return ProximalGradient(**options)


def run(
    solver: Solver,
    method: str,
    problem: SumOfTerms,
    limits: tuple[float, int | None],
    start: Any,
    kind: type[AnySolution],
) -> AnySolution:
    """Solve within `limits`, the tolerance and the most iterations. Warn unless the certificate is met."""
    began, (tol, max_iter) = time.perf_counter(), limits
    tol = validation.number("tol", tol, zero=True)
    if max_iter is not None:
        validation.count("max_iter", max_iter)
    if start is not None:
        start = {name: problem.terms[name].feasible(W) for name, W in problem.point(start, "start").items()}
    point, certificate, history, exhausted, stages = _outcome(solver, problem, tol, max_iter, start)
    status, relative_gap = Status.OPTIMAL, certificate.relative_gap
    if not relative_gap <= tol:
        status = Status.ITERATION_LIMIT if exhausted else Status.STALLED
        reason = "reached its iteration limit" if exhausted else "could make no more progress"
        advice = (
            "Raise max_iter" if exhausted else "Rescale or centre the columns, or raise the penalties or tol"
        )
        if certificate.obstacle:
            advice = f"No sharper bound can be proven: {certificate.obstacle}"
        warnings.warn(
            f"method {method!r} {reason}: the relative gap is {relative_gap:.3g}, "
            f"above tol = {tol:.3g}. {advice}.",
            ConvergenceWarning,
            stacklevel=4,
        )
    return kind(
        status,
        method,
        certificate.objective,
        certificate.gap,
        relative_gap,
        time.perf_counter() - began,
        problem,
        {name: frozen(W) for name, W in point.items()},
        frozen(problem.shaped(certificate.dual)),
        frozen(np.array([*history[:-1], certificate.objective])),
        stages,
    )


def optimal_dual(problem: SumOfTerms) -> Array:
    """The dual point of a very accurate solve."""
    solver = solver_for(problem, "fast" if isinstance(problem.loss_function, SmoothLoss) else "cvxpy", {})
    outcome = _outcome(solver, problem, _LEVEL_ACCURACY, None, None)
    if outcome.certificate.obstacle:  # nothing could be proven, so the certificate's own dual point is 0
        return problem.dual_at(problem.design.fitted(outcome.point))
    return outcome.certificate.dual


def _outcome(
    solver: Solver, problem: SumOfTerms, tol: float, max_iter: int | None, start: Point | None
) -> Outcome:
    if problem.source:  # the rest needs the rows
        return solver(problem, tol, max_iter, start)
    is_fast = isinstance(solver, WithoutOffset) and solver.make_solver is FastSolver
    if is_fast and not max_iter and problem.X.size > _LARGE and may_be_separable(problem):
        outcome = solver(problem, tol, _TRIAL_ITERATIONS, start)
        require_minimiser(problem, outcome.certificate)
        if outcome.certificate.relative_gap <= tol:
            return outcome
    require_minimiser(problem)
    outcome = solver(problem, tol, max_iter, start)
    if (
        outcome.certificate.relative_gap > tol
        and not (outcome.exhausted and max_iter)
        and getattr(solver, "polish", True)
    ):
        outcome = refit_free_weights(problem, outcome, tol)
        if outcome.certificate.relative_gap > tol and (negligible := negligible_features(problem)):
            fresh = solver.afresh() if isinstance(solver, WithoutOffset) else solver
            other = solve_without(
                problem, negligible, lambda easier, tol: _outcome(fresh, easier, tol, None, None), tol
            )
            if other is not None and other.certificate.gap < outcome.certificate.gap:
                return other._replace(stages=outcome.stages + other.stages)
    return outcome
