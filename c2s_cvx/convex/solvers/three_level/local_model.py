"""The quadratic model of the reduced loss on a working set, and its minimisation with the penalty."""

from contextlib import suppress

import numpy as np

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.solvers.three_level import feature_kernels
from c2s_cvx.convex.solvers.three_level.reduced import Reduced

_MAX_INTERIOR_ENTRIES = 30_000_000
_CALL_WORK = 1e9  # operations in one kernel call, which Ctrl-C has to wait for
_FEW_SWEEPS = 30
_SUPPORT_STEPS = 3


class LocalModel:
    """Space for the Hessian on `size` features, as Gram matrices or as their factor, whichever is smaller."""

    features: Indices

    def __init__(self, reduced: Reduced, size: int) -> None:
        self.reduced, self.size = reduced, size
        self.count = count = reduced.problem.n_attributes
        self.gram = size * count <= len(reduced.rows)
        width = size * count if self.gram else len(reduced.rows)
        self.hessian = np.empty((size, width))
        self.spans = np.arange(0, width + 1, size) if self.gram else reduced.slots[reduced.task_starts]
        self.space = feature_kernels.sweep_space(size, count, width)
        sweep_cost = size * (width + 200 + 20 * count)
        interior_cost = 1e7 + 15 * size**2 * (size + 100) * (count + 1)
        self.budget = min(int(interior_cost / sweep_cost), 20_000)
        self.sweeps_per_call = max(7, int(_CALL_WORK / sweep_cost))

    def refresh(self, features: Indices, damping: float) -> None:
        """Take the Hessian at the point last evaluated."""
        self.features = features
        self.reduced.curvature(features, damping, self.gram, self.hessian)

    def minimise(
        self, origin: Array, pull: Array, penalties: Array, objective: float, reduction: float | None
    ) -> tuple[Array, float]:
        """The minimiser from `origin`, and the model's value there; a rough one if `reduction` is None.

        Sweeps run until their movement has fallen by `reduction`, or for as long as an interior-point
        solve would take. If they are not done by then the model is ill-conditioned, and Newton's method
        takes over: on the support found so far, then as that solve, which conditioning does not slow.
        """
        model = self.hessian, self.spans, self.gram, self.features, origin, pull, penalties
        proposal, target, budget = origin.copy(), -1.0, self.budget if reduction else _FEW_SWEEPS
        while budget > 0:
            limit = min(budget, self.sweeps_per_call)
            movement, target, value = feature_kernels.sweep(
                *model, proposal, target, reduction or 1e-3, limit, *self.space
            )
            if not movement > target:
                return proposal, value
            budget -= limit
        if reduction is None or self.count * self.size**2 > _MAX_INTERIOR_ENTRIES:
            return proposal, value

        from c2s_cvx.convex.solvers.three_level import interior

        self.budget = max(self.budget // 3, _FEW_SWEEPS)  # the next model will be no easier
        parts, used = np.split(self.hessian, self.spans[1:-1], axis=1), self.features
        hessians = np.stack([part if self.gram else part @ part.T for part in parts])
        local = hessians, pull[:, used], origin[used], penalties[used]
        for attempts_left in reversed(range(_SUPPORT_STEPS + 1)):
            trial = proposal.copy()
            with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):  # the result is judged below
                trial[used] = (
                    interior.step_on_support(*local, proposal[used])
                    if attempts_left
                    else interior.minimise_model(*local, objective)
                )
            # A few sweeps correct the support, and give an interior point its exact zeros.
            movement, _, other = feature_kernels.sweep(
                *model, trial, target, reduction, _FEW_SWEEPS, *self.space
            )
            if other <= value + 1e-14 * objective:
                proposal, value = trial, other
                if not movement > target:
                    break
        return proposal, value
