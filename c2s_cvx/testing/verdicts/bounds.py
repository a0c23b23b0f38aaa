"""Two-sided bounds on an answer's error, from the best known primal and dual points.

An answer's own duality gap bounds its error only from above, and by about the square root of it. Proving it
wrong takes a better point, and proving it right a better dual point. Both are judged from the raw rows,
whoever proposed them.
"""

import warnings
from dataclasses import dataclass, replace
from fractions import Fraction
from math import inf
from typing import Any, NamedTuple

import numpy as np

from c2s_cvx._support.validation import Array, TooLargeError, number
from c2s_cvx.api import solve
from c2s_cvx.convex.certificate import Certificate, certify_point
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.problem import Problem
from c2s_cvx.losses import SmoothLoss
from c2s_cvx.status import ConvergenceWarning, SolverError
from c2s_cvx.testing.verdicts.report import Report, Verdict

DEFAULT_MAX_EXCESS = 0.1  # sound SPLIT solvers end within 2% of a known optimum, and a lost topic doubles it
_SIZE_ACCURACY = 1.01  # how well the error of a wrong answer is to be known
_SHARPEST = 1e-14  # the smallest gap that doubles can certify
_BLUR_SHARE = 1e-3  # of the rounding in an answer's own objective: a narrower bracket decides no more


@dataclass(frozen=True)
class Tolerance:
    """An error passes if it is at most `tol` times the optimum, or at most `atol`. There is no other floor.

    A stationary SPLIT answer must also be within `max_excess` of the best known point.
    """

    tol: float
    atol: float = 0.0
    max_excess: float = DEFAULT_MAX_EXCESS

    def __post_init__(self) -> None:
        for name in ("tol", "atol", "max_excess"):
            value = number(name, getattr(self, name), zero=True, infinite=name == "max_excess")
            object.__setattr__(self, name, value)

    def allowed(self, objective: float) -> float:
        """The largest error that passes beside this objective."""
        return max(self.tol * objective, self.atol)

    def report(self, verdict: Verdict, **findings: Any) -> Report:
        """A `Report` of what was found under this tolerance."""
        return Report(verdict, self.tol, atol=self.atol, **findings)


class Interval(NamedTuple):
    """A number lies from `low` to `high`. In proof mode both are fractions."""

    low: Any
    high: Any


@dataclass
class Bounds:
    """An answer's objective, and lower ≤ optimum ≤ upper with the point and the dual vector that prove it.

    Errors are relative to the optimum, or to `scale` if given.
    """

    objective: Interval
    lower: Any = 0.0
    upper: Any = inf
    best: Any = None
    dual: Array | None = None
    scale: float | None = None
    obstacle: str | None = None  # what kept a certificate from being sharper

    def tighten(self, point: Any, upper: float, lower: float, dual: Array | None = None) -> None:
        """Take in a point whose objective is at most `upper`, and a proven `lower` bound."""
        if upper < self.upper:
            self.upper = upper
            self.best = point
        if lower > self.lower:
            self.lower = lower
            self.dual = dual

    def cover(self, objective: float) -> None:
        """Allow that the answer's objective may also be as high as this."""
        low, high = self.objective
        if objective > high:
            self.objective = Interval(low, type(high)(objective))

    @property
    def error(self) -> Interval:
        """Bounds on objective − optimum."""
        return Interval(self.objective.low - self.upper, self.objective.high - self.lower)

    @property
    def relative(self) -> Interval:
        """Bounds on objective / optimum − 1. With an optimum of 0 they are 0 or infinite."""
        least, most = self.error
        return Interval(_share(least, self.scale or self.upper), _share(most, self.scale or self.lower))

    def verdict(self, tolerance: Tolerance) -> Verdict:
        """What these bounds prove."""
        if self.relative.high <= tolerance.tol or self.error.high <= tolerance.atol:
            return Verdict.OPTIMAL
        is_wrong = self.relative.low > tolerance.tol and self.error.low > tolerance.atol
        return Verdict.SUBOPTIMAL if is_wrong else Verdict.UNDECIDED

    def settles(self, tolerance: Tolerance) -> bool:
        """Whether the verdict is in and, for a wrong answer, the size of its error is known too."""
        verdict = self.verdict(tolerance)
        low, high = self.relative
        return verdict == Verdict.OPTIMAL or (verdict == Verdict.SUBOPTIMAL and high <= _SIZE_ACCURACY * low)

    def report(self, objective: float, tolerance: Tolerance) -> Report:
        """The verdict and the bounds, with no explanation."""
        return tolerance.report(
            self.verdict(tolerance),
            suboptimality=tuple(self.relative),
            objective=objective,
            optimum=(self.lower, self.upper),
        )


def _share(excess: float | Fraction, whole: float | Fraction) -> float | Fraction:
    if 0 < whole < inf:
        return max(excess, 0 * whole) / whole
    return 0.0 if excess <= 0 else inf  # so a NaN proves nothing good


def around(value: float, error: float) -> Interval:
    """value ± error, for a value that cannot be negative."""
    return Interval(max(value - error, 0.0), value + error) if value < inf else Interval(inf, inf)


def objective_of(certificate: Certificate) -> Interval:
    """Bounds on the objective of a certified point."""
    return around(certificate.objective, certificate.objective_error)


def quiet_solve(problem: Any, method: str, **options: Any) -> Any:
    """`solve` without its warnings: a poor solve shows in the bounds."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), np.errstate(all="ignore"):
        return solve(problem, method, **options)


def methods_for(problem: Any) -> tuple[str, ...]:
    """The methods that can solve a problem of either model, the quickest first."""
    return ("fast", "cvxpy") if isinstance(problem.loss_function, SmoothLoss) else ("cvxpy",)


def accuracy_for(tol: float) -> float:
    """The gap to solve to, so that few answers fall between the bounds."""
    return min(max(tol / 1000, 1e-13), 1e-9)


def convex_bounds(problem: Problem, point: Point, tolerance: Tolerance) -> tuple[Certificate, Bounds]:
    """The point's own certificate, and bounds that are tightened until the verdict is settled."""
    accuracy = accuracy_for(tolerance.tol)
    own = certify_point(problem, point, None, accuracy)
    if own.objective == 0 and not any(
        map(np.any, [problem.weighted(problem.residual_at(0.0)), *point.values()])
    ):
        own = replace(own, objective_error=0.0)  # nothing but zeros went in, so nothing was rounded
    bounds = Bounds(objective_of(own), best=point)

    def take_in(found: Point, certificate: Certificate) -> None:
        bounds.tighten(found, objective_of(certificate).high, certificate.lower_bound, certificate.dual)
        bounds.obstacle = bounds.obstacle or certificate.obstacle

    take_in(point, own)
    if bounds.relative.high <= min(accuracy, tolerance.tol) or bounds.error.high <= tolerance.atol:
        return own, bounds
    blur = _BLUR_SHARE * own.objective_error if own.objective < inf else 0.0
    for method in methods_for(problem):
        for goal in (accuracy, _SHARPEST):
            try:
                solution = quiet_solve(problem, method, tol=goal)
            except (SolverError, TooLargeError):
                break
            found = dict(solution.coefficients)
            take_in(found, certify_point(problem, found, solution.dual.ravel(), goal))
            is_closed = bounds.upper - bounds.lower <= max(10 * _SHARPEST * bounds.upper, blur)
            if is_closed or bounds.settles(tolerance):
                return own, bounds
            if solution.relative_gap > goal:  # a method that missed this goal would miss a sharper one
                break
    return own, bounds
