"""SPLIT's side of `solve`, `solve_path` and `cvxpy_model`. numba and CVXPY are imported when first used."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from c2s_cvx.losses import SmoothLoss
from c2s_cvx.split.blocks import BlockAlternation, BlockModel, BlockSolution, block_model, solve_block
from c2s_cvx.split.penalty import Pair
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.solution import SplitOptions, SplitSolution, conclude
from c2s_cvx.split.subproblems import FitSubproblem, Subproblem
from c2s_cvx.status import ConvergenceWarning, Status


def solve(
    problem: SplitProblem | Subproblem, method: str = "fast", *, start: Any = None, **options: Any
) -> Any:
    """A `SplitSolution` for a problem, or a `BlockSolution` for one of its convex subproblems."""
    settings = SplitOptions(method, **options)
    solution: SplitSolution | BlockSolution
    if isinstance(problem, SplitProblem):
        point = _read_start(problem, start)
        solution = conclude(problem, _solver(problem, settings).solve(problem, point, settings), settings)
    else:
        if isinstance(problem, FitSubproblem):
            _require_smooth(problem.problem, method)
        x = np.zeros(problem.shape) if start is None else problem.validated(getattr(start, "x", start))
        solution = solve_block(problem, x, settings)
    _warn_if_uncertified(solution, settings.tol)
    return solution


def solve_path(
    problem: SplitProblem,
    grid: Iterable[Any] | None,
    method: str = "fast",
    *,
    start: Any = None,
    **options: Any,
) -> list[SplitSolution]:
    """Solve for each (λ1, λ2, η), or each single combined penalty, starting from the last answer."""
    if isinstance(problem, Subproblem):
        raise ValueError("problem must be a SplitProblem: a subproblem has no path")
    if grid is None:
        raise ValueError("a SplitProblem has no default path: pass lambda_grid")
    settings = SplitOptions(method, **options)
    problems = [_at_penalties(problem, index, penalties) for index, penalties in enumerate(grid)]
    point = _read_start(problem, start)
    solver = _solver(problem, settings)
    solutions = []
    for each in problems:
        solution = conclude(each, solver.solve(each, point, settings), settings)
        _warn_if_uncertified(solution, settings.tol)
        solutions.append(solution)
        point = (solution.W, solution.H) if solution.B.any() else None  # nothing leads away from zero
    return solutions


def cvxpy_model(subproblem: Subproblem) -> BlockModel:
    """A convex subproblem in CVXPY: `.problem`, and its `.variable`."""
    if not isinstance(subproblem, Subproblem):
        raise ValueError(
            'SPLIT is not convex, so it has no CVXPY model. Pass a block: problem.subproblem("A", B=B, H=H)'
        )
    return block_model(subproblem)


def _solver(problem: SplitProblem, options: SplitOptions) -> Any:
    """The method, with what it keeps of the data between penalties and starts."""
    _require_smooth(problem, options.method)
    if options.method == "fast":
        from c2s_cvx.split.fast.solver import FastSplitSolver

        return FastSplitSolver(problem)
    return BlockAlternation(problem)


def _require_smooth(problem: SplitProblem, method: str) -> None:
    if method == "fast" and not isinstance(problem.loss_function, SmoothLoss):
        raise ValueError(
            f'the {problem.loss} loss is not smooth, which the fast method needs. Use method="cvxpy"'
        )


def _at_penalties(problem: SplitProblem, index: int, penalties: Any) -> SplitProblem:
    try:
        if isinstance(penalties, Mapping):
            return problem.replace(strengths=penalties)
        if np.shape(penalties) == ():
            return problem.with_combined_penalty(penalties)
        if np.shape(penalties) == (3,):
            return problem.with_penalties(*penalties)
        raise ValueError(f"give (lambda1, lambda2, eta) or one combined penalty, not {penalties}")
    except ValueError as error:
        raise ValueError(f"entry {index} of the grid: {error}") from None


def _read_start(problem: SplitProblem, start: Any) -> Pair | None:
    if start is None:
        return None
    if isinstance(start, SplitSolution):
        start = start.coefficients
    if not isinstance(start, tuple | list | Mapping) or len(start) != 3:
        raise ValueError("start must be a SplitSolution, a tuple (A, B, H) or a mapping from those names")
    try:
        A, B, H = problem.validated_factors(start)
    except ValueError as error:
        raise ValueError(f"start: {error}") from None
    return problem.penalty.combine(A, B), H


def _warn_if_uncertified(solution: SplitSolution | BlockSolution, tol: float) -> None:
    if solution.status in (Status.ITERATION_LIMIT, Status.STALLED):
        advice = (
            "Raise max_iter" if solution.status == Status.ITERATION_LIMIT else "Standardise X, or raise tol"
        )
        message = f"{solution.status}: the relative gap is {solution.relative_gap:.2e}, above tol={tol:.2e}"
        warnings.warn(f"{message}. {advice}", ConvergenceWarning, stacklevel=4)
