"""Proximal Newton descent on the reduced problem, over a working set of features."""

import math

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array, Indices
from c2s_cvx.convex.hierarchical import Blocks, HierarchicalProblem
from c2s_cvx.convex.solvers.three_level import feature_kernels
from c2s_cvx.convex.solvers.three_level.local_model import LocalModel
from c2s_cvx.convex.solvers.three_level.reduced import Reduced

_ALL_FEATURES = 64  # up to here, choosing a working set costs more than it saves
_CHEAP_HESSIAN = 5_000  # entries of the compressed rows


class Descent:
    """The current [θ, P] on a `Reduced`, and the steps that improve it."""

    pull: Array

    def __init__(self, problem: HierarchicalProblem, reduced: Reduced, start: Blocks | None) -> None:
        self.reduced, self.problem = reduced, problem
        d, level = problem.n_features, problem.free_level()
        common, attribute, self.strength = problem.lambdas
        self.free = level is not None
        self.penalties = reduced.scales[:, None] * (math.inf if level == 1 else common, attribute, 0.0)
        if problem.attribute_ridge is not None:
            self.penalties[:, 2] = problem.attribute_ridge * reduced.scales**2
        self.blocks = np.zeros((d, 1 + problem.n_attributes))
        if start is not None:
            self.move_to(start)
        self.scores, self.everything = np.empty(d), np.arange(d)
        self.damping, self.cold = 0.3, start is None
        self.objective = self.estimate = self.promised = math.inf
        self.model: LocalModel | None = None

    def move_to(self, point: Blocks) -> None:
        """Take θ and P from a point in the problem's own units."""
        self.blocks[:, 0], self.blocks[:, 1:] = point[0] * (self.penalties[:, 0] < np.inf), point[1]
        self.blocks /= self.reduced.scales[:, None]

    def answer(self) -> Blocks:
        """θ, P and U in the problem's own units."""
        return self.unscale(self.blocks, self.reduced.user_weights())

    def unscale(self, blocks: Array, users: Array) -> Blocks:
        """θ, P and U in the problem's own units, from [θ, P] and one row per task."""
        if (scales := self.problem.feature_scales) is not None:
            blocks, users = blocks * scales[:, None], users * scales
        return blocks[:, 0].copy(), blocks[:, 1:].copy(), users.T

    def begin(self) -> None:
        """Evaluate on freshly loaded rows."""
        if self.cold:
            # A first step with U = 0 explains what users share, so far fewer tasks ever need rotating.
            self.cold = False
            self._evaluate(self.blocks, math.inf)
            if self.estimate > 1e-9 * self.objective or self.free:
                self.blocks = self._propose(None, reuse=False)[0]
        self._evaluate(self.blocks, self.strength)
        self.promised = math.inf if self.free else 0.0

    def run(
        self, tol: float, floor: float, limit: int, history: list[float], scale: float | None = None
    ) -> bool:
        """Step until the estimated gap is `tol` of `scale` (by default the objective); False if stalled.

        Appends the objective to `history` after each step, and stops when that holds more than `limit`.
        """
        best, idle, previous = math.inf, 0, 0.0
        while True:
            size = scale or max(self.objective, floor)
            # The estimate cannot see unpenalised blocks; for them, go by what the last step promised.
            error = self.estimate + self.promised if self.free else self.estimate
            if error <= tol * size or not size or len(history) > limit:
                return True
            relative, before = error / size, self.objective
            # While the Hessian is costly and still gives fast progress, keep it.
            reuse = (
                self.reduced.rows.size > _CHEAP_HESSIAN
                and error < 0.04 * previous
                and self._covers_violations()
            )
            # Ask of the sweeps what Newton's method can deliver, and no more than the tolerance needs.
            previous, reduction = error, max(min(0.03, relative), 0.1 * tol / relative, 0.003 * reuse)
            if not self._step(reduction**2, reuse, floor):
                return False
            history.append(self.objective)
            idle = 0 if error < 0.8 * best or before - self.objective > 1e-10 * size else idle + 1
            best = min(best, error)
            if idle == 4:
                return False

    def _evaluate(self, blocks: Array, strength: float) -> None:
        loss, user_penalty, self.pull = self.reduced.evaluate(blocks, strength, self.problem.user_ridge)
        self.penalty, self.estimate = feature_kernels.assess(
            blocks, self.pull, self.penalties, loss, user_penalty, self.scores
        )
        self.objective = loss + user_penalty + self.penalty

    def _step(self, reduction: float, reuse: bool, floor: float) -> bool:
        before, origin = self.objective, self.blocks
        if not before < math.inf:
            return False
        proposal, self.promised = self._propose(reduction, reuse)
        noise = 1e-14 * (before + math.sqrt(before * floor / EPSILON))
        trial, length = proposal, 1.0
        for _ in range(20):
            self._evaluate(trial, self.strength)
            gained = before - self.objective
            if gained >= 1e-2 * length * self.promised - noise:
                # As in a trust region: the better the model predicted, the less it is damped.
                if length < 1:
                    self.damping = min(1.0, max(self.damping * 3 / length, 1e-3))
                elif gained >= 0.5 * self.promised - noise:
                    self.damping = max(self.damping / 20, 1e-9)
                self.blocks = trial
                return True
            length *= 0.3
            trial = origin + length * (proposal - origin)
        self._evaluate(origin, self.strength)
        return False

    def _covers_violations(self) -> bool:
        violating = self.scores > 1
        return self.model is not None and violating[self.model.features].sum() == violating.sum()

    def _working_set(self) -> Indices:
        """The features in use, and as many again of those closest to entering."""
        if len(self.scores) <= _ALL_FEATURES:
            return self.everything
        used, close = int((self.scores == np.inf).sum()), int((self.scores > 0.9).sum())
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
            self.blocks, self.pull, self.penalties, self.objective, reduction
        )
        return proposal, max(self.penalty - value, 0.0)
