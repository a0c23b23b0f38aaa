"""Monotone descent: cheap sweeps, with mixing of topics and Newton steps wherever those pay."""

from typing import Any

import numpy as np

from c2s_cvx.split.fast.reduced import ReducedObjective

_SWEEPS_PER_PRICING, _LEAST_PRICE = 4, 2.5
# Before a Newton step, sweeps must have taken this many times as long as it will.
_FIRST_WAIT, _WAIT_AFTER_FAILURE = 3.0, 2.0
_WORTHWHILE_MIXING, _WORTHWHILE_GAIN = 1e-5, 0.3  # of the blocks' cost, and of what the last sweep gained
_MIXING_PAUSE = 4  # sweeps that a mixing needs to take effect. Each one that does not pay doubles the pause.


class Descent:
    """Each `step` makes one sweep and moves `point`, never upwards by more than rounding.

    Mixing and Newton steps are tried less often the less they pay. `eager` starts with a Newton step.
    """

    def __init__(self, objective: ReducedObjective, point: Any, eager: bool = False) -> None:
        self.objective, self.point, self.sweeper = objective, point, objective.sweeper()
        self.sweeps, self.gain, self.gap = 0, 0.0, np.inf  # the last step's gain and estimated gap
        self.block_gain = np.inf  # an estimate of what solving for one block would gain
        self.next_mixing, self.mixing_pause = 0, _MIXING_PAUSE // 2
        self.newton_wait = 0.0 if eager else _FIRST_WAIT
        self.price = np.inf  # of a Newton step, in sweeps
        self.sweep_nanoseconds = 0.0  # an estimate
        self.nanoseconds = 0.0  # of the steps that the caller has yet to count
        self.has_swept = False  # since the last jump or Newton step

    def restart(self, point: Any, nearby: bool = False) -> None:
        """Go on from another point."""
        self.point, self.has_swept, self.block_gain = point, False, np.inf
        self.sweeper.forget(nearby)

    def step(self) -> Any:
        before = self.point.value
        if self.objective.H is None and self.sweeps >= self.next_mixing:
            self._mix()
        self.point, self.gap, self.block_gain = self.sweeper.sweep(self.point)
        self.gain, self.has_swept = before - self.point.value, True
        if self.sweeps % _SWEEPS_PER_PRICING == 0:
            self.sweep_nanoseconds, newton_nanoseconds = self.objective.nanoseconds(self.point)
            self.price = max(newton_nanoseconds / self.sweep_nanoseconds, _LEAST_PRICE)
        self.sweeps += 1
        self.nanoseconds += self.sweep_nanoseconds
        self.newton_wait -= 1 / self.price
        if self.newton_wait < 0:
            self.newton()
        return self.point

    def newton(self) -> None:
        """Add a Newton step to the last sweep, unless there are too many entries for one."""
        if self.price < np.inf and self.has_swept:
            reached = self.objective.newton(self.point)
            gain = self.point.value - reached.value
            pays = gain > self.price * self.gain + self.point.noise
            self.newton_wait = 1.5 / self.price if pays else _WAIT_AFTER_FAILURE  # two sweeps, if it pays
            self.gain += gain
            self.nanoseconds += self.price * self.sweep_nanoseconds
            self.restart(reached, nearby=True)

    def _mix(self) -> None:
        point, mixed = self.point, self.objective.mixed(self.point)
        least = max(_WORTHWHILE_GAIN * self.gain, _WORTHWHILE_MIXING * point.cost)
        pays = point.value - mixed.value > least + point.noise
        self.mixing_pause = _MIXING_PAUSE if pays else 2 * self.mixing_pause
        self.next_mixing = self.sweeps + self.mixing_pause
        if pays:
            self.restart(mixed)
