"""One run from one start: descent, and a local search over which blocks and topics are in use."""

from itertools import chain

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.split.fast.descent import Descent
from c2s_cvx.split.fast.moves import Rays, sure_move, trial_moves
from c2s_cvx.split.fast.reduced import Iterate, in_use
from c2s_cvx.split.fast.working_sets import WorkingSet
from c2s_cvx.split.problem import SplitProblem

_TRIAL_SWEEPS = 30
_CHEAP_NEWTON = 5  # sweeps
_EARLY_PRUNING, _SWEEPS_PER_PRUNING = (4, 8, 14), 24  # when blocks not worth their cost are looked for
_DYING_SHARES = (1e-5, 1e-9, 1e-13)  # of the objective, below which a block's cost may be on its way to 0
_NANOSECONDS_PER_ENTRY = 200  # of W, to choose a working set; an entry of X costs a hundredth of that
_PROVISIONAL = 1e-4  # the accuracy worth having on a working set that may still grow


class Run:
    """A point on its way down, with its count of sweeps and its history."""

    def __init__(
        self, problem: SplitProblem, working_set: WorkingSet, start: tuple[Array, Array], max_iter: int
    ) -> None:
        self.problem, self.working_set, self.max_iter = problem, working_set, max_iter
        self.sweeps, self.nanoseconds, self.lowest = 0, 0.0, np.inf  # the time is an estimate
        self.history: list[tuple[float, float, float, float]] = []
        self.move_to(*start)

    @property
    def exhausted(self) -> bool:
        return self.sweeps >= self.max_iter

    @property
    def value(self) -> float:
        return self.descent.point.value

    def factors(self) -> tuple[Array, Array]:
        """The present (W, H), with a row of W for every feature."""
        W = np.zeros(self.problem.shape_of("W"))
        W[self.features] = self.descent.point.W
        return W, self.descent.point.H

    def move_to(self, W: Array, H: Array, eager: bool = False) -> None:
        """Go on from another point. `eager` starts with a Newton step."""
        self.working_set.cover(self.problem, W, H)
        self._descend_from(W, H, eager)

    def _descend_from(self, W: Array, H: Array, eager: bool = False) -> None:
        self.features, objective = self.working_set.features, self.working_set.objective(self.problem)
        self.descent = Descent(objective, objective.at(W[self.features], H), eager)
        self.nanoseconds += _NANOSECONDS_PER_ENTRY * (W.size + len(self.problem.rows.y) * len(W) / 100)
        self._record_point()

    def _widen(self) -> bool:
        """Move to a new working set if features outside this one want to enter."""
        if self.exhausted or len(self.features) == self.problem.n_features:
            return False
        W, H = self.factors()
        if self.working_set.cover(self.problem, W, H) or self.working_set.features is not self.features:
            self._descend_from(W, H)
            return True
        return False

    def record(self, loss: float, penalty_A: float, penalty_B: float, penalty_H: float) -> None:
        """Add a point to the history, unless it lies above the best so far."""
        if (value := loss + penalty_A + penalty_B + penalty_H) < self.lowest:
            self.history.append((loss, penalty_A, penalty_B, penalty_H))
            self.lowest = value

    def _record_point(self) -> None:
        point, p, q = self.descent.point, self.problem.p, self.problem.q
        share = point.cost / (p + q)
        self.record(point.loss, q * share, p * share, max(point.value - point.loss - point.cost, 0.0))

    def descend(self, accuracy: float, block_accuracy: float = 0.0) -> None:
        """Descend until a sweep gains less than `accuracy`, and no feature outside wants to enter.

        Where Newton steps are dear, it is enough that no block alone would gain `block_accuracy`.
        """
        before = np.inf
        while self.value < before * (1 - accuracy):
            before = self.value
            if len(self.features) < self.problem.n_features and accuracy < _PROVISIONAL:
                self._settle(_PROVISIONAL)
                self._widen()
            self._settle(accuracy, block_accuracy)
            if not self._widen():
                break

    def _step(self, descent: Descent) -> Iterate:
        point = descent.step()
        self.sweeps += 1
        self.nanoseconds, descent.nanoseconds = self.nanoseconds + descent.nanoseconds, 0.0
        return point

    def _settle(self, accuracy: float, block_accuracy: float = 0.0) -> None:
        descent, objective = self.descent, self.descent.objective
        while not self.exhausted:
            point = self._step(descent)
            enough = accuracy * abs(point.value) + point.noise
            if descent.gain <= enough and descent.price <= _CHEAP_NEWTON and accuracy <= _PROVISIONAL:
                descent.newton()  # on ill-conditioned data a sweep can gain little while far from the end
            self._record_point()
            is_stationary = (
                descent.block_gain < block_accuracy * point.value and descent.price > _CHEAP_NEWTON
            )
            if descent.gain <= enough or is_stationary:
                break
            if descent.sweeps in _EARLY_PRUNING or descent.sweeps % _SWEEPS_PER_PRUNING == 0:
                point = descent.point
                if moved := sure_move(objective, point, Rays(objective, point, revive=False)):
                    descent.restart(moved)

    def search(self, accuracy: float) -> None:
        """Descend, and jump to other blocks and topics for as long as that leads lower."""
        self.descend(accuracy)
        if self.value > self.problem.null_objective:
            self.move_to(np.zeros(self.problem.shape_of("W")), np.zeros(self.problem.shape_of("H")))
        for _ in range(20 + 5 * self.problem.n_views * self.problem.n_topics):
            if self.exhausted or not (lower := self._jump(accuracy)):
                break
            self.descent = Descent(self.descent.objective, lower)
            self.descend(accuracy)

    def _jump(self, accuracy: float) -> Iterate | None:
        """A lower point with other blocks in use, if one of the moves finds it."""
        objective, point = self.descent.objective, self.descent.point
        found = Rays(objective, point, revive=True)
        rival = point.value * (1 - 0.01 * accuracy) - point.noise
        trials = (
            self._trial(Descent(objective, objective.at(W, H)), rival)
            for W, H in trial_moves(objective.penalty, point, found)
        )
        for trial in chain([sure_move(objective, point, found)], trials):
            if trial and trial.value < rival and (in_use(trial) != in_use(point)).any():
                return trial
        return None

    def _trial(self, descent: Descent, rival: float) -> Iterate:
        """Descend until the rival value is beaten, or clearly will not be."""
        while descent.point.value >= rival and not self.exhausted:
            point = self._step(descent)
            if point.value - rival >= (_TRIAL_SWEEPS - descent.sweeps) * max(descent.gain, 0.0):
                break
        return descent.point

    def prune(self) -> None:
        """Zero the blocks that were still dying away when the descent ended, if that is no worse."""
        objective, point = self.descent.objective, self.descent.point
        costs = objective.penalty.costs(point.W)
        for share in _DYING_SHARES:
            dying = (costs > 0) & (costs <= share * point.value)
            if not dying.any():
                break
            trial = objective.at(objective.penalty.combine(point.W, ~dying), point.H)
            if trial.value <= point.value + point.noise:
                self.descent.restart(trial)
                break
