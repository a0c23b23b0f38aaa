"""Monotone descent on W under a quadratic loss: coordinate sweeps, extrapolated, with Newton steps.

Each sweep minimises over the tangent of the concave block costs, which is the A subproblem at the best B.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from c2s_cvx.split import kernels
from c2s_cvx.split.anderson import Anderson
from c2s_cvx.split.mixing import best_mixing
from c2s_cvx.split.newton import newton_step, sweeps_per_newton_step
from c2s_cvx.split.quadratic import Quadratic
from c2s_cvx.split.reduction import Penalty
from c2s_cvx.validation import EPSILON, Array


class Iterate(NamedTuple):
    """A point, balanced once its state and masses are multiplied by `scales`. H already is."""

    value: float
    loss: float
    cost: float
    state: Array
    scales: Array
    masses: Array
    H: Array

    @property
    def W(self) -> Array:
        return self.state[:, 0].T * self.scales

    def balanced_state(self) -> Array:
        """A new state, with the scales applied."""
        return self.state * self.scales[:, None, None]


@dataclass(eq=False)
class Landscape:
    """The objective as a function of W alone.

    H is eliminated and B is at its best, unless they are given: then this is a convex subproblem.
    """

    model: Quadratic
    penalty: Penalty
    H: Array | None = None
    B: Array | None = None

    def __post_init__(self) -> None:
        self.penalty = replace(self.penalty, sizes=np.bincount(self.model.views))
        self.noise = 20 * EPSILON * self.model.constant  # of a value computed from Gram matrices
        self.metric = np.sqrt(self.model.diagonals.sum(axis=0))
        self.mixing_wait, self.mixing_pause = 0, 1  # in sweeps
        self.newton_debt = 3.0  # how many Newton steps' worth of sweeps must come before the next one

    def at(self, W: Array) -> Iterate:
        """Evaluate W, which has a row for each of the model's features."""
        return self.evaluate(self.model.state(W))

    def full(self, point: Iterate, n_features: int) -> Array:
        """The point's W, with a row for every feature of the problem."""
        W = np.zeros((n_features, len(point.H)))
        W[self.model.features] = point.W
        return W

    def evaluate(self, state: Array) -> Iterate:
        penalty, free = self.penalty, self.H is None
        H = np.empty((len(state), len(self.model.linear))) if self.H is None else self.H.copy()
        loss = self.model.constant - kernels.fit_tasks(state, self.model.linear, penalty.eta, H, free)
        masses = penalty.masses(state[:, 0].T)
        if self.B is not None:
            cost = float((np.where(masses > 0, self.weights(masses), 0.0) * masses).sum())
            return Iterate(loss + cost, loss, cost, state, np.ones(len(H)), masses, H)
        costs = penalty.costs_of(masses).sum(axis=0)
        if not free:
            return Iterate(loss + costs.sum(), loss, costs.sum(), state, np.ones(len(H)), masses, H)
        scales, H = penalty.balance_of(costs, H)
        cost = float(costs @ scales**penalty.r)
        value = loss + (1 + penalty.r / 2) * cost  # once balanced, η‖H‖² is r/2 of the blocks' cost
        return Iterate(value, loss, cost, state, scales, masses * scales**penalty.p, H)

    def weights(self, masses: Array) -> Array:
        """Each block's weight on Σ|W|^p."""
        return self.penalty.weights(self.penalty.best_B_of(masses) if self.B is None else self.B)

    def sweep(self, point: Iterate) -> tuple[Array, float, float]:
        """The state after one sweep, the least it has gained, and an estimate of the subproblem's gap."""
        model, state = self.model, point.balanced_state()
        decrease, largest, squares = kernels.sweep(
            model.grams, state, model.couplings(point.H), point.H @ model.linear,
            self.weights(point.masses), model.views, model.order, self.penalty.p,
        )  # fmt: skip
        if self.penalty.p == 1:
            return state, decrease, largest * point.cost
        return state, decrease, squares if self.B is not None else (squares * point.cost) ** 0.5

    def extrapolated(self, proposal: Array, swept: Array, bar: float) -> Iterate | None:
        """The proposed state, held to the sweep's zeros and (for p = 1) signs, if it is under the bar."""
        signs = swept[:, 0].copy() if self.penalty.p == 1 else proposal[:, 0] * (swept[:, 0] != 0)
        kernels.keep_signs(self.model.grams, proposal, signs)
        trial = self.evaluate(proposal)
        return trial if trial.value <= bar + self.noise else None

    def mixed(self, point: Iterate) -> Iterate:
        """The point with its topics mixed to a lower penalty."""
        if (mixing := best_mixing(self.penalty, point.W, point.H)) is None:
            return point
        state = (mixing * point.scales) @ point.state.reshape(len(mixing), -1)
        return self.evaluate(state.reshape(point.state.shape))

    def newton(self, point: Iterate) -> Iterate:
        """A Newton step on the non-zero entries, halved until it is no worse."""
        state = point.balanced_state()
        step = newton_step(
            self.model, self.penalty, state, point.H, self.weights(point.masses),
            free_H=self.H is None, free_B=self.B is None,
        )  # fmt: skip
        change = self.model.state(step.T)
        for length in 0.5 ** np.arange(8):
            trial = self.evaluate(state + length * change)
            if trial.value <= point.value + self.noise:
                return trial
        return point

    def descend(self, point: Iterate, eager: bool = False) -> Iterator[tuple[Iterate, float]]:
        """Yield ever lower points, one per sweep, each with the gap estimated on the way to it.

        Mixing and Newton steps are tried less often the less they pay. `eager` starts with a Newton step.
        """
        anderson, free = Anderson(point.state.size, point.state[:, 0].size), self.H is None
        previous, streak, gain = None, 0, 0.0
        if eager:
            self.newton_debt = 0.0
        while True:
            before, self.mixing_wait = point.value, self.mixing_wait - 1
            if free and self.mixing_wait <= 0:
                mixed = self.mixed(point)
                pays = point.value - mixed.value > max(gain, 1e-4 * point.cost) + self.noise
                self.mixing_wait = self.mixing_pause = 1 if pays else 2 * self.mixing_pause
                if pays:
                    point, previous = mixed, None
                    anderson.forget()
            state, decrease, gap = self.sweep(point)
            proposal, trial = anderson.mix(state, (state[:, 0] - point.state[:, 0]) * self.metric), None
            if proposal is not None:
                trial = self.extrapolated(proposal, state, point.value - decrease)
            if trial is None and free and previous is not None:
                # Anderson's method is drawn to saddles; momentum carries the point away from them.
                proposal = state + (streak + 2) / (streak + 5) * (state - previous)
                trial = self.extrapolated(proposal, state, point.value - decrease)
                streak = streak + 1 if trial else 0
            point, previous = trial or self.evaluate(state), state
            gain, price = (
                before - point.value,
                sweeps_per_newton_step(self.model, np.count_nonzero(state[:, 0])),
            )
            self.newton_debt -= 1 / price
            if self.newton_debt < 0 and price < np.inf:
                reached, previous = self.newton(point), None
                pays = point.value - reached.value > price * gain + self.noise
                point, self.newton_debt = reached, 1.5 / price if pays else 2.0
                anderson.forget()
            yield point, gap
