"""The quadratic model of the reduced loss on a working set, and its minimisation with the penalty."""

from functools import partial

import numpy as np

from c2s_cvx._support.threads import LONG_WORK, spread
from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.solvers.orders import sweep_orders
from c2s_cvx.convex.solvers.three_level import sweep_kernels
from c2s_cvx.convex.solvers.three_level.reduced import Reduced
from c2s_cvx.convex.solvers.three_level.state import Penalties
from c2s_cvx.convex.solvers.three_level.task_kernels import Hessian

_CALL_WORK = 1e9  # operations in one kernel call, which Ctrl-C has to wait for
_FEATURE_WORK, _ATTRIBUTE_WORK = 200, 20  # operations that a feature's proximal step is worth
_SWEEPS_PER_CALL = 7  # at least: one extrapolation's worth
# Sweeps may go on for about as long as the general solver would take: its overhead, and some passes.
_GENERAL_WORK, _GENERAL_PASSES = 3e7, 1000
_MIN_SWEEPS = 300
# Features that share an attribute's few rows are alike: one more order of sweep for this many per row.
_CROWD, _MAX_TURNS = 10, 16


class LocalModel:
    """Space for the Hessian on `size` features, as Gram matrices or as their factor, whichever is smaller."""

    def __init__(self, reduced: Reduced, size: int) -> None:
        self.reduced, self.size, count = reduced, size, reduced.n_attributes
        is_gram = size * count <= reduced.n_slots
        width = size * count if is_gram else reduced.n_slots
        starts = np.arange(0, width + 1, size) if is_gram else reduced.tasks.slots[reduced.task_starts]
        self.storage = np.empty((size, width)), starts, is_gram
        orders = sweep_orders(size, min(max(size * count // (_CROWD * reduced.n_slots), 1), _MAX_TURNS))
        self.space = sweep_kernels.sweep_space(orders, count, width)
        sweep_work = orders.size * (width + _FEATURE_WORK + _ATTRIBUTE_WORK * count)
        general_work = _GENERAL_WORK + _GENERAL_PASSES * (reduced.entries + _ATTRIBUTE_WORK * count * size)
        self.budget = max(int(general_work / sweep_work), _MIN_SWEEPS)
        self.sweeps_per_call = max(_SWEEPS_PER_CALL, int(_CALL_WORK / sweep_work))
        self.is_long = self.sweeps_per_call * sweep_work > LONG_WORK

    def refresh(self, features: Indices, damping: float) -> None:
        """Take the Hessian at the point last evaluated."""
        self.hessian = Hessian(*self.storage, features)
        self.reduced.curvature(damping, self.hessian)

    def minimise(
        self,
        origin: Array,
        negative_gradient: Array,
        penalties: Penalties,
        shared: Array,
        reduction: float,
        sweeps: int,
    ) -> tuple[float, bool]:
        """Move `shared` from `origin` until the sweeps' squared movement has fallen by `reduction`.

        Returns the model's value, and whether `sweeps` or the budget ran out first.
        """
        model = sweep_kernels.Model(self.hessian, origin, negative_gradient, penalties)
        target, budget = -1.0, min(sweeps, self.budget)
        while budget > 0:
            limit = min(budget, self.sweeps_per_call)
            call = partial(sweep_kernels.sweep, model, shared, target, reduction, limit, self.space)
            movement, target, value = spread(lambda _, __, call: call(), [(0, 1)], call, long=self.is_long)[0]
            if not movement > target:
                return value, False
            budget -= limit
        return value, True
