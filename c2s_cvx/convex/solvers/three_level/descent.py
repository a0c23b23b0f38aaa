"""Proximal Newton descent on the reduced problem, over a working set of features."""

import math
from typing import Any

import numpy as np

from c2s_cvx._support.compiled import Fields
from c2s_cvx._support.threads import LONG_WORK, spread
from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.solvers.fixed_point import sweep_orders
from c2s_cvx.convex.solvers.loop import PROGRESS, ROUGH, SHARPER
from c2s_cvx.convex.solvers.three_level.feature_kernels import MEMORY, assess, sweep
from c2s_cvx.convex.solvers.three_level.shape import ThreeLevels
from c2s_cvx.convex.solvers.working_set import choose_features

_ALL_FEATURES = 64  # up to here, choosing a working set costs more than it saves
_CHEAP_HESSIAN = 5_000  # entries of the compressed rows: up to here each step takes a new one
_FAST_PROGRESS = 0.04  # while a step cuts the error to this share, a costly Hessian may be kept
_FINEST_REUSED = 0.003  # the sweeps' reduction with an old Hessian
_TOLERANCE_SHARE = 0.1  # sweeps never aim below this share of the tolerance
_FIRST_SWEEPS = 30  # of the step with U = 0, which need only be rough
_MAX_IDLE = 4
_ROUNDING = 1e-14  # of the objective, which the compressed rows give with cancellation

# Armijo's line search, and the damping of the Hessian as in a trust region.
_SUFFICIENT = 0.01  # of the promised decrease
_GOOD = 0.5
_BACKTRACK = 0.3
_MAX_BACKTRACKS = 20
_FIRST_DAMPING = 0.3
_DAMPING_AFTER_FAILURE = 1e-3
_LEAST_DAMPING = 1e-9
_DAMPING_RISE = 3
_DAMPING_FALL = 20

# Operations: in one kernel call, which Ctrl-C has to wait for; and in a feature's proximal step.
_CALL_WORK = 10**9
_FEATURE_WORK = 200
_ATTRIBUTE_WORK = 20
# Sweeps may go on for about as long as the splitting would take: its overhead, and some passes.
_SPLITTING_WORK = 3 * 10**7
_SPLITTING_PASSES = 1000
_MIN_SWEEPS = 300
# Features that share an attribute's few rows are alike: one more order of sweep for this many per row.
_CROWD = 10
_MAX_TURNS = 16


