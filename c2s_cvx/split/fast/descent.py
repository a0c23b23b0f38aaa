"""Monotone descent on Eq. 2: cheap sweeps, with mixing of topics and Newton steps wherever those pay."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.split.fast import kernels
from c2s_cvx.split.newton import Expansion, is_affordable, newton_trials
from c2s_cvx.split.problem import SplitProblem

_LEAST_PRICE = 2.5  # of a Newton step, in sweeps: its line search evaluates the point again
# Before a Newton step, sweeps must have taken this many times as long as it will. Most solves end sooner.
_FIRST_WAIT, _WAIT_AFTER_FAILURE = 3.0, 2.0
_FINE = 1e-6  # from this accuracy on, a descent may end with Newton steps
_CHEAP_NEWTON = 15  # about the sweeps that a finish takes without a Newton step
_WORTHWHILE_MIXING = 0.3  # of what the last sweep gained: for less, the sweeps' memory is not given up
_LEAST_MIXING = 1e-5  # of the blocks' cost, for the same reason: near the end that memory is worth most
_MIXING_PAUSE = 4  # sweeps that a mixing needs to take effect. Each one that does not pay doubles the pause.


class ReducedPoint(NamedTuple):
    """A point with its objective. What `value` has beyond the loss and the blocks' `cost` is η‖H‖²."""

    W: Array
    H: Array
    weights: Array  # the slope of each block's cost in Σ|w|^p, as (views, topics); infinite out of use
    value: float
    loss: float
    cost: float
    noise: float  # the rounding error that `value` may carry
    state: Any  # what the sweeps need beside

    @property
    def used(self) -> np.ndarray:
        """Which blocks are in use, as (views, topics)."""
        return self.weights < np.inf


class ReducedDescent(ABC):
    """Each `step` makes one sweep and moves `point`, never upwards by more than rounding.

    H and B follow W. If B is given, it and H are held, and this is the convex subproblem in A.
    Mixing and Newton steps are tried less often the less they pay.
    """

    def __init__(self, problem: SplitProblem, W: Array, H: Array, B: Array | None = None) -> None:
        self.problem = problem
        self.penalty = penalty = problem.penalty
        self.B = B
        # For the kernels. Where B is free, they write each point's weights to a copy of these.
        self.model = penalty.ends, (float(penalty.p), penalty.r, penalty.gamma, penalty.eta), B is None
        self.weights = np.empty((len(H), problem.n_views)) if B is None else penalty.weights(B).T.copy()
        self.sweeps = 0
        self.gain = 0.0  # of the last step
        self.block_gain = np.inf  # about what solving for W alone would gain, where the sweeps can tell
        self.spent = 0.0  # an estimate of the last step's nanoseconds
        self.next_mixing = 0
        self.mixing_pause = _MIXING_PAUSE // 2
        self.newton_wait = _FIRST_WAIT
        self.jump(self.at(W, H))

    @abstractmethod
    def at(self, W: Array, H: Array) -> ReducedPoint:
        """Evaluate W, with a free H moved towards its best from this guess, and balanced."""

    @abstractmethod
    def jump(self, point: ReducedPoint) -> None:
        """Go on from another point, and forget the path."""
        self.point = point

    @abstractmethod
    def expansion(self) -> Expansion:
        """The loss to second order about the point."""

    @abstractmethod
    def sweep(self) -> ReducedPoint:
        """A point that is no higher but for rounding."""

    @abstractmethod
    def nanoseconds(self, entries: int) -> tuple[float, float]:
        """Roughly how long a sweep and a Newton step take, with this many non-zero entries in W."""

    def step(self, accuracy: float = 0.0) -> ReducedPoint:
        """A sweep. If it gains less than `accuracy`, a cheap Newton step sees whether it is only crawling."""
        before = self.point.value
        if self.B is None and self.sweeps >= self.next_mixing:
            self.mix()
        self.point = self.sweep()
        self.gain = before - self.point.value
        self.sweeps += 1
        entries = int(np.count_nonzero(self.point.W))
        self.spent, newton_nanoseconds = self.nanoseconds(entries)
        price = max(newton_nanoseconds / self.spent, _LEAST_PRICE)
        self.newton_wait -= 1 / price
        may_crawl = self.gain / (before or 1.0) < accuracy < _FINE and price < _CHEAP_NEWTON
        if (self.newton_wait < 0 or may_crawl) and is_affordable(entries, self.point.H):
            self.newton()
            gain = before - self.point.value
            pays = gain > (1 + price) * self.gain + self.point.noise
            self.newton_wait = 1.5 / price if pays else _WAIT_AFTER_FAILURE  # two sweeps, if it pays
            self.gain = gain
            self.spent *= 1 + price
        elif 0 < accuracy < _FINE and price >= _CHEAP_NEWTON:
            self.gain = min(self.gain, self.block_gain)  # the certificate asks about one block at a time
        return self.point

    def newton(self) -> None:
        """A Newton step on the non-zero entries, halved until it is no worse."""
        point = self.point
        trials = (self.at(W, H) for W, H in newton_trials(self.expansion(), self.penalty, self.B))
        self.jump(next((trial for trial in trials if trial.value <= point.value + point.noise), point))

    def mix(self) -> None:
        """Move to W M and M⁻¹ H for a lower penalty. That keeps Θ, so sweeps only crawl that way."""
        point = self.point
        columns, H = point.W.T.copy(), point.H.copy()
        kernels.mix(columns, H, *self.model[:2])
        saving = point.value - point.loss - self.penalty.reduced(*self.penalty.balance(columns.T, H))
        pays = saving > max(_WORTHWHILE_MIXING * self.gain, _LEAST_MIXING * point.cost) + point.noise
        self.mixing_pause = _MIXING_PAUSE if pays else 2 * self.mixing_pause
        self.next_mixing = self.sweeps + self.mixing_pause
        if pays:
            kernels.mix(columns, H, *self.model[:2])  # a second pass then saves more sweeps than it costs
            self.jump(self.at(*self.penalty.balance(columns.T, H)))

    def gap(self) -> float:
        """About the duality gap of the subproblem in A, at the point's own residual."""
        gradient = -2 * self.point.H @ self.expansion().residuals
        return kernels.penalise(self.point.W.T.copy(), *self.model, self.weights, gradient)[1]
