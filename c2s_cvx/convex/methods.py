"""Choosing a solver, and letting the certificate name the result."""

import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from c2s_cvx._support import validation
from c2s_cvx._support.validation import frozen
from c2s_cvx.convex.certificate import certify_blocks
from c2s_cvx.convex.hierarchical import Blocks, HierarchicalProblem
from c2s_cvx.convex.separation import SeparableError, require_minimiser
from c2s_cvx.convex.solution import Outcome, Solution
from c2s_cvx.convex.solvers.three_level.solver import FastSolver
from c2s_cvx.status import ConvergenceWarning, Status

Solver = Callable[[HierarchicalProblem, float, int | None, Blocks | None], Outcome]

_OPTIONS = {"fast": (), "cvxpy": ("solver",), "apg": ("accelerate", "rho", "growth")}


def _solver(method: str, options: dict[str, Any]) -> Solver:
    """A solver for problems that differ only in their penalties."""
    validation.choice("method", method, _OPTIONS)
    for name in options:
        validation.choice(
            f"an option of method {method!r}", name, ("tol", "max_iter", "start", *_OPTIONS[method])
        )
    if method == "fast":
        return FastSolver()
    if method == "cvxpy":
        from c2s_cvx.convex.symbolic.solver import ConicSolver

        return ConicSolver(**options)
    from c2s_cvx.convex.solvers.apg import ProximalGradient

    return ProximalGradient(**options)


def solve(
    problem: HierarchicalProblem,
    method: str = "fast",
    *,
    tol: float = 1e-8,
    max_iter: int | None = None,
    start: Any = None,
    **options: Any,
) -> Solution:
    """See `c2s_cvx.solve`."""
    return _run(_solver(method, options), method, problem, tol, max_iter, start)


def solve_path(
    problem: HierarchicalProblem,
    lambda_grid: Iterable[Any],
    method: str = "fast",
    *,
    tol: float = 1e-8,
    max_iter: int | None = None,
    start: Any = None,
    **options: Any,
) -> list[Solution]:
    """See `c2s_cvx.solve_path`."""
    solver, problems, solutions = _solver(method, options), [], []
    for index, lambdas in enumerate(lambda_grid):
        try:
            problems.append(problem.replace(lambdas=lambdas))
        except ValueError as error:
            raise ValueError(f"lambda_grid[{index}]: {error}") from None
    for point in problems:
        start = _run(solver, method, point, tol, max_iter, start)
        solutions.append(start)
    return solutions


def cvxpy_model(problem: HierarchicalProblem) -> Any:
    """See `c2s_cvx.cvxpy_model`."""
    from c2s_cvx.convex.symbolic.model import public_model

    require_minimiser(problem)
    return public_model(problem)


def _run(
    solver: Solver, method: str, problem: HierarchicalProblem, tol: float, max_iter: int | None, start: Any
) -> Solution:
    began = time.perf_counter()
    tol = validation.number("tol", tol, zero=True)
    if max_iter is not None:
        validation.count("max_iter", max_iter)
    if start is not None:
        given = problem.blocks(start, "start")
        theta, P, U = (
            block * (strength < np.inf) for block, strength in zip(given, problem.lambdas, strict=True)
        )
        start = theta, P, U
    require_minimiser(problem)
    outcome = solver(problem, tol, max_iter, start)
    if outcome.certificate.relative_gap > tol and not (outcome.exhausted and max_iter):
        outcome = _without_negligible_penalties(solver, problem, tol, outcome)

    (theta, P, U), certificate, history, exhausted = outcome
    status = Status.OPTIMAL
    if not certificate.relative_gap <= tol:
        status = Status.ITERATION_LIMIT if exhausted else Status.STALLED
        reason = "reached its iteration limit" if exhausted else "could make no more progress"
        advice = (
            "Raise max_iter" if exhausted else "Rescale or centre the columns, or raise the penalties or tol"
        )
        warnings.warn(
            f"method {method!r} {reason}: the relative gap is {certificate.relative_gap:.3g}, "
            f"above tol = {tol:.3g}. {advice}.",
            ConvergenceWarning,
            stacklevel=4,
        )
    return Solution(
        status,
        method,
        certificate.objective,
        certificate.gap,
        certificate.relative_gap,
        time.perf_counter() - began,
        problem,
        frozen(theta),
        frozen(P),
        frozen(U),
        frozen(certificate.dual),
        frozen(np.array([*history[:-1], certificate.objective])),
    )


def _without_negligible_penalties(
    solver: Solver, problem: HierarchicalProblem, tol: float, outcome: Outcome
) -> Outcome:
    """A λ below rounding level defeats every solver, but the answer for λ = 0 is then as good as exact."""
    if problem.significant_lambdas() != problem.lambdas:
        rounded = problem.replace(lambdas=problem.significant_lambdas())
        with suppress(SeparableError):
            require_minimiser(rounded)
            other = solver(rounded, tol / 2, None, None)
            certificate = certify_blocks(problem, other.blocks, other.certificate.dual)
            if certificate.gap < outcome.certificate.gap:
                return other._replace(certificate=certificate)
    return outcome
