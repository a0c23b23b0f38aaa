"""Running a method over a run of problems, and letting the certificate name each result."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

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
from c2s_cvx.convex.solvers.easier import rescue
from c2s_cvx.convex.solvers.fast import FastSolver
from c2s_cvx.convex.solvers.working_set import solve_in_turn, solve_on_working_sets
from c2s_cvx.losses import SmoothLoss
from c2s_cvx.status import ConvergenceWarning, Status

_OPTIONS = {"fast": ("solver",), "cvxpy": ("solver", "polish"), "apg": ("accelerate", "rho", "growth")}
# Past this many entries of X a short solve comes first, since its dual point usually rules separation out.
_LARGE = 50_000
_TRIAL_ITERATIONS = 15
_LEVEL_ACCURACY = 1e-13  # `lambda_max` is as accurate as the square root of this


def solutions(
    problems: Sequence[SumOfTerms],
    kind: type[Solution],
    method: str = "fast",
    *,
    tol: float = 1e-8,
    max_iter: int | None = None,
    start: Any = None,
    **options: Any,
) -> Iterator[Any]:
    """Solve problems that differ only in their strengths and ridges. Warn of each that is not certified."""
    began = time.perf_counter()
    tol = validation.number("tol", tol, zero=True)
    if max_iter is not None:
        validation.count("max_iter", max_iter)
    point = None if start is None else problems[0].point(start, "start")
    for problem, outcome in zip(
        problems, _outcomes(problems, method, options, tol, max_iter, point), strict=True
    ):
        certificate = outcome.certificate
        status = Status.OPTIMAL
        if not certificate.relative_gap <= tol:
            status = Status.ITERATION_LIMIT if outcome.exhausted else Status.STALLED
            warnings.warn(_shortfall(method, outcome, tol), ConvergenceWarning, stacklevel=4)
        yield kind(
            status=status,
            method=method,
            objective=certificate.objective,
            gap=certificate.gap,
            relative_gap=certificate.relative_gap,
            seconds=time.perf_counter() - began,
            problem=problem,
            coefficients={name: frozen(W) for name, W in outcome.point.items()},
            dual=frozen(problem.shaped(certificate.dual)),
            history=frozen(np.array([*outcome.history[:-1], certificate.objective])),
            stages=outcome.stages,
        )
        began = time.perf_counter()


def optimal_dual(problem: SumOfTerms) -> Array:
    """The dual point of a very accurate solve."""
    method = "fast" if isinstance(problem.loss_function, SmoothLoss) else "cvxpy"
    outcome = next(_outcomes([problem], method, {}, _LEVEL_ACCURACY, None, None))
    if outcome.certificate.obstacle:  # nothing could be proven, so the certificate's own dual point is 0
        return problem.dual_at(problem.design.fitted(outcome.point))
    return outcome.certificate.dual


def _shortfall(method: str, outcome: Outcome, tol: float) -> str:
    reason = "reached its iteration limit" if outcome.exhausted else "could make no more progress"
    advice = (
        "Raise max_iter"
        if outcome.exhausted
        else "Rescale or centre the columns, or raise the penalties or tol"
    )
    if outcome.certificate.obstacle:
        advice = f"No sharper bound can be proven: {outcome.certificate.obstacle}"
    gap = outcome.certificate.relative_gap
    return f"method {method!r} {reason}: the relative gap is {gap:.3g}, above tol = {tol:.3g}. {advice}."


def _outcomes(
    problems: Sequence[SumOfTerms],
    method: str,
    options: dict[str, Any],
    tol: float,
    max_iter: int | None,
    start: Point | None,
) -> Iterator[Outcome]:
    validation.choice("method", method, _OPTIONS)
    for name in options:
        validation.choice(
            f"an option of method {method!r}", name, ("tol", "max_iter", "start", *_OPTIONS[method])
        )
    trail = [] if start is None else [(problems[0], start)]
    if problems[0].source:
        if method != "fast" or options.get("solver"):
            needs_memory()
        return solve_in_turn(solve_partitioned, problems, tol, max_iter, trail)
    if method == "cvxpy":
        from c2s_cvx.convex.symbolic.solver import ConicSolver  # CVXPY takes a second to import

        solver = _guarded(partial(ConicSolver, **options), options.get("polish", True))
        return solve_in_turn(solver, problems, tol, max_iter, trail)
    if not isinstance(problems[0].loss_function, SmoothLoss):
        raise ValueError(
            f'the {problems[0].loss} loss has a kink, which method {method!r} cannot take. Use method="cvxpy"'
        )
    if method == "apg":
        return solve_in_turn(
            _guarded(partial(ProximalGradient, **options), False), problems, tol, max_iter, trail
        )
    make_solver = partial(_guarded, partial(FastSolver, **options), options.get("solver") is None)
    return solve_on_working_sets(make_solver, problems, tol, max_iter, trail)


def _guarded(make_solver: Callable[[], Solver], may_rescue: bool) -> Solver:
    """A solver that refuses a problem with no minimiser, and may go on to easier problems."""
    solver = make_solver()

    def solve(problem: SumOfTerms, tol: float, max_iter: int | None, start: Point | None) -> Outcome:
        if isinstance(solver, FastSolver) and problem.X.size > _LARGE and may_be_separable(problem):
            limit = min(max_iter or _TRIAL_ITERATIONS, _TRIAL_ITERATIONS)
            trial = outcome = solver(problem, tol, limit, start)
            require_minimiser(problem, trial.certificate)
            if trial.exhausted and limit != max_iter:
                outcome = solver(problem, tol, max_iter and max_iter - limit, trial.point)
                outcome = outcome._replace(history=[*trial.history[:-1], *outcome.history])
        else:
            require_minimiser(problem)
            outcome = solver(problem, tol, max_iter, start)
        if outcome.certificate.relative_gap <= tol or not may_rescue or (outcome.exhausted and max_iter):
            return outcome
        return rescue(make_solver, problem, outcome, tol)

    return solve
