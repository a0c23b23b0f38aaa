"""The one outer loop: an inner solver improves the iterate, and the certificate says when to stop.

Each inner solver minimises the penalties plus a quadratic model of the loss. The iterate holds that model and
the line search, whether its rows are in memory or in Dask's partitions.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from math import inf
from typing import Any, NamedTuple

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.convex.certificate import Certificate, certify_point
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.solution import Outcome

_MAX_ITERATIONS = 200  # Newton's method needs some tens on the hardest problems that it solves
_MAX_IDLE = 6  # iterations in a row without progress: near rounding level it comes by fits and starts
PROGRESS = 1e-10  # a fall of the objective, relative to it, that rounding does not explain
SHARPER = 0.8  # a gap below this share of the least so far is progress too
_ROUNDING = 1e-13  # of the objective: a rise this small is no reason to refuse a step
_BACKTRACK = 0.3

MARGIN = 0.4  # inner solvers aim at this share of the tolerance, since they only estimate the gap
ROUGH = 0.03  # of the error: a model or a working set that is still far off is worth no more
_CLOSE = 1e-6  # after a model with so small a mismatch, the next one is within 1e-8 and may be the last
_TIGHTENING = 10  # of the aim, each time that an estimate has proved too low

# The floor on a row's curvature, relative to its slope. It moves tenfold after each step.
_FIRST_DAMPING = 0.03
_LEAST_DAMPING = 1e-9


class Evaluation(NamedTuple):
    """A point and its objective. `rows` is what the pass left: fitted values, or sums over partitions."""

    point: Point
    objective: float
    rows: Any


class Iterate(ABC):
    """The current point of one solve, and what is known of it.

    `error` estimates its relative gap, and `mismatch` the part of that which is the last model's fault.
    `history` has the objective at the start and after each iteration.
    """

    shortest_step = 1e-9  # of the way to a proposal: the inverse of the longest step that damping allows

    def __init__(self, problem: SumOfTerms, tol: float, max_iter: int | None, start: Point | None) -> None:
        self.problem = problem
        self.tol = tol
        self.limit = max_iter or _MAX_ITERATIONS
        self.start = start
        self.point = start or problem.zero_point()
        self.history: list[float] = []
        self.error = 1.0
        self.mismatch = 1.0
        self.last_length = 1.0
        self.failed_proofs = 0
        self.proof: Certificate | None = None

    @abstractmethod
    def evaluate(self, point: Point) -> Evaluation:
        """One pass over the rows."""

    @abstractmethod
    def certify(self) -> Certificate:
        """The certificate of the current point."""

    @cached_property
    def current(self) -> Evaluation:
        """The current point, evaluated when a solver first asks. A start that overflows gives way to zero."""
        evaluation = self.evaluate(self.point)
        if not evaluation.objective < inf:
            self.point = self.problem.zero_point()
            evaluation = self.evaluate(self.point)
        self.history[-1:] = [evaluation.objective]
        return evaluation

    @property
    def iterations_left(self) -> int:
        """How many more the limit allows."""
        return self.limit - len(self.history[1:])

    @property
    def accuracy(self) -> float:
        """The relative gap to which the next model is worth minimising."""
        finest = MARGIN * self.tol / _TIGHTENING**self.failed_proofs
        is_exact = self.problem.loss_function.quadratic or self.mismatch <= _CLOSE
        if is_exact:
            return finest
        # A short step may be the fault of a rough minimiser, which need not even lead downhill.
        return max(finest, min(ROUGH * self.last_length, self.mismatch**0.5) * self.error)

    def move(self, point: Point, objectives: list[float]) -> None:
        """Go to a point without a look at the rows. `objectives` are those on the way, both ends included."""
        for stale in ("current", "slope", "gradient"):
            vars(self).pop(stale, None)
        self.point = point
        self.proof = None
        self.history[-1:] = objectives

    def advance(self, proposal: Evaluation) -> float:
        """Go towards `proposal` as far as lowers the objective. Returns the share of the way, perhaps 0."""
        origin = self.current
        trial = proposal
        self.last_length = 1.0
        while not trial.objective <= origin.objective * (1 + _ROUNDING):
            self.last_length *= _BACKTRACK
            if self.last_length < self.shortest_step:
                self.history.append(origin.objective)
                return 0.0
            between = {
                name: W + self.last_length * (proposal.point[name] - W) for name, W in origin.point.items()
            }
            trial = self.evaluate(between)
        self.move(trial.point, [origin.objective, trial.objective])
        self.current = trial
        return self.last_length


class RowIterate(Iterate):
    """An iterate on rows in memory. `dual` is the last model's dual point, which is sharper than `slope`."""

    dual: Array | None = None

    @cached_property
    def damping(self) -> float:
        """The floor of `damped_curvature`. At 1 the model majorises Huber's loss, and cannot overshoot."""
        return 1.0 if self.problem.loss_function.of_residual else _FIRST_DAMPING

    def evaluate(self, point: Point) -> Evaluation:
        is_zero = point is self.point and self.start is None and not self.history
        fitted = np.zeros(self.problem.n_rows) if is_zero else self.problem.design.fitted(point)
        return Evaluation(point, self.problem.loss_at(fitted) + self.problem.penalty_at(point), fitted)

    def certify(self) -> Certificate:
        """A point that is worse than zero gives way to it: rounding has misled the solver."""
        problem = self.problem
        proof = certify_point(problem, self.point, self.dual, self.tol)
        if proof.relative_gap < 1 or proof.objective <= problem.loss_at(np.zeros(problem.n_rows)):
            return proof
        self.move(problem.zero_point(), [proof.objective])
        self.dual = None
        return certify_point(problem, self.point, None, self.tol)

    @cached_property
    def slope(self) -> Array:
        """Minus the loss's derivative in each row."""
        return self.problem.dual_at(self.current.rows)

    @cached_property
    def gradient(self) -> Point:
        """Minus the loss's gradient."""
        return self.problem.design.correlations(self.slope)

    def curvature(self) -> Array:
        """Each row's weight in a new model."""
        return damped_curvature(self.problem, self.current.rows, self.slope, self.damping)

    def follow(self, proposal: Point, curvature: Array, dual: Array | None = None) -> float:
        """`advance` to the minimiser of the model with this curvature, and measure that model's mismatch.

        By default the dual point is the model's slope at `proposal`.
        """
        reached = self.evaluate(proposal)
        if dual is None:
            dual = self.slope - curvature * (reached.rows - self.current.rows)
        length = self.advance(reached)
        self.dual = dual if length else None
        self.proof = None
        self.damping = max(self.damping / 10, _LEAST_DAMPING) if length == 1 else min(self.damping * 10, 1.0)
        # The loss's share of the duality gap, to second order.
        difference = self.slope - dual
        self.mismatch = self.relative(
            np.vdot(difference, difference / np.where(curvature, curvature, inf)) / 2
        )
        return length

    def relative(self, gap: float) -> float:
        """A gap as a share of the objective, which is at most 1."""
        objective = self.history[-1]
        return gap / objective if gap < objective else float(objective > 0)


