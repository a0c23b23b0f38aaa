"""Many short tasks: their rows are brought together once, and the tuned solver's work on them stays there.

Each shard is a three-level problem of whole tasks. `Descent` runs on the client, and sees their sum.
"""

import copy
from typing import Any

import numpy as np

from c2s_cvx._support import cluster
from c2s_cvx._support.compiled import Fields
from c2s_cvx._support.validation import Array, Indices, TooLargeError
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.partitioned.blocks import Block, block_problem
from c2s_cvx.convex.partitioned.few_cells import MAX_GRAM_ENTRIES, model_rows
from c2s_cvx.convex.partitioned.shards import Shards
from c2s_cvx.convex.partitioned.sums import Request
from c2s_cvx.convex.solvers.three_level.descent import Descent
from c2s_cvx.convex.solvers.three_level.reduced import Reduced
from c2s_cvx.convex.solvers.three_level.shape import ThreeLevels, three_levels
from c2s_cvx.convex.solvers.three_level.solver import MODEL_STEPS
from c2s_cvx.convex.solvers.three_level.task_kernels import Hessian


class ManyCells(Shards):
    """Passes over shards that hold whole tasks."""

    name = "three-level over shards"

    def __init__(self, problem: SumOfTerms) -> None:
        levels, width = three_levels(problem), problem.n_features
        if (
            not (levels and levels.attribute_name)
            or levels.n_attributes * (width + 1) ** 2 > MAX_GRAM_ENTRIES
        ):
            raise TooLargeError(
                f"the ids have {len(problem.source.cells.sizes):,} combinations. With {width} features, more "
                f"than {MAX_GRAM_ENTRIES // (width + 1) ** 2:,} can be fitted over partitions only as users "
                "within at most that many attributes, with no other grouping"
            )
        super().__init__(problem, (levels.task_name,), problem.source.cells.sizes * float(width))
        self.levels = levels
        self.reduced: ShardedReduced | None = None

    def minimise(self, request: Request, accuracy: float) -> Point:
        """The minimiser of the penalties plus the loss's quadratic model at the request's point."""
        if self.reduced is None or not request.loss.quadratic:
            self.reduced = None  # free the last model first
            shards = cluster.persist(self.calls(_ReducedShard, request), "Compressing the rows")
            self.reduced = ShardedReduced(self.levels, shards, self)
        is_warm = any(W.any() for W in request.point.values())
        descent = Descent(self.levels, self.reduced, request.point if is_warm else None)
        descent.run(accuracy, MODEL_STEPS)
        return descent.answer()


class _ReducedShard:
    """A shard's compressed rows, under the quadratic model at a point."""

    def __init__(self, block: Block, request: Request) -> None:
        problem = block_problem(block, request.terms, request.loss)
        levels = three_levels(problem)
        assert levels is not None
        fitted = problem.design.fitted(block.own(request.point, request.local))
        sqrt_weights, residuals = model_rows(problem, fitted)
        self.reduced = reduced = Reduced(levels)
        reduced.load(sqrt_weights, fitted + residuals / np.where(sqrt_weights > 0, sqrt_weights, np.inf))
        del reduced.grouped  # it holds the raw rows
        # With this, the model's value at the point is the loss there.
        reduced.constant += problem.loss_at(fitted) - float(residuals @ residuals)
        self.attributes, self.task_order = block.members[str(levels.attribute_name)], levels.task_order

    def __sizeof__(self) -> int:
        """Dask spills to disk by this."""
        return sum(each.nbytes for each in self.reduced.tasks)

    def sizes(self) -> Array:
        return np.array([self.reduced.n_slots, self.reduced.loss_at_zero])

    def _at(self, shared: Array, strength: float, ridge: float) -> tuple[Reduced, tuple[float, float, Array]]:
        reduced = copy.deepcopy(self.reduced)
        own = np.ascontiguousarray(shared[:, np.append(0, 1 + self.attributes)])
        return reduced, reduced.evaluate(own, strength, ridge)

    def evaluate(self, at: tuple[Array, float, float]) -> Array:
        """The loss, the penalty and minus the gradient, as one vector."""
        loss, penalty, own = self._at(*at)[1]
        gradient = np.zeros((at[0].shape[1] - 1, len(at[0])))
        gradient[self.attributes] = own
        return np.append([loss, penalty], gradient)

    def curvature(self, at: tuple[Array, float, float], damping: float, features: Indices) -> Array:
        """The attributes' Hessians, of shape (features, attributes, features)."""
        size, count = len(features), len(self.attributes)
        own = Hessian(np.empty((size, size * count)), np.arange(0, size * count + 1, size), True, features)
        self._at(*at)[0].curvature(damping, tuple(own))
        hessians = np.zeros((size, at[0].shape[1] - 1, size))
        hessians[:, self.attributes] = own.values.reshape(size, count, size)
        return hessians

    def user_weights(self, at: tuple[Array, float, float]) -> tuple[Array]:
        """A row for each of the shard's tasks."""
        weights = self._at(*at)[0].user_weights()
        return (weights if self.task_order is None else weights[self.task_order.argsort()],)


class ShardedReduced:
    """What `Descent` asks of a `Reduced`, summed over the shards."""

    def __init__(self, levels: ThreeLevels, shards: Any, layout: Shards) -> None:
        self.levels, self.shards, self.layout = levels, shards, layout
        slots, self.loss_at_zero = cluster.total_over(shards, _ReducedShard.sizes, (), "Measuring the shards")
        self.n_attributes, width = levels.n_attributes, len(levels.scales)
        self.n_slots = max(int(slots), width * self.n_attributes)  # so many that Gram matrices are chosen
        self.entries = self.n_slots * width

    def evaluate(self, shared: Array, strength: float, ridge: float) -> tuple[float, float, Array]:
        self.at = shared.copy(), strength, ridge
        total = cluster.total_over(self.shards, _ReducedShard.evaluate, [self.at], "Fitting the users")
        return float(total[0]), float(total[1]), np.array(total[2:]).reshape(self.n_attributes, -1)

    def curvature(self, damping: float, fields: Fields) -> None:
        hessian = Hessian(*fields)
        arguments = self.at, damping, hessian.features
        total = cluster.total_over(self.shards, _ReducedShard.curvature, arguments, "Summing curvatures")
        hessian.values[:] = total.reshape(hessian.values.shape)

    def user_weights(self) -> Array:
        weights = self.layout.collect(self.shards, _ReducedShard.user_weights, self.at)[
            self.levels.task_name
        ].T
        return weights if self.levels.task_order is None else weights[self.levels.task_order]