class Descent:
    """The current [θ, P], as `shared`, and the steps that improve it. `reduced` has the rows.

    After `run`, `estimate` is of the gap, `is_stalled` says that steps no longer help, and `is_stuck` that
    the last model was too ill-conditioned for sweeps.
    """

    def __init__(self, levels: ThreeLevels, reduced: Any, start: Point | None) -> None:
        self.levels = levels
        self.reduced = reduced
        self.ridge = levels.task_term.ridge
        width = len(levels.scales)
        self.shared = np.zeros((width, 1 + levels.n_attributes)) if start is None else levels.shared(start)
        self.is_cold = start is None
        self.scores = np.empty(width)
        self.damping = _FIRST_DAMPING
        self.model: _LocalModel | None = None

    def answer(self) -> Point:
        """The current point, with the best U."""
        return self.levels.point(self.shared, self.reduced.user_weights())

    def run(self, tol: float, limit: int, scale: float = 0.0) -> list[float]:
        """Take up to `limit` steps, until the estimated gap is `tol` of `scale` (by default the objective).

        Returns the objective at the start and after each step.
        """
        strength = self.levels.task_term.strength
        if self.is_cold:
            # A first step with U = 0 explains what users share, so far fewer tasks ever need rotating.
            self.is_cold = False
            self._evaluate(math.inf)
            if self.estimate > PROGRESS * self.objective or self.levels.is_free:
                self._propose(ROUGH, sweeps=_FIRST_SWEEPS)
        self._evaluate(strength)
        history = [self.objective]
        self.is_stuck = self.is_stalled = False
        least = promised = math.inf
        previous = idle = 0.0
        while not self.is_stalled:
            size = scale or self.objective
            # The estimate cannot see free weights; for them, go by what the last step promised.
            error = self.estimate + promised if self.levels.is_free else self.estimate
            if error <= tol * size or not size or len(history) > limit:
                break
            # Newton's method squares the error at best.
            reduction = max(min(ROUGH, error / size), _TOLERANCE_SHARE * tol * size / error)
            origin = self.shared
            value = self._propose(reduction, may_reuse=error < _FAST_PROGRESS * previous)
            promised = max(self.penalty - value, 0.0)
            has_moved = self._search(origin, promised, strength)
            has_gained = error < SHARPER * least or history[-1] - self.objective > PROGRESS * size
            idle = 0 if has_gained else idle + 1
            self.is_stalled = idle == _MAX_IDLE or self.is_stuck or not has_moved
            history.append(self.objective)
            previous = error
            least = min(least, error)
        return history

    def _evaluate(self, strength: float) -> None:
        """Take the objective with U at this strength, the penalty of [θ, P], and an estimate of the gap."""
        loss, user_penalty, slopes = self.reduced.evaluate(self.shared, strength, self.ridge)
        self.slopes = slopes.T.copy()
        self.objective, self.penalty, self.estimate = assess(
            self.shared, self.slopes, self.levels.penalties, loss, user_penalty, self.scores
        )

    def _propose(self, reduction: float, sweeps: int = 0, may_reuse: bool = False) -> float:
        """Move `shared` from the point last evaluated to the local model's minimiser. Returns its value."""
        model = self.model
        if (
            may_reuse
            and model is not None
            and self.reduced.entries > _CHEAP_HESSIAN
            and np.sum(self.scores[model.features] > 1) == np.sum(self.scores > 1)
        ):
            reduction = max(reduction, _FINEST_REUSED)
        else:
            if model is None or len(self.scores) > _ALL_FEATURES:
                model = self.model = None  # free the old Hessian first
                [features] = choose_features(self.scores, _ALL_FEATURES).nonzero()
                model = self.model = _LocalModel(self.reduced, features)
            self.reduced.curvature(self.damping, model.hessian)
        fields = self.shared, self.slopes, self.levels.penalties
        self.shared = self.shared.copy()
        value, self.is_stuck = model.minimise(fields, self.shared, reduction**2, sweeps or model.budget)
        return value

    def _search(self, origin: Array, promised: float, strength: float) -> bool:
        """Come back towards `origin` until the objective has fallen enough, and say whether it has."""
        before = self.objective
        noise = _ROUNDING * (before + abs(before * self.reduced.loss_at_zero) ** 0.5)
        length = 1.0
        for _ in range(_MAX_BACKTRACKS):
            self._evaluate(strength)
            if before - self.objective >= _SUFFICIENT * length * promised - noise:
                break
            length *= _BACKTRACK
            self.shared = origin + _BACKTRACK * (self.shared - origin)
        else:
            self.shared = origin
            self._evaluate(strength)
            return False
        if length < 1:
            self.damping = min(1.0, max(self.damping * _DAMPING_RISE / length, _DAMPING_AFTER_FAILURE))
        elif before - self.objective >= _GOOD * promised - noise:
            self.damping = max(self.damping / _DAMPING_FALL, _LEAST_DAMPING)
        return True


class _LocalModel:
    """Space for the Hessian on some features, as Gram matrices or as their factor, whichever is smaller."""

    def __init__(self, reduced: Any, features: Indices) -> None:
        size = len(features)
        count = reduced.n_attributes
        is_gram = size * count <= reduced.n_slots
        width = size * count if is_gram else reduced.n_slots
        starts = np.arange(0, width + 1, size) if is_gram else reduced.attribute_slots
        self.hessian = np.empty((size, width)), starts, is_gram, features
        self.features = features
        orders = sweep_orders(size, min(max(size * count // (_CROWD * reduced.n_slots), 1), _MAX_TURNS))
        self.space = (
            np.empty((MEMORY + 2, size * (count + 1) + width)),  # past states, the current one and a trial
            np.empty((MEMORY, size, count)),  # the past moves
            np.empty((MEMORY + 1, MEMORY)),  # their Gram matrix, and their weights
            np.empty((2, max(size, count))),  # each feature's largest curvature, and one feature's values
            orders,
        )
        sweep_work = orders.size * (width + _FEATURE_WORK + _ATTRIBUTE_WORK * count)
        splitting_work = _SPLITTING_WORK + _SPLITTING_PASSES * (
            reduced.entries + _ATTRIBUTE_WORK * count * size
        )
        self.budget = max(splitting_work // sweep_work, _MIN_SWEEPS)
        self.sweeps_per_call = 1 + _CALL_WORK // sweep_work
        self.is_long = sweep_work > LONG_WORK

    def minimise(self, model: Fields, shared: Array, target: float, sweeps: int) -> tuple[float, bool]:
        """Move `shared` until the sweeps' squared movement has fallen to the share `target`.

        Returns the model's value, and whether the `sweeps` ran out first.
        """
        for first in range(0, sweeps, self.sweeps_per_call):
            these = first, min(first + self.sweeps_per_call, sweeps)
            [(movement, target, value)] = spread(
                sweep, [these], self.hessian, model, self.space, target, shared, long=self.is_long
            )
            if not movement > target:
                return value, False
        return value, True
