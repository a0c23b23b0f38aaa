"""The outer loop that the solvers share: quadratic models of the loss, and a line search on the objective."""

from functools import cached_property

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point

_ROUNDING = 1e-13  # of the objective: a rise this small is no reason to refuse a step
_BACKTRACK = 0.3
_SHORTEST_STEP = 1e-9
_FIRST_DAMPING, _LEAST_DAMPING = 0.03, 1e-9
_LEAST_REACH = 1e-300


class Iterate:
    """A point, with its fitted values and its objective. `history` has the objective after each step."""

    def __init__(self, problem: SumOfTerms, start: Point | None) -> None:
        self.problem, self.damping = problem, _FIRST_DAMPING
        self.objective, self.history = np.inf, list[float]()
        if start is None or not self.jump(start):
            zero = np.zeros(problem.n_rows)
            self._move(problem.zero_point(), zero, problem.loss_at(zero))
            self.history.append(self.objective)

    def _move(self, point: Point, fitted: Array, objective: float) -> None:
        self.point, self.fitted, self.objective = point, fitted, objective
        self.__dict__.pop("slope", None)

    @cached_property
    def slope(self) -> Array:
        """Minus the loss's derivative in each row."""
        return self.problem.dual_at(self.fitted)

    def is_lower(self, objective: float) -> bool:
        """Whether this objective is below the point's by more than rounding."""
        return objective < self.objective * (1 - _ROUNDING)

    def jump(self, point: Point) -> bool:
        """Take `point` if its objective is lower, and say so."""
        fitted = self.problem.design.fitted(point)
        if lower := self.is_lower(value := self._value(point, fitted)):
            self._move(point, fitted, value)
            self.history.append(value)
        return lower

    def _value(self, point: Point, fitted: Array) -> float:
        with np.errstate(over="ignore", invalid="ignore"):  # a wild step gets an infinite value
            return self.problem.loss_at(fitted) + self.problem.penalty_at(point)

    def curvature(self) -> Array:
        """Each row's weight in the model.

        Where the loss is steep but flat (an outlier under Huber's loss, a badly misclassified row), a floor
        keeps the model's minimum within reach. As in a trust region, it falls while steps succeed.
        """
        problem, loss = self.problem, self.problem.smooth_loss
        curvature = problem.curvature_at(self.fitted)
        if loss.quadratic:
            return curvature
        reach = np.abs(problem.residual_at(self.fitted)) + _LEAST_REACH if loss.of_residual else 1.0
        return np.maximum(curvature, self.damping * np.abs(self.slope) / reach)

    def advance(self, proposal: Point, reached: Array | None = None) -> float:
        """Go towards `proposal`, whose fitted values are `reached`, as far as lowers the objective.

        Returns the share of the way, which may be 0.
        """
        if reached is None:
            reached = self.problem.design.fitted(proposal)
        point, fitted, length = proposal, reached, 1.0
        while not (value := self._value(point, fitted)) <= self.objective * (1 + _ROUNDING):
            length *= _BACKTRACK
            if length < _SHORTEST_STEP:
                length = 0.0
                break
            point = {name: W + length * (proposal[name] - W) for name, W in self.point.items()}
            fitted = self.fitted + length * (reached - self.fitted)
        else:
            self._move(point, fitted, value)
        self.damping = max(self.damping / 10, _LEAST_DAMPING) if length == 1 else min(self.damping * 10, 1.0)
        self.history.append(self.objective)
        return length

    def mismatch(self, dual: Array, curvature: Array) -> float:
        """The loss's share of the duality gap against `dual`, to second order."""
        with np.errstate(over="ignore"):
            return 0.5 * float(
                np.sum(np.square(self.slope - dual) / np.where(curvature > 0, curvature, np.inf))
            )
