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

from c2s_cvx._support.validation import MAX_MAGNITUDE, Array, TooLargeError, number
from c2s_cvx.api import solve
from c2s_cvx.convex.certificate import Certificate, certify_point
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.problem import Problem
from c2s_cvx.losses import SmoothLoss
from c2s_cvx.status import ConvergenceWarning, SolverError
from c2s_cvx.testing.verdicts.report import Report, Verdict

DEFAULT_MAX_EXCESS = 0.1  # sound SPLIT solvers end within 2% of a known optimum, and a lost topic doubles it
_CONFIRMING_SHARE = 1 / 30  # of an error, which a confirmed cause may leave unexplained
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

    def confirming(self, error: float) -> float:
        """The tolerance at which a cause of this relative error counts as confirmed.

        A borderline answer nearly solves anything nearby, so a cause must explain most of its error.
        """
        return min(self.tol, _CONFIRMING_SHARE * error)


class Interval(NamedTuple):
    """A number lies from `low` to `high`. In proof mode both are fractions."""

    low: Any
    high: Any


@dataclass(frozen=True)
class Bounds:
    """An answer's objective and the optimum. Errors are relative to the optimum, or to `scale` if given."""

    objective: Interval
    optimum: Interval
    scale: float | None = None

    @property
    def error(self) -> Interval:
        """Bounds on objective − optimum."""
        return Interval(self.objective.low - self.optimum.high, self.objective.high - self.optimum.low)

    @property
    def relative(self) -> Interval:
        """Bounds on objective / optimum − 1. With an optimum of 0 they are 0 or infinite."""
        largest, least = (self.optimum.high, self.optimum.low) if self.scale is None else (self.scale,) * 2
        return Interval(_share(self.error.low, largest), _share(self.error.high, least))

    def covering(self, objective: float) -> "Bounds":
        """These bounds, for an answer whose objective may also be as high as this."""
        if objective <= self.objective.high:
            return self
        return replace(self, objective=Interval(self.objective.low, type(self.objective.high)(objective)))

    def verdict(self, tolerance: Tolerance) -> Verdict:
        """What these bounds prove."""
        error = self.error
        relative = self.relative
        if relative.high <= tolerance.tol or error.high <= tolerance.atol:
            return Verdict.OPTIMAL
        is_wrong = relative.low > tolerance.tol and error.low > tolerance.atol
        return Verdict.SUBOPTIMAL if is_wrong else Verdict.UNDECIDED

    def settles(self, tolerance: Tolerance) -> bool:
        """Whether the verdict is in and, for a wrong answer, the size of its error is known too."""
        verdict = self.verdict(tolerance)
        low, high = self.relative
        return verdict == Verdict.OPTIMAL or (verdict == Verdict.SUBOPTIMAL and high <= _SIZE_ACCURACY * low)

    def report(self, objective: float, tolerance: Tolerance) -> Report:
        """The verdict and the bounds, with no explanation."""
        low, high = self.relative
        return Report(
            self.verdict(tolerance),
            tolerance.tol,
            (low, high),
            objective,
            (self.optimum.low, self.optimum.high),
            atol=tolerance.atol,
        )


def _share(excess: float | Fraction, whole: float | Fraction) -> float | Fraction:
    if 0 < whole < inf:
        return max(excess, 0 * whole) / whole
    return 0.0 if excess <= 0 else inf  # so a NaN proves nothing good


def around(value: float, error: float) -> Interval:
    """value ± error, for a value that cannot be negative."""
    return Interval(max(value - error, 0.0), value + error) if value < inf else Interval(inf, inf)


@dataclass
class Bracket:
    """lower ≤ optimum ≤ upper, with the point and the dual vector that prove it."""

    lower: float = 0.0
    upper: float = inf
    point: Any = None
    dual: Array | None = None
    obstacle: str | None = None  # what kept a certificate from being sharper

    @property
    def interval(self) -> Interval:
        return Interval(self.lower, self.upper)

    def add(self, point: Any, upper: float, lower: float, dual: Array | None = None) -> None:
        """Tighten the bracket by a point whose objective is at most `upper`, and a proven `lower` bound."""
        if upper < self.upper or self.point is None:
            self.upper = upper
            self.point = point
        if lower > self.lower:
            self.lower = lower
            self.dual = dual

    def add_certified(self, point: Point, certificate: Certificate) -> None:
        """Tighten the bracket by a point and its certificate."""
        self.add(point, objective_of(certificate).high, certificate.lower_bound, certificate.dual)
        self.obstacle = self.obstacle or certificate.obstacle


def objective_of(certificate: Certificate) -> Interval:
    """Bounds on the objective of a certified point."""
    return around(certificate.objective, certificate.objective_error)


def quiet_solve(problem: Any, method: str, **options: Any) -> Any:
    """`solve` without its warnings: a poor solve shows in the bounds."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", ConvergenceWarning)
        return solve(problem, method, **options)


def methods_for(problem: Any) -> tuple[str, ...]:
    """The methods that can solve a problem of either model, the quickest first."""
    return ("fast", "cvxpy") if isinstance(problem.loss_function, SmoothLoss) else ("cvxpy",)


def accuracy_for(tol: float) -> float:
    """The gap to solve to, so that few answers fall between the bounds."""
    return min(max(tol / 1000, 1e-13), 1e-9)


def convex_bounds(problem: Problem, point: Point, tolerance: Tolerance) -> tuple[Certificate, Bracket]:
    """The point's own certificate, and a bracket that is tightened until the verdict is settled."""
    accuracy = accuracy_for(tolerance.tol)
    bracket = Bracket()
    own = certify_point(problem, point, None, accuracy)
    if own.objective == 0 and not (
        problem.weighted(problem.residual_at(0.0)).any() or any(W.any() for W in point.values())
    ):
        own = replace(own, objective_error=0.0)  # nothing but zeros went in, so nothing was rounded
    bracket.add_certified(point, own)
    bounds = Bounds(objective_of(own), bracket.interval)
    if bounds.relative.high <= min(accuracy, tolerance.tol) or bounds.error.high <= tolerance.atol:
        return own, bracket
    blur = own.objective_error if own.objective < inf else 0.0
    for method in methods_for(problem):
        for goal in (accuracy, _SHARPEST):
            # In tiny units a solve can find weights that are too large to be given as a start.
            can_start = all(np.abs(W).max() <= MAX_MAGNITUDE for W in bracket.point.values())
            start = {"start": bracket.point} if method == "fast" and goal == _SHARPEST and can_start else {}
            try:
                solution = quiet_solve(problem, method, tol=goal, **start)
            except (SolverError, TooLargeError):
                break
            found = dict(solution.coefficients)
            bracket.add_certified(found, certify_point(problem, found, solution.dual.ravel(), goal))
            is_closed = bracket.upper - bracket.lower <= max(
                10 * _SHARPEST * bracket.upper, _BLUR_SHARE * blur
            )
            if is_closed or Bounds(bounds.objective, bracket.interval).settles(tolerance):
                return own, bracket
            if method == "cvxpy" and solution.relative_gap > goal:  # it has already tried all that it knows
                break
    return own, bracket
