"""Proximal Newton descent on the reduced problem, over a working set of features."""

import math

import numpy as np

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.solvers.three_level import feature_kernels
from c2s_cvx.convex.solvers.three_level.local_model import LocalModel
from c2s_cvx.convex.solvers.three_level.reduced import Reduced
from c2s_cvx.convex.solvers.three_level.shape import ThreeLevels
from c2s_cvx.convex.terms import Point

_ALL_FEATURES = 64  # up to here, choosing a working set costs more than it saves
_NEARLY_ACTIVE = 0.9
_CHEAP_HESSIAN = 5_000  # entries of the compressed rows
_FAST_PROGRESS = 0.04  # while a step cuts the error to this share, a costly Hessian is kept
# The sweeps' reduction: never rougher than the first, and with an old Hessian never finer than the second.
_ROUGHEST, _FINEST_REUSED = 0.03, 0.003
_TOLERANCE_SHARE = 0.1  # nor finer than would bring the error to this share of the tolerance
_ALREADY_OPTIMAL = 1e-9
_PROGRESS, _MAX_IDLE = 1e-10, 4  # steps in a row that gain less than this share of the objective
_ROUNDING = 1e-14
_SUFFICIENT, _GOOD = 0.01, 0.5  # shares of the promised decrease
_BACKTRACK, _MAX_BACKTRACKS = 0.3, 20
_FIRST_DAMPING, _DAMPING_AFTER_FAILURE, _LEAST_DAMPING = 0.3, 1e-3, 1e-9
_DAMPING_RISE, _DAMPING_FALL = 3, 20


class Descent:
    """The current [θ, P], as `shared`, and the steps that improve it."""

    negative_gradient: Array

    def __init__(self, levels: ThreeLevels, reduced: Reduced, start: Point | None) -> None:
        self.levels, self.reduced, d = levels, reduced, len(levels.scales)
        self.strength, self.ridge = levels.task_term.strength, float(levels.task_term.ridge)
        self.shared = np.zeros((d, 1 + reduced.n_attributes)) if start is None else levels.shared(start)
        self.scores, self.every_feature = np.empty(d), np.arange(d)
        self.damping, self.cold = _FIRST_DAMPING, start is None
        self.objective = self.estimate = self.promised = math.inf
        self.model: LocalModel | None = None

    @property
    def is_stuck(self) -> bool:
        """Whether the last model was too ill-conditioned for sweeps."""
        return self.model is not None and self.model.is_stuck

    def answer(self) -> Point:
        """The current point, with the best U."""
        return self.levels.point(self.shared, self.reduced.user_weights())

    def begin(self) -> None:
        """Evaluate on freshly loaded rows."""
        if self.cold:
            # A first step with U = 0 explains what users share, so far fewer tasks ever need rotating.
            self.cold = False
            self._evaluate(self.shared, math.inf)
            if self.estimate > _ALREADY_OPTIMAL * self.objective or self.levels.is_free:
                self.shared = self._propose(None, reuse=False)[0]
        self._evaluate(self.shared, self.strength)
        self.promised = math.inf if self.levels.is_free else 0.0

    def run(self, tol: float, limit: int, history: list[float], scale: float | None = None) -> bool:
        """Step until the estimated gap is `tol` of `scale` (by default the objective); False if stalled.

        Appends the objective to `history` after each step, and stops when that holds more than `limit`.
        """
        best, idle, previous = math.inf, 0, 0.0
        while True:
            size = scale or self.objective
            # The estimate cannot see free weights; for them, go by what the last step promised.
            error = self.estimate + self.promised if self.levels.is_free else self.estimate
            if error <= tol * size or not size or len(history) > limit:
                return True
            if idle == _MAX_IDLE or self.is_stuck:
                return False
            relative, before = error / size, self.objective
            costly = self.reduced.entries > _CHEAP_HESSIAN
            reuse = costly and error < _FAST_PROGRESS * previous and self._covers_violations()
            # Newton's method squares the error at best.
            reduction = max(
                min(_ROUGHEST, relative), _TOLERANCE_SHARE * tol / relative, _FINEST_REUSED * reuse
            )
            if not self._step(reduction**2, reuse):
                return False
            history.append(self.objective)
            idle = 0 if error < 0.8 * best or before - self.objective > _PROGRESS * size else idle + 1
            previous, best = error, min(best, error)

    def _evaluate(self, shared: Array, strength: float) -> None:
        loss, user_penalty, self.negative_gradient = self.reduced.evaluate(shared, strength, self.ridge)
        self.penalty, self.estimate = feature_kernels.assess(
            shared, self.negative_gradient, self.levels.penalties, loss, user_penalty, self.scores
        )
        self.objective = loss + user_penalty + self.penalty

    def _step(self, reduction: float, reuse: bool) -> bool:
        before, origin = self.objective, self.shared
        if not 0 <= before < math.inf:
            return False
        proposal, self.promised = self._propose(reduction, reuse)
        noise = _ROUNDING * (before + math.sqrt(before * self.reduced.loss_at_zero))
        trial, length = proposal, 1.0
        for _ in range(_MAX_BACKTRACKS):
            self._evaluate(trial, self.strength)
            gained = before - self.objective
            if gained >= _SUFFICIENT * length * self.promised - noise:
                # As in a trust region: the better the model predicted, the less it is damped.
                if length < 1:
                    self.damping = min(
                        1.0, max(self.damping * _DAMPING_RISE / length, _DAMPING_AFTER_FAILURE)
                    )
                elif gained >= _GOOD * self.promised - noise:
                    self.damping = max(self.damping / _DAMPING_FALL, _LEAST_DAMPING)
                self.shared = trial
                return True
            length *= _BACKTRACK
            trial = origin + length * (proposal - origin)
        self._evaluate(origin, self.strength)
        return False

    def _covers_violations(self) -> bool:
        violating = self.scores > 1
        return self.model is not None and violating[self.model.hessian.features].sum() == violating.sum()

    def _working_set(self) -> Indices:
        """The features in use, and as many again of those closest to entering."""
        if len(self.scores) <= _ALL_FEATURES:
            return self.every_feature
        used, close = int((self.scores == np.inf).sum()), int((self.scores > _NEARLY_ACTIVE).sum())
        size = max(1, min(close, used + max(used, _ALL_FEATURES)))
        return np.sort(np.argpartition(-self.scores, size - 1)[:size])

    def _propose(self, reduction: float | None, reuse: bool) -> tuple[Array, float]:
        """The minimiser of the local model, and the decrease it promises."""
        if self.model is None or not reuse:
            features = self._working_set()
            if self.model is None or self.model.size != len(features):
                self.model = None  # free the old Hessian first
                self.model = LocalModel(self.reduced, len(features))
            self.model.refresh(features, self.damping)
        proposal, value = self.model.minimise(
            self.shared, self.negative_gradient, self.levels.penalties, reduction
        )
        return proposal, max(self.penalty - value, 0.0)
