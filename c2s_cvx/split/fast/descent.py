"""Monotone descent on Eq. 2: cheap sweeps, with mixing of topics and Newton steps wherever those pay."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from c2s_cvx._support.compiled import kernel, lean_kernel, lean_subroutine
from c2s_cvx._support.sums import dot
from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.split.newton import Expansion, is_affordable, newton_trials
from c2s_cvx.split.penalty import Pair
from c2s_cvx.split.problem import SplitProblem

Model = tuple[Indices, float, float, float, float, bool]  # the views' ends, p, r, γ, η, and whether B is free

_LEAST_PRICE = 2.5  # of a Newton step, in sweeps: its line search evaluates the point again
# Before a Newton step, sweeps must have taken this many times as long as it will. Most solves end sooner.
_FIRST_WAIT, _WAIT_AFTER_FAILURE = 3.0, 2.0
_FINE = 1e-6  # from this accuracy on, a descent may end with Newton steps
_CHEAP_NEWTON = 4  # in sweeps: a dearer step seldom saves its price at the end
_WORTHWHILE_MIXING = 0.3  # of what the last sweep gained: for less, the sweeps' memory is not given up
_LEAST_MIXING = 1e-5  # of the blocks' cost, for the same reason: near the end that memory is worth most
_MIXING_PAUSE = 4  # sweeps that a mixing needs to take effect. Each that does not pay doubles the pause.
# The search along a mixing tries 0, then ever nearer to either side of the best, and ends on the best.
_OFFSETS = (0.0, 0.25, -0.25, 0.1, -0.1, 0.04, -0.04, 0.015, -0.015, 0.0)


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

    patience: int  # gaps in a row that are not the smallest yet, after which rounding has won

    def __init__(self, problem: SplitProblem, W: Array, H: Array, B: Array | None = None) -> None:
        self.problem = problem
        self.penalty = penalty = problem.penalty
        self.B = B
        self.model: Model = penalty.ends, float(penalty.p), penalty.r, penalty.gamma, penalty.eta, B is None
        # Where B is free, the kernels write each point's weights to a copy of these.
        self.weights = np.empty((len(H), problem.n_views)) if B is None else penalty.weights(B).T.copy()
        self.sweeps = 0
        self.gain = 0.0  # of the last step
        self.spent = 0.0  # an estimate of the last step's nanoseconds
        self.next_mixing = 0
        self.mixing_pause = _MIXING_PAUSE // 2
        self.newton_wait = _FIRST_WAIT
        self.jump(self.at(W, H))

    @abstractmethod
    def at(self, W: Array, H: Array) -> ReducedPoint:
        """Evaluate a point. If B is free it is balanced first, and H may be fitted again."""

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
        return self.point

    def take_first(self, trials: Iterable[Pair]) -> None:
        """Jump to the first of these points that is no worse, if there is one."""
        for W, H in trials:
            trial = self.at(W, H)
            if trial.value <= self.point.value + self.point.noise:
                return self.jump(trial)

    def newton(self) -> None:
        """A Newton step on the non-zero entries, halved until it is no worse."""
        self.take_first(newton_trials(self.expansion(), self.penalty, self.B))

    def mix(self) -> None:
        """Move to W M and M⁻¹ H for a lower penalty. That keeps Θ, so sweeps only crawl that way."""
        point = self.point
        W, H = self._mixed(point.W, point.H)
        saving = point.value - point.loss - self.penalty.reduced(W, H)
        pays = saving > max(_WORTHWHILE_MIXING * self.gain, _LEAST_MIXING * point.cost) + point.noise
        self.mixing_pause = _MIXING_PAUSE if pays else 2 * self.mixing_pause
        self.next_mixing = self.sweeps + self.mixing_pause
        if pays:
            self.jump(self.at(*self._mixed(W, H)))  # a second pass then saves more sweeps than it costs

    def _mixed(self, W: Array, H: Array) -> Pair:
        topics = np.concatenate([W.T, H], axis=1).copy()
        _mix_pairs(topics, self.model)
        return self.penalty.balance(topics.T[: len(W)], topics[:, len(W) :])

    def gap(self) -> float:
        """About the duality gap of the subproblem in A, at the point's own residual."""
        gradient = -2 * self.point.H @ self.expansion().residuals
        return penalise(self.point.W.T.copy(), self.model, self.weights, gradient)[-1]


