"""Two-sided bounds on an answer's suboptimality, from the best known primal and dual points.

An answer's own duality gap is about the square root of its error, so it cannot convict. A better point
does that, and a better dual point acquits. Both are judged from the raw rows, whoever proposed them.
"""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array, TooLargeError
from c2s_cvx.api import solve
from c2s_cvx.convex.hierarchical import Blocks, HierarchicalProblem
from c2s_cvx.convex.three_blocks import certify_blocks
from c2s_cvx.losses import SMOOTH_LOSSES
from c2s_cvx.split.subproblems import FitSubproblem, Subproblem
from c2s_cvx.status import ConvergenceWarning, SolverError
from c2s_cvx.testing.verdicts.regrouped import RegroupedProblem
from c2s_cvx.testing.verdicts.report import Verdict

_ROUNDING = 16 * EPSILON  # of a sum of terms that are not negative
_CHUNK = 4096  # rows at a time, so that X is never copied


@dataclass
class Bracket:
    """lower ≤ optimum ≤ upper, with the point and the dual vector that prove it."""

    floor: float  # objectives below this are rounding noise
    lower: float = 0.0
    upper: float = inf
    point: Any = None
    dual: Array | None = None

    def add(self, point: Any, objective: float, gap: float, dual: Array | None, error: float = 0.0) -> None:
        """Tighten the bracket. `error` allows for rounding in this point's objective and gap."""
        error += _ROUNDING * objective
        if objective + error < self.upper:
            self.upper, self.point = objective + error, point
        if objective - gap - error > self.lower:
            self.lower, self.dual = objective - gap - error, dual

    def relative(self, objective: float, error: float = 0.0) -> tuple[float, float]:
        """Bounds on objective / optimum − 1."""
        if objective == inf:
            return inf, inf
        error += _ROUNDING * objective
        return (
            _share(objective - error - self.upper, max(self.upper, self.floor)),
            _share(objective + error - self.lower, max(self.lower, self.floor)),
        )


def _share(excess: float, whole: float) -> float:
    return 0.0 if excess <= 0 else excess / whole if whole else inf


@dataclass(frozen=True)
class Bounds:
    """An answer's objective, how far above the optimum that is, and the bracket that proves it."""

    objective: float
    low: float
    high: float
    bracket: Bracket

    def settles(self, tol: float) -> bool:
        """Whether the verdict is in and, for a wrong answer, its size is known to 1%."""
        verdict = Verdict.of(self.low, self.high, tol)
        return verdict == Verdict.OPTIMAL or (verdict == Verdict.SUBOPTIMAL and self.high <= 1.01 * self.low)


def quiet_solve(problem: Any, method: str = "fast", **options: Any) -> Any:
    """`solve` without its warning: a poor solve shows in the bounds."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return solve(problem, method, **options)


def _accuracy(tol: float) -> float:
    return min(max(tol / 1000, 1e-13), 1e-9)


def hierarchical_bounds(
    problem: HierarchicalProblem, blocks: Blocks, tol: float, known: Bracket | None = None
) -> Bounds:
    """Bounds for an answer. `known` is a bracket of the same problem, to be used as it is."""
    own, error = certify_blocks(problem, blocks), _fitting_error(problem, blocks)
    if known:
        return Bounds(own.objective, *known.relative(own.objective, error), known)
    bracket = Bracket(problem.objective_floor)
    bracket.add(blocks, own.objective, own.gap, own.dual, error)
    for point, dual in _proposals(problem, bracket, tol):
        proof = certify_blocks(problem, point, dual)
        bracket.add(point, proof.objective, proof.gap, proof.dual, _fitting_error(problem, point))
        bounds = Bounds(own.objective, *bracket.relative(own.objective, error), bracket)
        if bounds.settles(tol):
            break
    return Bounds(own.objective, *bracket.relative(own.objective, error), bracket)


def _proposals(problem: HierarchicalProblem, bracket: Bracket, tol: float) -> Iterator[tuple[Blocks, Any]]:
    """Points and dual vectors, the cheapest first."""
    if isinstance(problem, RegroupedProblem):
        with suppress(SolverError, TooLargeError):
            yield (point := problem.conic_answer()), None
            yield problem.blocks(quiet_solve(problem, "apg", tol=tol / 10, start=point, max_iter=2000)), None
        return
    solution = quiet_solve(problem, tol=_accuracy(tol))
    yield problem.blocks(solution), solution.dual
    solution = quiet_solve(problem, tol=1e-14, start=bracket.point)
    yield problem.blocks(solution), solution.dual
    if bracket.upper - bracket.lower > 1e-12 * max(bracket.upper, bracket.floor):
        with suppress(SolverError, TooLargeError):
            solution = quiet_solve(problem, "cvxpy", tol=_accuracy(tol))
            yield problem.blocks(solution), solution.dual


def _fitting_error(problem: HierarchicalProblem, blocks: Blocks) -> float:
    """What rounding in the fitted values may do to the loss. It matters where large coefficients cancel."""
    sizes, slack = problem.task_weights(*map(np.abs, blocks)), np.empty(problem.n_rows)
    for start in range(0, problem.n_rows, _CHUNK):
        rows = slice(start, start + _CHUNK)
        slack[rows] = 2 * EPSILON * np.vecdot(np.abs(problem.X[rows]), sizes[problem.task_index[rows]])
    slopes = np.abs(problem.dual_at(problem.fitted(*blocks)))
    return float((slopes * slack + problem.weighted(np.square(slack))).sum())


def block_bounds(subproblem: Subproblem, x: Array, tol: float, scale: float | None = None) -> Bounds:
    """Bounds for an answer to one of SPLIT's convex subproblems, relative to `scale` if that is larger."""
    objective, bracket = subproblem.objective(x), Bracket(scale or subproblem.problem.resolution)
    if not isinstance(subproblem, FitSubproblem):  # the optimum has a closed form
        bracket.add(None, subproblem.lower_bound(x), 0.0, None)
        return Bounds(objective, *bracket.relative(objective), bracket)
    bracket.add(x, objective, subproblem.gap(x), None)
    for method in ("fast", "cvxpy") if subproblem.problem.loss in SMOOTH_LOSSES else ("cvxpy",):
        with suppress(SolverError, TooLargeError):
            solution = quiet_solve(subproblem, method, tol=_accuracy(tol))
            bracket.add(solution.x, solution.objective, solution.gap, solution.dual)
        if (bounds := Bounds(objective, *bracket.relative(objective), bracket)).settles(tol):
            break
    return bounds
