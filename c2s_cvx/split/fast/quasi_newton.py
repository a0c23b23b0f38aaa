"""Any smooth loss, from the raw rows: limited-memory BFGS on W and H together, within an orthant.

It needs no Gram matrices, so its memory is that of the factors. A point x is [Wᵀ H], with a row per topic.
"""

from typing import NamedTuple

import numpy as np

from c2s_cvx._support.compiled import kernel
from c2s_cvx._support.sums import add, dot
from c2s_cvx._support.validation import EPSILON, Array
from c2s_cvx.split.fast.descent import ReducedDescent, ReducedPoint, penalise
from c2s_cvx.split.newton import RowExpansion
from c2s_cvx.split.penalty import ratio

_MEMORY = 10  # the usual choice for L-BFGS
_STEPS_PER_SWEEP = 5  # about the progress of one sweep of coordinate descent
_SWEEPS_PER_METRIC = 3  # the Hessian's diagonal changes slowly, and costs as much as a step or two
_LENGTHS = 0.3 ** np.arange(20)  # of a step, in the order in which they are tried
_SUFFICIENT_DECREASE = 1e-4  # Armijo's usual share of the first-order change


class _Slopes(NamedTuple):
    """The state of a point. Each array is shaped like x."""

    x: Array
    of_loss: Array
    of_objective: Array  # at a kink, the shortest subgradient


class QuasiNewtonDescent(ReducedDescent):
    """A sweep is a few L-BFGS steps on the entries that may move, scaled by the Hessian's diagonal."""

    patience = 4

    def at(self, W: Array, H: Array) -> ReducedPoint:
        if self.B is None:
            W, H = self.penalty.balance(W, H)
        return self.evaluate(np.concatenate([W.T, H], axis=1).copy())

    def evaluate(self, x: Array) -> ReducedPoint:
        """The point as it is, not balanced."""
        problem = self.problem
        W = x[:, : problem.n_features].T
        H = x[:, len(W) :]
        loss, in_W, in_H = problem.loss_and_gradient(W, H)
        of_loss = np.concatenate([in_W.T, in_H], axis=1)
        gradient = of_loss.copy()
        weights = self.weights.copy()
        cost, ridge, _ = penalise(x, self.model, weights, gradient)
        value = loss + cost + (self.B is None) * ridge
        noise = 20 * EPSILON * max(value, (value * problem.null_objective) ** 0.5)
        state = _Slopes(x, of_loss, gradient)
        return ReducedPoint(W, H, weights.T, value=value, loss=loss, cost=cost, noise=noise, state=state)

    def jump(self, point: ReducedPoint) -> None:
        self.point = point
        self.pairs = np.empty((_MEMORY, 2, *point.state.x.shape))  # steps, and the changes of gradient
        self.count = 0  # of the pairs so far. Each new one overwrites the oldest.

    def expansion(self) -> RowExpansion:
        return RowExpansion(self.problem, self.point.W, self.point.H)

    def sweep(self) -> ReducedPoint:
        point = self.point
        if self.sweeps % _SWEEPS_PER_METRIC == 0 or not self.count:
            # Half the loss's curvature in each entry. That of a held H is given as 0, so that it stays.
            expansion = self.expansion()
            self.in_W = expansion.diagonals.T @ np.square(point.H.T)
            self.in_H = (expansion.curvatures(slice(None), point.W) + self.penalty.eta) * (self.B is None)
        weights = self.penalty.expand(np.where(point.used, point.weights, 0.0))
        if self.penalty.p == 1:  # an entry that the loss ignores goes straight to 0
            weights = (self.in_W == 0) * ratio(weights, 2 * np.abs(point.W))
        scaling = ratio(0.5, np.concatenate([self.in_W + weights, self.in_H]).T).copy()
        for _ in range(_STEPS_PER_SWEEP):
            if not self._advance(scaling):
                if not self.count:
                    break
                self.count = 0
        return self.point

    def _advance(self, scaling: Array) -> bool:
        """One L-BFGS step, stopped at the kinks. Says whether the line search found a lower point."""
        point, penalty = self.point, self.penalty
        old = point.state
        direction = -old.of_objective
        orthant = np.where(old.x, old.x, direction)
        pairs = self.pairs.reshape(_MEMORY, 2, -1)
        _two_loop(direction.ravel(), (scaling * (orthant != 0)).ravel(), pairs, self.count)
        for length in _LENGTHS:
            x = old.x + length * direction
            W = x.T[: len(point.W)]
            if penalty.p == 1:
                W *= W * orthant.T[: len(W)] > 0
            elif self.B is None:
                W *= penalty.expand(penalty.view_sums(W * point.W) > 0)
            step = x - old.x
            slope = np.vdot(old.of_objective, step)
            if slope == 0:
                break
            trial = self.evaluate(x)
            if trial.value <= point.value + _SUFFICIENT_DECREASE * min(slope, 0.0) + point.noise:
                # At a kink the penalty's slope jumps, and is left out of the change of gradient.
                new = trial.state
                change = np.where(old.x * x, new.of_objective - old.of_objective, new.of_loss - old.of_loss)
                self.pairs[self.count % _MEMORY] = step, change
                self.count += 1
                self.point = trial
                return True
        return False

    def nanoseconds(self, entries: int) -> tuple[float, float]:
        rows = self.problem.rows
        height = sum(map(len, rows.designs))
        # As measured: a fixed overhead, and then the arithmetic.
        passes = height * self.problem.n_features * (0.6 + 0.08 * self.problem.n_topics * rows.shared)
        step = 1e5 + 15 * len(rows.y) + passes + 40 * self.point.W.size
        hessian = entries**2 * (20 + len(rows.designs) + 0.025 * (height + self.point.H.size))
        newton = 1.5e6 + 150 * len(rows.y) + 3 * height * entries + hessian + entries**3 / 40
        return _STEPS_PER_SWEEP * step, newton


@kernel
def _two_loop(direction: Array, scaling: Array, pairs: Array, count: int) -> None:
    """Turn a negative gradient into the L-BFGS direction.

    `scaling` is the inverse of a diagonal Hessian, and 0 for the entries that are held. Pairs that show no
    positive curvature are passed over.
    """
    inverses, shares = np.zeros(_MEMORY), np.zeros(_MEMORY)
    scale = 0.0
    oldest = max(count - _MEMORY, 0)
    for turn in range(count - 1, oldest - 1, -1):
        slot = turn % _MEMORY
        step, change = pairs[slot, 0], pairs[slot, 1]
        size = 0.0
        for i in range(len(step)):
            step[i] *= scaling[i] > 0.0
            size += change[i] * change[i] * scaling[i]
        curvature = dot(step, change)
        if curvature > 1e-8 * size > 0.0:
            inverses[slot] = 1 / curvature
            shares[slot] = dot(step, direction) / curvature
            add(direction, -shares[slot], change)
            scale = scale or curvature / size
    for i in range(len(direction)):
        direction[i] *= (scale or 1.0) * scaling[i]
    for turn in range(oldest, count):
        slot = turn % _MEMORY
        add(direction, shares[slot] - inverses[slot] * dot(pairs[slot, 1], direction), pairs[slot, 0])