# In the kernels a topic is a row: its column of W, which its row of H may follow.


@lean_subroutine
def weigh_blocks(topic: Array, model: Model, weights: Array) -> float:
    """The cost of one topic's blocks. If B is free, `weights` gets the slope of each one's cost in Σ|w|^p.

    Otherwise it has that slope already, and the costs are linear.
    """
    ends, p, r, gamma, _, is_free = model
    cost = 0.0
    start = 0
    for view, end in enumerate(ends):
        mass = 0.0
        for i in range(np.uintp(start), np.uintp(end)):  # unsigned indices let the loop vectorise
            mass += abs(topic[i]) if p == 1 else topic[i] * topic[i]
        if is_free:  # the inverse of a smaller mass would overflow
            weights[view] = r / p * gamma * mass ** (r / p - 1) if mass > 1e-290 else np.inf
        if weights[view] < np.inf:
            cost += weights[view] * mass
        start = end
    return cost * p / r if is_free else cost


@lean_kernel
def penalise(topics: Array, model: Model, weights: Array, gradient: Array) -> tuple[float, float, float]:
    """Turn the loss's gradient into the objective's shortest subgradient.

    Returns the blocks' cost, η‖H‖², and about the duality gap of the subproblem in A.
    """
    ends, p, _, _, eta, _ = model
    cost = ridge = largest = squares = 0.0
    for k in range(len(topics)):
        topic = topics[k]
        cost += weigh_blocks(topic, model, weights[k])
        view = 0
        for i in range(ends[-1]):
            view += i == ends[view]
            weight = weights[k, view]
            slope = gradient[k, i]
            if weight == np.inf:
                slope = 0.0
            elif p == 2:
                slope += 2 * weight * topic[i]
            elif topic[i]:
                slope += math.copysign(weight, topic[i])
            else:
                slope -= min(max(slope, -weight), weight)
            gradient[k, i] = slope
            largest = max(largest, abs(slope) / weight)
            squares += slope * slope / weight
        for i in range(ends[-1], len(topic)):
            ridge += eta * topic[i] * topic[i]
            gradient[k, i] += 2 * eta * topic[i]
    return cost, ridge, largest * cost if p == 1 else squares / 4


@lean_subroutine
def _exchange(
    topic: Array, partner: Array, takes: float, gives: float, model: Model, weights: Array, mixed: Array
) -> float:
    """Write the topic once it takes a multiple of its partner's column and gives one of its own.

    Returns its penalty when balanced, up to a constant factor.
    """
    ends, _, r = model[:3]
    for i in range(ends[-1]):
        mixed[i] = topic[i] + takes * partner[i]
    for i in range(np.uintp(ends[-1]), np.uintp(len(topic))):
        mixed[i] = (topic[i] - gives * partner[i]) / (1 - gives * takes)
    h = mixed[ends[-1] :]
    return (weigh_blocks(mixed, model, weights) ** 2 * dot(h, h) ** r) ** (1 / (r + 2))


@kernel
def _mix_pairs(topics: Array, model: Model) -> None:
    """Search the rotation and both shears of each pair of topics in use for the least penalty."""
    ends = model[0]
    weights = np.empty(len(ends))
    mixed = np.empty((2, topics.shape[1]))
    for k in range(len(topics)):
        for other in range(k):
            one, two = topics[k], topics[other]
            h_one, h_two = one[ends[-1] :], two[ends[-1] :]
            unit = (dot(h_two, h_two) / dot(h_one, h_one)) ** 0.25
            for takes, gives in ((unit, -1 / unit), (unit, 0.0), (0.0, -1 / unit)):
                if not 0.0 < unit < np.inf:  # one of them is out of use
                    break
                best = centre = 0.0
                lowest = np.inf
                for turn, offset in enumerate(_OFFSETS):
                    if turn % 2:
                        centre = best
                    amount = centre + offset
                    value = _exchange(one, two, amount * takes, amount * gives, model, weights, mixed[0])
                    value += _exchange(two, one, amount * gives, amount * takes, model, weights, mixed[1])
                    if value < lowest:
                        best, lowest = amount, value
                for i in range(len(one)):
                    one[i] = mixed[0, i]
                    two[i] = mixed[1, i]
