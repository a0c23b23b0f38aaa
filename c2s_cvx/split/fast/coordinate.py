"""Descent on Gram matrices: H in closed form, and coordinate descent on W."""

import numpy as np

from c2s_cvx._support.anderson import Anderson
from c2s_cvx._support.validation import EPSILON, Array
from c2s_cvx.split.fast import kernels
from c2s_cvx.split.fast.grams import GramExpansion, GramIterate, Grams
from c2s_cvx.split.fast.reduced import ReducedObjective, Sweeper
from c2s_cvx.split.newton import STEP_LENGTHS, is_affordable, newton_step
from c2s_cvx.split.problem import SplitProblem

_MEMORY, _CONVEX_MEMORY, _ANDERSON_RIDGE = 6, 10, 1e-8  # a convex subproblem gains by a longer memory
_REFRESH = 200  # sweeps after which the state is recomputed, since extrapolation gathers rounding error


class GramObjective(ReducedObjective[GramIterate]):
    """The reduced objective under the squared loss, where a free H is eliminated."""

    def __init__(
        self, problem: SplitProblem, grams: Grams, H: Array | None = None, B: Array | None = None
    ) -> None:
        super().__init__(problem, H, B)
        self.grams = grams

    def at(self, W: Array, H: Array) -> GramIterate:
        return self.evaluate(self.grams.state(W))

    def evaluate(self, state: Array) -> GramIterate:
        grams, topics, free = self.grams, len(state), self.H is None
        H = np.empty((topics, len(grams.linear))) if self.H is None else self.H
        scales, weights = np.empty(topics), self.new_weights()
        fall, cost, magnitude = kernels.assess(
            state, grams.linear, grams.mean_diagonal, self.ends, self.constants, free, self.B is None,
            H, scales, weights,
        )  # fmt: skip
        # Charging the rounding error keeps a wild point, whose loss is all cancellation, from looking low.
        rounding = 4 * EPSILON * magnitude
        loss, noise = grams.constant - fall + rounding, 20 * EPSILON * grams.constant + rounding
        value = loss + (1 + free * self.penalty.r / 2) * cost  # once balanced, η‖H‖² is r/2 of the cost
        return GramIterate(value, loss, cost, noise, state, scales, weights, H)

    def expansion(self, point: GramIterate) -> GramExpansion:
        return GramExpansion(self.grams, self.penalty.view_of, point)

    def sweeper(self) -> "CoordinateSweeper":
        return CoordinateSweeper(self)

    def sweep(self, point: GramIterate) -> tuple[Array, float, float]:
        """The state after one sweep, the least it has gained, and an estimate of the subproblem's gap.

        A sweep works on the tangent of the concave block costs, which is the A subproblem at the best B.
        """
        grams, state = self.grams, np.empty(point.state.shape)
        decrease, largest, squares, collapsed = kernels.sweep(
            grams.matrices, grams.diagonals_by_feature, grams.linear, point.state, point.scales, point.H,
            point.weights, self.penalty.view_of, grams.order, self.penalty.p, state,
        )  # fmt: skip
        if collapsed:
            state = grams.state(state[:, 0].T)
        if self.penalty.p == 1:
            return state, decrease, largest * point.cost
        return state, decrease, (squares * point.cost) ** 0.5 if self.B is None else squares

    def transformed(self, point: GramIterate, mixing: Array) -> GramIterate:
        H = np.asarray(np.linalg.solve(mixing.T, point.H), np.float64)
        scales = self.penalty.balancing_scales(point.W @ mixing.T, H)
        state = (scales[:, None] * mixing * point.scales) @ point.state.reshape(len(mixing), -1)
        return self.evaluate(state.reshape(point.state.shape))

    def newton(self, point: GramIterate) -> GramIterate:
        expansion = self.expansion(point)
        step, _ = newton_step(
            expansion, self.penalty, point.weights, free_H=self.H is None, free_B=self.B is None
        )
        change = self.grams.state(step)
        trials = (self.evaluate(expansion.state + length * change) for length in STEP_LENGTHS)
        return next((trial for trial in trials if trial.value <= point.value + point.noise), point)

    def nanoseconds(self, point: GramIterate) -> tuple[float, float]:
        entries = int(np.count_nonzero(point.state[:, 0]))
        # As measured: a fixed overhead, and then the arithmetic.
        sweep = 1.5e5 + 0.25 * entries * point.state[0, 1:].size
        step = 5e5 + entries**2 * (15 + len(self.grams.linear)) + entries**3 / 60
        return sweep, step if is_affordable(entries, point.H) else np.inf


class CoordinateSweeper(Sweeper[GramIterate]):
    """Coordinate descent with Anderson extrapolation, or momentum where that fails."""

    def __init__(self, objective: GramObjective) -> None:
        self.objective, self.sweeps, self.metric = objective, 0, np.sqrt(objective.grams.mean_diagonal)
        size = objective.problem.n_topics * len(self.metric)
        memory = _MEMORY if objective.H is None else _CONVEX_MEMORY
        self.anderson = Anderson(size * (1 + len(objective.grams.diagonals)), size, memory, _ANDERSON_RIDGE)
        self.previous: Array | None = None
        self.changes = np.empty((objective.problem.n_topics, len(self.metric)))

    def forget(self, nearby: bool) -> None:
        self.previous = None
        self.anderson.forget()

    def sweep(self, point: GramIterate) -> tuple[GramIterate, float, float]:
        objective, trial = self.objective, None
        self.sweeps += 1
        if self.sweeps % _REFRESH == 0:
            point = objective.at(point.W, point.H)
            self.forget(nearby=True)
        state, decrease, gap = objective.sweep(point)
        bar = point.value - decrease + point.noise
        proposal = self.anderson.propose(state, (state[:, 0] - point.state[:, 0]) * self.metric)
        if proposal is not None:
            trial = self._accepted(proposal, state, bar)
        if trial is None and objective.H is None and self.previous is not None:
            # Anderson's method is drawn to saddles; momentum carries the point away from them.
            trial = self._accepted(2 * state - self.previous, state, bar)
        self.previous = state
        return trial or objective.evaluate(state), gap, decrease

    def _accepted(self, proposal: Array, swept: Array, bar: float) -> GramIterate | None:
        """The proposed state, held to the sweep's zeros and (for p = 1) signs, if it is under the bar."""
        if kernels.strays(proposal, swept, self.objective.penalty.p == 1, self.changes):
            kernels.add_to_state(self.objective.grams.matrices, proposal, self.changes)
        trial = self.objective.evaluate(proposal)
        return trial if trial.value <= bar else None
