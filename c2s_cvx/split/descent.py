"""Monotone descent on W under a quadratic loss: coordinate sweeps, extrapolated, with Newton steps.

Each sweep minimises over the tangent of the concave block costs, which is the A subproblem at the best B.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from c2s_cvx.split import kernels
from c2s_cvx.split.newton import newton_step, sweeps_per_newton_step
from c2s_cvx.split.quadratic import Quadratic
from c2s_cvx.split.reduction import Penalty
from c2s_cvx.validation import EPSILON, Array

_MEMORY = 8  # sweeps that the extrapolation looks back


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
        """The state after one sweep, the least it has gained, and an estimate of the A block's gap."""
        model, p = self.model, self.penalty.p
        state = point.balanced_state()
        decrease, largest, squares = kernels.sweep(
            model.grams, state, model.couplings(point.H), point.H @ model.linear,
            self.weights(point.masses), model.views, p,
        )  # fmt: skip
        smooth = p == 2 and (self.H is None or self.B is not None)
        return (
            state,
            decrease,
            squares if smooth else largest * point.cost if p == 1 else (squares * point.cost) ** 0.5,
        )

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

    def descend(self, point: Iterate, sweeps: float = 0) -> Iterator[tuple[Iterate, float]]:
        """Yield ever lower points, each with the gap estimated on the way to it.

        `sweeps` already made bring the first Newton step forward.
        """
        anderson = _Anderson(point.state.shape)
        while True:
            state, decrease, gap = self.sweep(point)
            mixed = anderson.mix(state, (state[:, 0] - point.state[:, 0]) * self.metric)
            trial = None
            if mixed is not None:
                kernels.keep_signs(
                    self.model.grams,
                    mixed,
                    state[:, 0].copy() if self.penalty.p == 1 else state[:, 0] ** 2 * mixed[:, 0],
                )
                trial = self.evaluate(mixed)
                if not trial.value <= point.value - decrease + self.noise:
                    trial = None
                    anderson.forget()
            point = trial or self.evaluate(state)
            sweeps += 1
            if sweeps >= sweeps_per_newton_step(self.model, np.count_nonzero(point.state[:, 0])):
                point, sweeps = self.newton(point), 0
                anderson.forget(everything=True)
            yield point, gap


class _Anderson:
    """Mixes recent states so that the steps that led to them nearly cancel."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.states, self.steps = np.empty((_MEMORY, *shape)), np.empty((_MEMORY, shape[0] * shape[2]))
        self.inner, self.count = np.empty((_MEMORY, _MEMORY)), 0

    def forget(self, everything: bool = False) -> None:
        last = (self.count - 1) % _MEMORY
        self.count = 0 if everything else 1
        self.states[0], self.steps[0], self.inner[0, 0] = (
            self.states[last],
            self.steps[last],
            self.inner[last, last],
        )

    def mix(self, state: Array, step: Array) -> Array | None:
        slot, self.count = self.count % _MEMORY, self.count + 1
        used = min(self.count, _MEMORY)
        self.states[slot], self.steps[slot] = state, step.ravel()
        self.inner[slot, :used] = self.inner[:used, slot] = self.steps[:used] @ self.steps[slot]
        self.inner[slot, slot] *= 1 + 1e-8
        if used < 2 or not self.inner[slot, slot] > 1e-290:
            return None
        try:
            mixture = np.linalg.solve(self.inner[:used, :used], np.full(used, self.inner[slot, slot]))
        except np.linalg.LinAlgError:
            return None
        return ((mixture / mixture.sum()) @ self.states[:used].reshape(used, -1)).reshape(state.shape)
