"""The objective as a function of W alone under a quadratic loss, and the single steps that lower it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array
from c2s_cvx.split.fast import kernels
from c2s_cvx.split.fast.mixing import best_mixing
from c2s_cvx.split.fast.newton import newton_step
from c2s_cvx.split.fast.quadratic import Quadratic
from c2s_cvx.split.penalty import SplitPenalty


class Iterate(NamedTuple):
    """A point, balanced once its state is multiplied by `scales`. H and the blocks' weights already are."""

    value: float
    loss: float
    cost: float  # of the blocks
    noise: float  # the rounding error that `value` may carry
    state: Array
    scales: Array
    weights: Array
    H: Array

    @property
    def W(self) -> Array:
        return self.state[:, 0].T * self.scales

    @property
    def used(self) -> np.ndarray:
        """Which blocks are in use."""
        return self.weights < np.inf

    def balanced_state(self) -> Array:
        """A new state, with the scales applied."""
        return self.state * self.scales[:, None, None]


class ReducedObjective:
    """H is eliminated and B is at its best, unless they are given: then this is a convex subproblem."""

    def __init__(
        self, model: Quadratic, penalty: SplitPenalty, H: Array | None = None, B: Array | None = None
    ) -> None:
        self.model, self.H = model, None if H is None else H.copy()
        self.penalty = replace(penalty, sizes=np.bincount(model.views))
        self.fixed_weights = None if B is None else penalty.weights(B)
        self.diagonal, self.ends = model.diagonals.mean(axis=0), np.cumsum(self.penalty.sizes)
        self.metric = np.sqrt(self.diagonal)
        self.constants = (float(penalty.p), penalty.r, penalty.gamma, penalty.eta)

    def at(self, W: Array) -> Iterate:
        """Evaluate W, which has a row for each of the model's features."""
        return self.evaluate(self.model.state(W))

    def full(self, point: Iterate, n_features: int) -> Array:
        """The point's W, with a row for every feature of the problem."""
        W = np.zeros((n_features, len(point.H)))
        W[self.model.features] = point.W
        return W

    def evaluate(self, state: Array) -> Iterate:
        model, topics, free = self.model, len(state), self.H is None
        H = np.empty((topics, len(model.linear))) if self.H is None else self.H
        scales, weights = np.empty(topics), np.empty((len(self.ends), topics))
        fall, cost, magnitude = kernels.assess(
            state, model.linear, self.diagonal, self.ends, self.constants, free, H, scales, weights
        )
        if self.fixed_weights is not None:
            masses, weights = self.penalty.masses(state[:, 0].T), self.fixed_weights
            cost = float(weights[masses > 0] @ masses[masses > 0])
        # Charging the rounding error keeps a wild point, whose loss is all cancellation, from looking low.
        rounding = 4 * EPSILON * magnitude
        loss, noise = model.constant - fall + rounding, 20 * EPSILON * model.constant + rounding
        value = loss + (1 + free * self.penalty.r / 2) * cost  # once balanced, η‖H‖² is r/2 of the cost
        return Iterate(value, loss, cost, noise, state, scales, weights, H)

    def sweep(self, point: Iterate) -> tuple[Array, float, float]:
        """The state after one sweep, the least it has gained, and an estimate of the subproblem's gap.

        A sweep works on the tangent of the concave block costs, which is the A subproblem at the best B.
        """
        model, state = self.model, point.balanced_state()
        decrease, largest, squares = kernels.sweep(
            model.grams, state, model.couplings(point.H), point.H @ model.linear,
            point.weights, model.views, model.order, self.penalty.p,
        )  # fmt: skip
        if self.penalty.p == 1:
            return state, decrease, largest * point.cost
        return state, decrease, (squares * point.cost) ** 0.5 if self.fixed_weights is None else squares

    def extrapolated(self, proposal: Array, swept: Array, bar: float) -> Iterate | None:
        """The proposed state, held to the sweep's zeros and (for p = 1) signs, if it is under the bar."""
        kernels.keep_pattern(self.model.grams, proposal, swept, self.penalty.p == 1)
        trial = self.evaluate(proposal)
        return trial if trial.value <= bar else None

    def mixed(self, point: Iterate) -> Iterate:
        """The point with its topics mixed to a lower penalty."""
        if (mixing := best_mixing(self.penalty, point.W, point.H)) is None:
            return point
        H = np.asarray(np.linalg.solve(mixing.T, point.H), np.float64)
        return self.at(self.penalty.balance(point.W @ mixing.T, H)[0])

    def newton(self, point: Iterate) -> Iterate:
        """A Newton step on the non-zero entries, halved until it is no worse."""
        state = point.balanced_state()
        step = newton_step(
            self.model, self.penalty, state, point.H, point.weights,
            free_H=self.H is None, free_B=self.fixed_weights is None,
        )  # fmt: skip
        change = self.model.state(step.T)
        for length in 0.5 ** np.arange(12):
            trial = self.evaluate(state + length * change)
            if trial.value <= point.value + point.noise:
                return trial
        return point
