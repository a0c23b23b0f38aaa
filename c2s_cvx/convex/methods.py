"""The convex side of `solve`, `solve_path` and `cvxpy_model`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from c2s_cvx.convex import driver
from c2s_cvx.convex.certificate.separation import require_minimiser
from c2s_cvx.convex.problem import Problem
from c2s_cvx.convex.solution import PackedWeights, Solution

_PACKED_SIZE = 10_000  # weights: a path keeps larger points without their zeros


def solve(
    problem: Problem,
    method: str = "fast",
    *,
    tol: float = 1e-8,
    max_iter: int | None = None,
    start: Any = None,
    **options: Any,
) -> Solution:
    """See `c2s_cvx.solve`."""
    return driver.run(
        driver.solver_for(problem, method, options),
        method,
        problem,
        (tol, max_iter),
        start,
        problem.solution_class,
    )


def solve_path(
    problem: Problem,
    lambda_grid: Iterable[Any],
    method: str = "fast",
    *,
    tol: float = 1e-8,
    max_iter: int | None = None,
    start: Any = None,
    **options: Any,
) -> list[Solution]:
    """See `c2s_cvx.solve_path`."""
    solver, problems, solutions = driver.solver_for(problem, method, options), [], []
    for index, strengths in enumerate(lambda_grid):
        try:
            problems.append(problem.replace(strengths=strengths))
        except ValueError as error:
            raise ValueError(f"lambda_grid[{index}]: {error}") from None
    unpacked: dict[str, Any] = {}
    for each in problems:
        start = driver.run(solver, method, each, (tol, max_iter), start, problem.solution_class)
        is_large = sum(W.size for W in start.coefficients.values()) > _PACKED_SIZE
        solutions.append(
            replace(start, coefficients=PackedWeights(start.coefficients, unpacked)) if is_large else start
        )
    return solutions


def cvxpy_model(problem: Problem) -> Any:
    """See `c2s_cvx.cvxpy_model`."""
    model = problem.cvxpy_model()
    require_minimiser(problem)
    return model
