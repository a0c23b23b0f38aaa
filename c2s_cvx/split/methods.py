"""SPLIT's side of `solve`, `solve_path` and `cvxpy_model`. Solvers are imported when first used."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from c2s_cvx._support.progress import track
from c2s_cvx._support.validation import choice, count, number
from c2s_cvx.losses import SMOOTH_LOSSES
from c2s_cvx.split.certificate import Stationarity, certify
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.solution import BlockSolution, SplitSolution
from c2s_cvx.split.start import Point
from c2s_cvx.split.subproblems import ScaleSubproblem, Subproblem
from c2s_cvx.status import ConvergenceWarning, Status

_MAX_ITER = {"fast": 100_000, "cvxpy": 2_000}  # sweeps, and rounds of three solves
_MAX_NEWTON_ROUNDS = 100


def solve(
    problem: SplitProblem | Subproblem,
    method: str = "fast",
    *,
    tol: float = 1e-8,
    max_iter: int | None = None,
    solver: str | None = None,
    start: Any = None,
    restarts: int = 0,
    seed: int = 0,
) -> Any:
    """A `SplitSolution` for a problem, or a `BlockSolution` for one of its convex subproblems."""
    _check_options(problem, method, tol, max_iter, solver)
    solution: SplitSolution | BlockSolution
    if isinstance(problem, Subproblem):
        solution = _solve_block(problem, method, tol, max_iter, solver, start)
    else:
        point = _read_start(problem, start)
        solution = _solver(problem, method, tol, max_iter, solver, restarts, seed)(problem, point)
    _warn_if_uncertified(solution, tol)
    return solution


def solve_path(
    problem: SplitProblem,
    grid: Iterable[Any],
    method: str = "fast",
    *,
    tol: float = 1e-8,
    max_iter: int | None = None,
    solver: str | None = None,
    start: Any = None,
    restarts: int = 0,
    seed: int = 0,
) -> list[SplitSolution]:
    """Solve for each (λ1, λ2, η), or each single combined penalty, starting from the last answer."""
    if isinstance(problem, Subproblem):
        raise ValueError("problem must be a SplitProblem: a subproblem has no path")
    _check_options(problem, method, tol, max_iter, solver)
    problems = [_at_penalties(problem, index, penalties) for index, penalties in enumerate(grid)]
    point = _read_start(problem, start)
    run, solutions = _solver(problem, method, tol, max_iter, solver, restarts, seed), []
    for each in problems:
        solutions.append(solution := run(each, point))
        _warn_if_uncertified(solution, tol)
        point = (solution.W, solution.H) if solution.B.any() else None  # nothing leads away from zero
    return solutions


def cvxpy_model(subproblem: Subproblem) -> Any:
    """A convex subproblem in CVXPY: `.problem`, and its `.variable`."""
    if not isinstance(subproblem, Subproblem):
        raise ValueError(
            'SPLIT is not convex, so it has no CVXPY model. Pass a block: problem.subproblem("A", B=B, H=H)'
        )
    from c2s_cvx.split.symbolic.models import plain_model

    return plain_model(subproblem)


def stationarity(problem: SplitProblem, A: Any, B: Any, H: Any) -> Stationarity:
    """The sharp certificate of anyone's point: each block is solved, and its dual bounds the gain."""
    method = "fast" if problem.loss in SMOOTH_LOSSES else "cvxpy"
    return certify(
        problem, A, B, H, lambda block, x: _solve_block(block, method, 1e-11, None, None, x).dual, 1e-14
    )


def _check_options(
    problem: SplitProblem | Subproblem, method: str, tol: float, max_iter: int | None, solver: str | None
) -> None:
    choice("method", method, _MAX_ITER)
    number("tol", tol)
    if max_iter is not None:
        count("max_iter", max_iter)
    if method == "fast" and solver is not None:
        raise ValueError('solver applies only to method="cvxpy"')
    loss = (problem.problem if isinstance(problem, Subproblem) else problem).loss
    if method == "fast" and loss not in SMOOTH_LOSSES and not isinstance(problem, ScaleSubproblem):
        raise ValueError(f'the {loss} loss is not smooth, which the fast method needs. Use method="cvxpy"')


def _solver(
    problem: SplitProblem,
    method: str,
    tol: float,
    max_iter: int | None,
    solver: str | None,
    restarts: int,
    seed: int,
) -> Callable[[SplitProblem, Point | None], SplitSolution]:
    """A function from penalties and a start to the lowest answer. What depends on the data alone is kept."""
    restarts, seed = count("restarts", restarts, 0), count("seed", seed, 0)
    engine: Any
    if method == "fast":
        from c2s_cvx.split.fast.solver import FastSolver

        engine = FastSolver(problem)
    else:
        from c2s_cvx.split.symbolic.alternation import Alternation

        engine = Alternation(problem, solver)

    def run(each: SplitProblem, first: Point | None) -> SplitSolution:
        starts = track(engine.starts(each, first, restarts, seed), restarts + 1, "Starts")
        answers = (engine.solve(each, point, tol, max_iter or _MAX_ITER[method]) for point in starts)
        # Among answers that tie to within `tol`, a certified one wins.
        return min(answers, key=lambda answer: answer.objective * (1 + tol * (answer.relative_gap > tol)))

    return run


def _solve_block(
    subproblem: Subproblem, method: str, tol: float, max_iter: int | None, solver: str | None, start: Any
) -> BlockSolution:
    x = np.zeros(subproblem.shape) if start is None else subproblem.validated(getattr(start, "x", start))
    if method == "fast":
        from c2s_cvx.split.fast import blocks

        return blocks.solve_block(subproblem, x, tol, max_iter or _MAX_NEWTON_ROUNDS)
    from c2s_cvx.split.symbolic import alternation

    return alternation.solve_block(subproblem, solver, tol, max_iter)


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


def _read_start(problem: SplitProblem, start: Any) -> Point | None:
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
    return A * problem.penalty.expand(B), H


def _warn_if_uncertified(solution: SplitSolution | BlockSolution, tol: float) -> None:
    if solution.status in (Status.ITERATION_LIMIT, Status.STALLED):
        advice = (
            "Raise max_iter" if solution.status == Status.ITERATION_LIMIT else "Standardise X, or raise tol"
        )
        message = f"{solution.status}: the relative gap is {solution.relative_gap:.2e}, above tol={tol:.2e}"
        warnings.warn(f"{message}. {advice}", ConvergenceWarning, stacklevel=4)
