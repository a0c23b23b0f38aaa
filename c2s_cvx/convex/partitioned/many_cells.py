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
from c2s_cvx.convex.partitioned.few_cells import model_rows, most_grams, warm_start
from c2s_cvx.convex.partitioned.shards import Shards
from c2s_cvx.convex.partitioned.sums import Request, Sums
from c2s_cvx.convex.solvers.three_level.descent import Descent
from c2s_cvx.convex.solvers.three_level.reduced import Reduced
from c2s_cvx.convex.solvers.three_level.shape import three_levels
from c2s_cvx.convex.solvers.three_level.solver import MODEL_STEPS
from c2s_cvx.convex.solvers.three_level.task_kernels import Hessian


class ManyCells(Shards):
    """Passes over shards that hold whole tasks. To `Descent` it is a `Reduced`, summed over the shards."""

    name = "three-level over shards"

    def __init__(self, problem: SumOfTerms) -> None:
        levels = three_levels(problem)
        width = problem.n_features
        sizes = problem.source.cells.sizes
        most = most_grams(width)
        if not (levels and levels.attribute_name and levels.n_attributes <= most):
            raise TooLargeError(
                f"the ids have {len(sizes):,} combinations. With {width} features, more than {most:,} can be "
                "fitted over partitions only as users within at most that many attributes, with no other "
                "grouping"
            )
        super().__init__(problem, (levels.task_name,), sizes * float(width))
        self.levels = levels
        self.n_attributes = levels.n_attributes
        # `Descent` then asks for each attribute's Hessian as a matrix, and not as the rows that make it.
        self.n_slots = max(int(np.minimum(sizes, width).sum()), width * self.n_attributes)
        self.entries = self.n_slots * width
        self.shards: list[Any] = []

    def minimise(self, request: Request, sums: Sums, accuracy: float) -> Point:
        """The minimiser of the penalties plus the loss's quadratic model at the point of this pass."""
        if not (self.shards and request.loss.quadratic):
            self.shards = []  # free the last model first
            self.shards = cluster.persist(self.calls(_ReducedShard, request), "Compressing the rows")
            self.loss_at_zero = cluster.total_over(
                self.shards, _ReducedShard.loss_at_zero, (), "Measuring the shards"
            )
        descent = Descent(self.levels, self, warm_start(request.point))
        descent.run(accuracy, MODEL_STEPS)
        return descent.answer()

    def evaluate(self, shared: Array, strength: float, ridge: float) -> tuple[float, float, Array]:
        self.at = shared.copy(), strength, ridge
        total = cluster.total_over(self.shards, _ReducedShard.evaluate, [self.at], "Fitting the users")
        return total.item(0), total.item(1), np.array(total[2:]).reshape(self.n_attributes, -1)

    def curvature(self, damping: float, fields: Fields) -> None:
        hessian = Hessian(*fields)
        arguments = self.at, damping, hessian.features
        total = cluster.total_over(self.shards, _ReducedShard.curvature, arguments, "Summing curvatures")
        hessian.values[:] = total.reshape(hessian.values.shape)

    def user_weights(self) -> Array:
        (U,) = self.collect(self.shards, _ReducedShard.user_weights, self.at).values()
        return U.T if self.levels.task_order is None else U.T[self.levels.task_order]


class _ReducedShard:
    """A shard's compressed rows, under the quadratic model at a point."""

    def __init__(self, block: Block, request: Request) -> None:
        problem = block_problem(block, request.terms, request.loss)
        levels = three_levels(problem)
        assert levels is not None
        fitted = problem.design.fitted(block.own(request.point, request.local))
        sqrt_weights, changes = model_rows(problem, fitted)
        self.reduced = reduced = Reduced(levels)
        reduced.load(sqrt_weights, fitted + changes)
        del reduced.grouped  # it holds the raw rows
        # With this, the model's value at the point is the loss there.
        reduced.constant += problem.loss_at(fitted) - np.square(sqrt_weights * changes).sum()
        self.attributes = block.members[str(levels.attribute_name)]
        self.task_order = levels.task_order

    def __sizeof__(self) -> int:
        """Dask spills to disk by this."""
        return sum(each.nbytes for each in self.reduced.tasks)

    def loss_at_zero(self) -> float:
        return self.reduced.loss_at_zero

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
