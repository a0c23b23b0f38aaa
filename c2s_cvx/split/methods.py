"""SPLIT's side of `solve`, `solve_path` and `cvxpy_model`. numba and CVXPY are imported when first used."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.losses import SmoothLoss
from c2s_cvx.split.certificate import Stationarity, certify
from c2s_cvx.split.options import Options
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.solution import BlockSolution, SplitSolution, conclude
from c2s_cvx.split.start import Point
from c2s_cvx.split.subproblems import FitSubproblem, Subproblem
from c2s_cvx.status import ConvergenceWarning, Status

_MAX_NEWTON_ROUNDS = 100


def solve(
    problem: SplitProblem | Subproblem, method: str = "fast", *, start: Any = None, **options: Any
) -> Any:
    """A `SplitSolution` for a problem, or a `BlockSolution` for one of its convex subproblems."""
    settings = Options(method, **options)
    settings.check(problem)
    solution: SplitSolution | BlockSolution
    if isinstance(problem, Subproblem):
        solution = _solve_block(problem, settings, start)
    else:
        point = _read_start(problem, start)
        solution = _solver(problem, settings)(problem, point)
    _warn_if_uncertified(solution, settings.tol)
    return solution


def solve_path(
    problem: SplitProblem, grid: Iterable[Any], method: str = "fast", *, start: Any = None, **options: Any
) -> list[SplitSolution]:
    """Solve for each (λ1, λ2, η), or each single combined penalty, starting from the last answer."""
    if isinstance(problem, Subproblem):
        raise ValueError("problem must be a SplitProblem: a subproblem has no path")
    settings = Options(method, **options)
    settings.check(problem)
    problems = [_at_penalties(problem, index, penalties) for index, penalties in enumerate(grid)]
    point, run, solutions = _read_start(problem, start), _solver(problem, settings), []
    for each in problems:
        solutions.append(solution := run(each, point))
        _warn_if_uncertified(solution, settings.tol)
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
    """The sharp certificate of anyone's point: each block is solved, and its dual bounds the gain.

    Parameters
    ----------
    problem : SplitProblem
    A, B, H : arrays

    Returns
    -------
    Stationarity

    Examples
    --------
    >>> problem = SplitProblem([[1.0]], [4.0], view_sizes=[1], n_topics=1)
    >>> round(stationarity(problem, [[1.0]], [[1.0]], [[1.0]]).gains["H"], 4)  # from 12 to 10
    0.1667
    """
    settings = Options("fast" if isinstance(problem.loss_function, SmoothLoss) else "cvxpy", tol=1e-11)

    def propose(block: FitSubproblem, x: Array) -> Array | None:
        return _solve_block(block, settings, x).dual

    return certify(problem, A, B, H, propose, tol=1e-12)


def _solver(problem: SplitProblem, options: Options) -> Callable[[SplitProblem, Point | None], SplitSolution]:
    """A function from penalties and a start to the lowest answer. What depends on the data alone is kept."""
    engine: Any
    if options.method == "fast":
        from c2s_cvx.split.fast.solver import FastSolver

        engine = FastSolver(problem)
    else:
        from c2s_cvx.split.symbolic.alternation import Alternation

        engine = Alternation(problem, options.solver, options.polish)
    return lambda each, start: conclude(each, engine.solve(each, start, options), options)


def _solve_block(subproblem: Subproblem, options: Options, start: Any) -> BlockSolution:
    x = np.zeros(subproblem.shape) if start is None else subproblem.validated(getattr(start, "x", start))
    if options.method == "fast":
        from c2s_cvx.split.fast import blocks as fast

        return fast.solve_block(subproblem, x, options.tol, options.max_iter or _MAX_NEWTON_ROUNDS)
    from c2s_cvx.split.symbolic import blocks as symbolic

    return symbolic.solve_block(subproblem, options.solver, options.tol, options.max_iter)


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
