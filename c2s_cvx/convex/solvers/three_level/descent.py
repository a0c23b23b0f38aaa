"""Proximal Newton descent on the reduced problem, over a working set of features."""

import math

import numpy as np

from c2s_cvx._support.compiled import Fields
from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.solvers.three_level import feature_kernels, one_call, steps
from c2s_cvx.convex.solvers.three_level.local_model import LocalModel
from c2s_cvx.convex.solvers.three_level.reduced import Reduced
from c2s_cvx.convex.solvers.three_level.shape import ThreeLevels

_ALL_FEATURES = 64  # up to here, choosing a working set costs more than it saves
_NEARLY_ACTIVE = 0.9
_CHEAP_HESSIAN = 5_000  # entries of the compressed rows
_STEPS_PER_CALL = 100  # the most that Ctrl-C may have to wait for
_FINEST_REUSED = 0.003  # the sweeps' reduction with an old Hessian
_FIRST_DAMPING = 0.3


class Descent:
    """The current [θ, P], as `shared`, and the steps that improve it.

    After `run`, `estimate` is of the gap, `is_stalled` says that steps no longer help, and `is_stuck` that
    the last model was too ill-conditioned for sweeps.
    """

    negative_gradient: Array

    def __init__(self, levels: ThreeLevels, reduced: Reduced, start: Point | None) -> None:
        self.levels, self.reduced, d, term = levels, reduced, len(levels.scales), levels.task_term
        self.strength, self.ridge = term.strength, float(term.ridge)
        self.shared = np.zeros((d, 1 + reduced.n_attributes)) if start is None else levels.shared(start)
        self.scores, self.every_feature = np.empty(d), np.arange(d)
        self.damping, self.cold = _FIRST_DAMPING, start is None
        self.estimate, self.is_stalled, self.is_stuck = math.inf, False, False
        self.model: LocalModel | None = None

    def answer(self) -> Point:
        """The current point, with the best U."""
        return self.levels.point(self.shared, self.reduced.user_weights())

    def run(self, tol: float, limit: int, scale: float = 0.0) -> list[float]:
        """Take up to `limit` steps, until the estimated gap is `tol` of `scale` (by default the objective).

        Returns the objective at the start and after each step.
        """
        reduced, origin, is_free = self.reduced, np.empty(self.shared.shape), self.levels.is_free
        settings = steps.Settings(
            tol, scale, int(limit), self.strength, reduced.loss_at_zero, self.damping, self.cold, is_free
        )
        is_small = reduced.entries <= _CHEAP_HESSIAN and len(origin) <= _ALL_FEATURES
        if is_small and isinstance(reduced, Reduced) and limit <= _STEPS_PER_CALL:
            room = np.empty(limit + 1)
            report = one_call.descend(*self._work(), self.shared, origin, tuple(settings), room)
            history = room[: report[0] + 1].tolist()
        else:
            by_step: dict[int, float] = {}
            report = steps.descend(
                Descent._evaluate, Descent._propose, self, self.shared, origin, settings, by_step
            )
            history = list(by_step.values())
        self.cold, (_, self.estimate, self.damping, self.is_stalled, self.is_stuck) = False, report
        return history

    def _work(self) -> tuple[Fields, Fields]:
        """What `one_call.descend` works on."""
        reduced, d = self.reduced, len(self.scores)
        self.model = model = self.model or LocalModel(reduced, d)
        hessian, penalties = (*model.storage, self.every_feature), tuple(self.levels.penalties)
        gradient, rows = np.empty((reduced.n_attributes, d)), np.empty((len(reduced.scratch.work), d))
        return (
            (tuple(reduced.tasks), tuple(reduced.scratch), penalties, hessian, tuple(model.space)),
            (gradient, self.scores, rows, self.ridge, reduced.constant, model.budget),
        )

    def _evaluate(self, shared: Array, strength: float) -> tuple[float, float, float]:
        """The objective with U at this strength, the penalty of [θ, P], and an estimate of the gap."""
        loss, user_penalty, self.negative_gradient = self.reduced.evaluate(shared, strength, self.ridge)
        return feature_kernels.assess(
            shared, self.negative_gradient, self.levels.penalties, loss, user_penalty, self.scores
        )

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

    def _propose(
        self, origin: Array, shared: Array, damping: float, reduction: float, sweeps: int, may_reuse: bool
    ) -> tuple[float, bool]:
        """Move `shared` from `origin`, the point last evaluated, to the minimiser of the local model.

        Returns the model's value there, and whether the sweeps ran out before their movement had fallen by
        `reduction`.
        """
        reuse = may_reuse and self.reduced.entries > _CHEAP_HESSIAN and self._covers_violations()
        if self.model is None or not reuse:
            features = self._working_set()
            if self.model is None or self.model.size != len(features):
                self.model = None  # free the old Hessian first
                self.model = LocalModel(self.reduced, len(features))
            self.model.refresh(features, damping)
        reduction = max(reduction, _FINEST_REUSED * reuse)
        return self.model.minimise(
            origin, self.negative_gradient, self.levels.penalties, shared, reduction * reduction, sweeps
        )
