"""Proximal Newton descent on the reduced problem, over a working set of features."""

import math

import numpy as np

from c2s_cvx.hierarchical.fast import feature_kernels
from c2s_cvx.hierarchical.fast.reduced import Reduced
from c2s_cvx.hierarchical.problem import Blocks, HierarchicalProblem
from c2s_cvx.validation import EPSILON, Array, Indices

_ALL_FEATURES = 64  # up to here, choosing a working set costs more than it saves
_CHEAP_HESSIAN = 5_000  # entries of the compressed rows
_MAX_INTERIOR_ENTRIES = 30_000_000


class Descent:
    """The current [θ, P] on a `Reduced`, and the steps that improve it."""

    def __init__(self, problem: HierarchicalProblem, reduced: Reduced, start: Blocks | None) -> None:
        self.reduced, self.problem = reduced, problem
        d, scales = problem.n_features, reduced.scales[:, None]
        common, attribute, self.strength = problem.lambdas
        self.free = problem.free_level() is not None
        self.penalties = scales * np.array((np.inf if problem.free_level() == 1 else common, attribute, 0.0))
        if problem.attribute_ridge is not None:
            self.penalties[:, 2] = problem.attribute_ridge * reduced.scales**2
        self.blocks = np.zeros((d, 1 + problem.n_attributes))
        if start is not None:
            self.move_to(start)
        self.scores, self.everything = np.empty(d), np.arange(d)
        self.damping, self.cold, self.hard = 0.3, start is None, False
        self.objective = self.estimate = self.promised = math.inf
        self.pull = np.empty((0, 0))
        self.model: tuple[Array, Indices, bool, Indices] | None = None

    def move_to(self, point: Blocks) -> None:
        """Take θ and P from a point in the problem's own units."""
        self.blocks[:, 0], self.blocks[:, 1:] = point[0] * (self.penalties[:, 0] < np.inf), point[1]
        self.blocks /= self.reduced.scales[:, None]

    def answer(self) -> Blocks:
        """θ, P and U in the problem's own units."""
        scales, users = self.reduced.scales, self.reduced.user_weights()
        users *= scales
        return self.blocks[:, 0] * scales, self.blocks[:, 1:] * scales[:, None], users.T

    def begin(self) -> None:
        """Evaluate on freshly loaded rows."""
        if self.cold:
            # A first step with U = 0 explains what users share, so far fewer tasks ever need rotating.
            self.cold = False
            self._evaluate(self.blocks, math.inf)
            if self.estimate > 1e-9 * self.objective or self.free:
                self.blocks = self._propose(1e-3, rough=True)[0]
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
        return self.model is not None and violating[self.model[3]].sum() == violating.sum()

    def _working_set(self) -> Indices:
        """The features in use, and as many again of those closest to entering."""
        if len(self.scores) <= _ALL_FEATURES:
            return self.everything
        used = np.count_nonzero(self.scores == np.inf)
        size = max(1, min(np.count_nonzero(self.scores > 0.9), used + max(used, _ALL_FEATURES)))
        return np.sort(np.argpartition(-self.scores, size - 1)[:size])

    def _propose(self, reduction: float, reuse: bool = False, rough: bool = False) -> tuple[Array, float]:
        """The minimiser of the local model, and the decrease it promises.

        Sweeps run for as long as an interior-point solve would take. If they are not done by then the
        model is ill-conditioned, and that solve, which conditioning does not slow, takes over.
        """
        if not reuse:
            self.model = None  # free the old Hessian first
        if self.model is None:
            features = self._working_set()
            self.model = (*self.reduced.curvature(features, self.damping), features)
        hessian, spans, gram, features = self.model
        size, count, proposal = len(features), len(self.pull), self.blocks.copy()
        model = (hessian, spans, gram, features, self.blocks, self.pull, self.penalties, proposal)
        space = feature_kernels.sweep_space(size, count, hessian.shape[1])
        sweep_cost = hessian.size + size * (200 + 20 * count)
        budget = (2e7 + 30 * size**2 * (size + 100) * (count + 1)) / sweep_cost
        budget = 30 if rough else min(budget / (10 if self.hard else 2), 20_000)
        limit, target = max(7, int(min(budget, 1e9 / sweep_cost))), -1.0
        while True:
            movement, target, value = feature_kernels.sweep(*model, target, reduction, limit, *space)
            budget -= limit
            # Below this, a sweep only moves rounding errors about.
            finished = not movement > max(target, 1e-29 * self.objective)
            if finished or budget < 1:
                break
        if not (finished or rough) and count * size**2 <= _MAX_INTERIOR_ENTRIES:
            from c2s_cvx.hierarchical.fast.interior import minimise_model

            self.hard = True
            parts = np.split(hessian, spans[1:-1], axis=1)
            hessians = np.stack([part if gram else part @ part.T for part in parts])
            exact = proposal.copy()
            exact[features] = minimise_model(
                hessians,
                self.pull[:, features],
                self.blocks[features],
                self.penalties[features],
                self.objective,
            )
            *_, other = feature_kernels.sweep(
                *model[:-1], exact, target, reduction, 30, *space
            )  # for exact zeros
            if other <= value + 1e-14 * self.objective:
                proposal, value = exact, other
        return proposal, max(self.penalty - value, 0.0)