def damped_curvature(problem: SumOfTerms, fitted: Array, slope: Array, damping: float) -> Array:
    """The loss's curvature in each row, with a floor where it is steep but flat.

    That keeps the model's minimum within reach beside an outlier under Huber's loss, or a badly misclassified
    row. As in a trust region, the floor falls while steps succeed.
    """
    loss = problem.smooth_loss
    curvature = problem.curvature_at(fitted)
    if loss.quadratic:
        return curvature
    reach = np.abs(problem.residual_at(fitted)) if loss.of_residual else 1.0
    return np.fmax(curvature, damping * np.abs(slope) / reach)


class InnerSolver(ABC):
    """A way to minimise the models. One object serves a whole path, and keeps what it knows of the rows."""

    name: str  # as in a solution's `stages`
    scope: str  # the problems that it takes, in words

    def take(self, problem: SumOfTerms) -> bool:
        """Turn to this problem, and say whether this solver can take it."""
        return True

    def suits(self, problem: SumOfTerms) -> bool:
        """Whether a problem that it has taken is worth its trying, where other solvers can take it too."""
        return True

    @abstractmethod
    def improve(self, iterate: Any) -> bool:
        """Minimise one model to `iterate.accuracy`, move the iterate, and estimate its `error`.

        False says that the solver is crawling, so that another should take over if there is one.
        """


def minimise(iterate: Iterate, solvers: Iterator[InnerSolver]) -> Outcome:
    """The first point that meets the tolerance, or else the one of least gap. The solvers go on in turn."""
    inner = next(solvers, None)
    stages = [inner.name] if inner else []
    best: tuple[Point, Certificate] | None = None
    lowest = least_error = inf
    idle = 0
    while True:
        is_brisk = False
        try:
            with np.errstate(all="ignore"):  # a wild step is refused by the line search
                is_brisk = inner is not None and inner.improve(iterate)
        except np.linalg.LinAlgError:
            idle = _MAX_IDLE
        exhausted = iterate.iterations_left <= 0
        # Where no sharp bound can be proven, only the objective can still gain.
        patience = 1 if best and best[1].obstacle else _MAX_IDLE
        is_spent = inner is None or idle >= patience
        seems_optimal = iterate.error <= iterate.tol
        if seems_optimal or exhausted or is_spent or not is_brisk:
            proof = iterate.proof = iterate.proof or iterate.certify()
            iterate.history[-1:] = [proof.objective]
            if proof.relative_gap <= iterate.tol:
                return Outcome(iterate.point, proof, iterate.history, False, tuple(stages))
            if best is None or proof.gap <= best[1].gap:
                best = iterate.point, proof
            iterate.error = min(proof.relative_gap, 1.0)
            iterate.failed_proofs += seems_optimal and len(iterate.history) > 1
            following = next(solvers, None) if is_spent or not is_brisk else None
            if exhausted or (is_spent and following is None):
                return Outcome(*best, iterate.history, exhausted, tuple(stages))
            if following is not None:
                inner = following
                stages.append(inner.name)
                idle = iterate.failed_proofs = 0
                continue
        objective = iterate.history[-1]
        has_gained = iterate.error < SHARPER * least_error or (
            is_brisk and objective < lowest * (1 - PROGRESS)
        )
        idle = 0 if has_gained else idle + 1
        lowest = min(lowest, objective)
        least_error = min(least_error, iterate.error)
