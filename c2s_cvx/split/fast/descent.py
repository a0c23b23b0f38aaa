"""Coordinate descent with Anderson extrapolation and occasional Newton steps."""

import numpy as np

from c2s_cvx._support.anderson import Anderson
from c2s_cvx._support.validation import Array
from c2s_cvx.split.fast.newton import sweeps_per_newton_step
from c2s_cvx.split.fast.reduced import Iterate, ReducedObjective

_MEMORY, _ANDERSON_RIDGE = 6, 1e-8
_MOMENTUM = 0.9
_REFRESH = 200  # sweeps after which the state is recomputed, since extrapolation gathers rounding error


class Descent:
    """Each `step` makes one sweep and moves `point`, never upwards by more than rounding.

    Mixing and Newton steps are tried less often the less they pay. `eager` starts with a Newton step.
    """

    def __init__(self, reduced: ReducedObjective, point: Iterate, eager: bool = False) -> None:
        self.reduced, self.free = reduced, reduced.H is None
        self.anderson = Anderson(point.state.size, point.state[:, 0].size, _MEMORY, _ANDERSON_RIDGE)
        self.sweeps, self.gain, self.gap = 0, 0.0, np.inf  # the last step's gain and estimated gap
        self.next_mixing, self.mixing_pause = 0, 1
        self.newton_debt = 0.0 if eager else 3.0  # Newton steps' worth of sweeps due before the next one
        self.price = np.inf  # of a Newton step, in sweeps
        self.restart(point)

    def restart(self, point: Iterate) -> None:
        """Go on from another point, with no memory of the path so far."""
        self.point = point
        self.previous: Array | None = None
        self.anderson.forget()

    def step(self) -> Iterate:
        if self.sweeps % _REFRESH == _REFRESH - 1:
            self.restart(self.reduced.at(self.point.W))
        before = self.point.value
        if self.free and self.sweeps >= self.next_mixing:
            self._mix()
        self._sweep()
        self.sweeps, self.gain = self.sweeps + 1, before - self.point.value
        if self.sweeps % 4 == 1:
            self.price = sweeps_per_newton_step(self.reduced.model, self.point.state[:, 0])
        self.newton_debt -= 1 / self.price
        if self.newton_debt < 0:
            self.newton()
        return self.point

    def newton(self) -> None:
        """Add a Newton step to the last sweep, unless there are too many entries for one."""
        if self.price < np.inf and self.previous is not None:
            reached = self.reduced.newton(self.point)
            gain = self.point.value - reached.value
            self.newton_debt = 1.5 / self.price if gain > self.price * self.gain + self.point.noise else 2.0
            self.gain += gain
            self.restart(reached)

    def _mix(self) -> None:
        point, mixed = self.point, self.reduced.mixed(self.point)
        pays = point.value - mixed.value > max(self.gain, 1e-5 * point.cost) + point.noise
        self.mixing_pause = 1 if pays else 3 * self.mixing_pause
        self.next_mixing = self.sweeps + self.mixing_pause
        if pays:
            self.restart(mixed)

    def _sweep(self) -> None:
        reduced, point, trial = self.reduced, self.point, None
        state, decrease, self.gap = reduced.sweep(point)
        bar = point.value - decrease + point.noise
        proposal = self.anderson.propose(state, (state[:, 0] - point.state[:, 0]) * reduced.metric)
        if proposal is not None:
            trial = reduced.extrapolated(proposal, state, bar)
        if trial is None and self.free and self.previous is not None:
            # Anderson's method is drawn to saddles; momentum carries the point away from them.
            trial = reduced.extrapolated(state + _MOMENTUM * (state - self.previous), state, bar)
        self.point, self.previous = trial or reduced.evaluate(state), state
