"""Any smooth loss, from the raw rows: limited-memory BFGS on W and H together, within an orthant.

It needs no Gram matrices, so its memory is that of the factors. A point is held as x = [Wᵀ H], one row per
topic, or as Wᵀ alone where H is fixed.
"""

from typing import NamedTuple

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array
from c2s_cvx.split.expansion import RowExpansion
from c2s_cvx.split.fast.quasi_newton_kernels import advance, penalise, remember, search_direction
from c2s_cvx.split.fast.reduced import ReducedObjective, Sweeper
from c2s_cvx.split.newton import best_H, is_affordable, newton_trials

_MEMORY = 10
_STEPS_PER_SWEEP = 5  # about the progress of one sweep of coordinate descent
_SWEEPS_PER_METRIC = 3
_BACKTRACKS = 25
_SUFFICIENT_DECREASE = 1e-4


class RowIterate(NamedTuple):
    """An `Iterate` with its gradients, which are shaped like x."""

    value: float
    loss: float
    cost: float
    noise: float
    x: Array
    loss_gradient: Array
    gradient: Array  # of the whole objective; at a kink, the shortest subgradient
    weights: Array
    gap: float  # an estimate of the duality gap, where H is fixed
    W: Array
    H: Array


class RowObjective(ReducedObjective[RowIterate]):
    """The reduced objective of any smooth loss."""

    def at(self, W: Array, H: Array) -> RowIterate:
        if self.H is None:
            W, H = self.penalty.balance(W, best_H(self.problem, W, H))
        return self._exactly_at(W, H)

    def _exactly_at(self, W: Array, H: Array) -> RowIterate:
        return self.evaluate(np.ascontiguousarray(np.hstack([W.T, H]) if self.H is None else W.T.copy()))

    def evaluate(self, x: Array) -> RowIterate:
        problem, n_features = self.problem, self.problem.n_features
        W, H = x[:, :n_features].T, x[:, n_features:] if self.H is None else self.H
        loss, in_W, in_H = problem.loss_and_gradient(W, H)
        loss_gradient, gradient = np.empty(x.shape), np.empty(x.shape)
        loss_gradient[:, :n_features] = in_W.T
        if self.H is None:
            loss_gradient[:, n_features:] = in_H
        weights = self.new_weights()
        cost, ridge, gap = penalise(
            x, loss_gradient, self.ends, self.constants, self.B is None, weights, gradient
        )
        value = loss + cost + ridge
        noise = 20 * EPSILON * max(value, (value * problem.null_objective) ** 0.5)
        return RowIterate(value, loss, cost, noise, x, loss_gradient, gradient, weights, gap, W, H)

    def expansion(self, point: RowIterate) -> RowExpansion:
        return RowExpansion(self.problem, point.W, point.H)

    def sweeper(self) -> "QuasiNewtonSweeper":
        return QuasiNewtonSweeper(self)

    def transformed(self, point: RowIterate, mixing: Array) -> RowIterate:
        H = np.asarray(np.linalg.solve(mixing.T, point.H), np.float64)
        return self._exactly_at(*self.penalty.balance(point.W @ mixing.T, H))

    def newton(self, point: RowIterate) -> RowIterate:
        moves = newton_trials(self.problem, point.W, point.H, self.B, free_H=self.H is None)
        trials = (self._exactly_at(W, H) for W, H in moves)
        return next((trial for trial in trials if trial.value <= point.value + point.noise), point)

    def nanoseconds(self, point: RowIterate) -> tuple[float, float]:
        entries = int(np.count_nonzero(point.W))
        rows, (topics, tasks) = self.problem.rows, point.H.shape
        height, width = sum(map(len, rows.designs)), self.problem.n_features
        # As measured: a fixed overhead, and then the arithmetic.
        passes = height * width * (0.6 + 0.08 * topics * rows.shared)
        sweep = _STEPS_PER_SWEEP * (
            5e4 + 4e3 * len(rows.designs) + 15 * len(rows.y) + passes + 40 * point.x.size
        )
        hessian = entries**2 * (20 + len(rows.designs) + 0.025 * (height + point.H.size))
        step = 8e5 + 6e4 * tasks + 150 * len(rows.y) + 3 * height * entries + hessian + entries**3 / 40
        return sweep, step if is_affordable(entries, point.H) else np.inf


class QuasiNewtonSweeper(Sweeper[RowIterate]):
    """A few L-BFGS steps on the entries that are free to move, scaled by the Hessian's diagonal."""

    def __init__(self, objective: RowObjective) -> None:
        problem, self.objective = objective.problem, objective
        size = problem.n_topics * (problem.n_features + problem.n_tasks * (objective.H is None))
        self.pairs = np.empty((_MEMORY, 2, size))  # steps, and the changes of gradient along them
        self.count = self.sweeps = 0
        self.metric = np.empty(0)

    def forget(self, nearby: bool) -> None:
        if not nearby:
            self.count = self.sweeps = 0

    def sweep(self, point: RowIterate) -> tuple[RowIterate, float, float]:
        if self.sweeps % _SWEEPS_PER_METRIC == 0:
            self.metric = self._diagonal(point)
        self.sweeps += 1
        for _ in range(_STEPS_PER_SWEEP):
            if (reached := self._step(point)) is not None:
                point = reached
            elif self.count:
                self.count = 0
            else:
                break
        return point, point.gap, np.inf

    def _diagonal(self, point: RowIterate) -> Array:
        """The Hessian's diagonal, but for the blocks' costs, which change from step to step."""
        expansion = self.objective.expansion(point)
        parts = [expansion.entry_curvatures()]
        if self.objective.H is None:
            parts.append(expansion.task_curvatures() + self.objective.penalty.eta)
        return 2 * np.ascontiguousarray(np.hstack(parts))

    def _step(self, point: RowIterate) -> RowIterate | None:
        objective, length = self.objective, 1.0
        ends, p = objective.ends, objective.penalty.p
        direction = search_direction(
            point.x, point.gradient, self.metric, point.weights, ends, p, self.pairs, self.count
        )
        for _ in range(_BACKTRACKS):
            x = np.empty(point.x.shape)
            slope = advance(point.x, point.gradient, length, direction, ends, p, objective.B is None, x)
            if slope == 0:
                break
            trial = objective.evaluate(x)
            rise = trial.value - point.value
            if rise <= _SUFFICIENT_DECREASE * min(slope, 0.0) + point.noise:
                pair = self.pairs[self.count % _MEMORY]
                remember(
                    point.x,
                    x,
                    (point.gradient, trial.gradient),
                    (point.loss_gradient, trial.loss_gradient),
                    pair,
                )
                self.count += 1
                return trial
            # Towards the minimum of the parabola through both values, but by a factor of 2 to 10.
            length *= min(max(-slope / (2 * (rise - slope)), 0.1), 0.5) if rise > slope else 0.5
        return None
