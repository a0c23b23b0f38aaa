"""The convex side of `solve`, `solve_path` and `cvxpy_model`."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from c2s_cvx._support.text import track
from c2s_cvx.convex import driver
from c2s_cvx.convex.certificate.separation import require_minimiser
from c2s_cvx.convex.problem import Problem
from c2s_cvx.convex.solution import PackedWeights, Solution

_PACKED_SIZE = 10_000  # weights: a path keeps larger points without their zeros
# The default grid is glmnet's. It ends sooner where the weights outnumber the rows.
_GRID_SIZE = 100
_LAST_SHARE = 1e-4
_LAST_WIDE_SHARE = 1e-2


def solve(problem: Problem, method: str = "fast", **options: Any) -> Solution:
    """See `c2s_cvx.solve`."""
    [solution] = driver.solutions([problem], problem.solution_class, method, **options)
    return solution


def solve_path(
    problem: Problem,
    lambda_grid: Iterable[Any] | None = None,
    method: str = "fast",
    *,
    ridges: Iterable[Any] | None = None,
    **options: Any,
) -> list[Solution]:
    """See `c2s_cvx.solve_path`."""
    grid = _default_grid(problem) if lambda_grid is None else _listed("lambda_grid", lambda_grid)
    ridges = [{}] * len(grid) if ridges is None else _listed("ridges", ridges)
    if len(ridges) != len(grid):
        raise ValueError(f"ridges has {len(ridges)} entries, but the grid has {len(grid)}")
    problems = []
    for index, (strengths, ridge) in enumerate(zip(grid, ridges, strict=True)):
        each = _changed(problem, "strengths", strengths, f"lambda_grid[{index}]")
        problems.append(each if ridge == {} else _changed(each, "ridges", ridge, f"ridges[{index}]"))
    is_large = sum(term.size for term in problem.terms.values()) > _PACKED_SIZE
    unpacked: dict[str, Any] = {}
    solutions = driver.solutions(problems, problem.solution_class, method, **options) if problems else ()
    return [
        replace(each, coefficients=PackedWeights(each.coefficients, unpacked)) if is_large else each
        for each in track(solutions, len(problems), "Solving the path")
    ]


def _default_grid(problem: Problem) -> list[Any]:
    if not problem.strengths:
        raise ValueError(
            "no term has a penalty, so there is no path of strengths: pass lambda_grid and ridges"
        )
    size = sum(term.size for term in problem.terms.values())
    shares = np.geomspace(1, _LAST_WIDE_SHARE if size > problem.n_rows else _LAST_SHARE, _GRID_SIZE)
    levels = Problem.lambda_max(problem)
    return [{name: share * level for name, level in levels.items()} for share in shares]


def _listed(name: str, values: Any) -> list[Any]:
    if isinstance(values, dict | str) or not np.iterable(values):
        raise ValueError(f"{name} must be a list with an entry for each point of the path, not {values!r}")
    return list(values)


def _changed(problem: Problem, kind: str, values: Any, place: str) -> Problem:
    """The problem with other strengths or ridges. A plain number is for the one term that has a penalty."""
    try:
        if isinstance(values, Real) and len(problem.strengths) == 1:
            values = dict.fromkeys(problem.strengths, values)
        return problem.replace(**{kind: values})
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


def cvxpy_model(problem: Problem) -> Any:
    """See `c2s_cvx.cvxpy_model`."""
    model = problem.cvxpy_model()
    require_minimiser(problem)
    return model
