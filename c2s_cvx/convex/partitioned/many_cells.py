"""Many short tasks: their rows are brought together once, and the tuned solver's work on them stays there.

Each shard is a three-level problem of whole tasks. `Descent` runs on the client, and sees their sum.
Nothing that a worker keeps is ever changed, so Dask can spill it to disk, or redo it after a failure.
"""

import copy
from functools import partial
from typing import Any

import numpy as np

from c2s_cvx._support import cluster
from c2s_cvx._support.validation import Array, Indices, TooLargeError
from c2s_cvx.convex.objective import SumOfTerms
from c2s_cvx.convex.partitioned.blocks import Block, BlockProblem, Reader, read_rows
from c2s_cvx.convex.partitioned.few_cells import MAX_GRAM_ENTRIES, model_rows
from c2s_cvx.convex.partitioned.frames import Numbers
from c2s_cvx.convex.partitioned.problem import Partitioned
from c2s_cvx.convex.partitioned.sums import Request, Sums, block_sums
from c2s_cvx.convex.solvers.three_level.descent import Descent
from c2s_cvx.convex.solvers.three_level.reduced import Reduced
from c2s_cvx.convex.solvers.three_level.shape import ThreeLevels, three_levels
from c2s_cvx.convex.solvers.three_level.task_kernels import Hessian
from c2s_cvx.convex.terms import Point

_SHARD_ENTRIES = 4_000_000  # of X, on average
_MAX_STEPS = 50


def _levels(problem: SumOfTerms) -> ThreeLevels | None:
    """`three_levels`, also where the tasks have a ridge alone: in memory another solver suits that better."""
    name = max(reversed(list(problem.terms)), key=lambda name: problem.terms[name].shape[1])
    if problem.terms[name].penalty is None:
        return None
    penalised = object.__new__(SumOfTerms)
    terms = {**problem.terms, name: problem.terms[name].with_strength(1.0)}
    penalised.__dict__.update(problem.__dict__, terms=terms)
    return (levels := three_levels(penalised)) and levels._replace(problem=problem)


class ManyCells:
    """Passes over shards that hold whole tasks. They are kept on the cluster for as long as this object."""

    stage = "three-level over shards"

    def __init__(self, problem: Partitioned) -> None:
        import dask

        levels, width = _levels(problem), problem.n_features
        if levels is None or levels.n_attributes * (width + 1) ** 2 > MAX_GRAM_ENTRIES:
            raise TooLargeError(
                f"the ids have {len(problem.source.cells.sizes):,} combinations. With {width} features, more "
                f"than {MAX_GRAM_ENTRIES // (width + 1) ** 2:,} can be fitted over partitions only as users "
                "within at most that many attributes, with no other grouping"
            )
        self.levels, self.local = levels, levels.task_name
        shards = dask.persist(*_shuffled(problem, self.local))
        members = cluster.compute(
            [cluster.task(_members, each, self.local) for each in shards], "Sorting the rows"
        )
        self.shards = [(shard, tasks) for shard, tasks in zip(shards, members, strict=True) if len(tasks)]
        self.reduced: ShardedReduced | None = None

    def _tasks(self, function: Any, request: Request) -> list[Any]:
        """A call for each shard, which gets only its own tasks' weights, and of those only the nonzero."""
        own, point = request.point[self.local], {n: W for n, W in request.point.items() if n != self.local}
        shared, is_used = cluster.constant(request._replace(point=point)), np.asarray(own.any(axis=0))
        return [
            cluster.task(partial(_with_own_weights, function), shard, shared, is_used[tasks], own[:, used])
            for shard, tasks in self.shards
            for used in [tasks[is_used[tasks]]]
        ]

    def survey(self, request: Request, with_model: bool = False) -> Sums:
        """One pass."""
        return cluster.total(self._tasks(_sums, request), Sums.plus, "Passing over the rows")

    def minimise(self, request: Request, accuracy: float) -> Point:
        """The minimiser of the penalties plus the loss's quadratic model at the request's point."""
        import dask

        if self.reduced is None or not request.loss.quadratic:
            self.reduced = None  # free the last model first
            shards = dask.persist(*self._tasks(_ReducedShard, request))
            self.reduced = ShardedReduced(self.levels, shards, [tasks for _, tasks in self.shards])
        is_warm = any(W.any() for W in request.point.values())
        descent = Descent(self.levels, self.reduced, request.point if is_warm else None)  # type: ignore[arg-type]
        descent.run(accuracy, _MAX_STEPS)
        return descent.answer()


def _shuffled(problem: Partitioned, local: str) -> list[Any]:
    import dask.dataframe

    source = problem.source
    cell_groups = cluster.constant({name: term.grouping.index for name, term in problem.terms.items()})
    reading = cluster.constant((source.read, source.cells.steps, local, source.n_features))
    parts = [
        cluster.task(_numbered, each, number, reading, cell_groups)
        for number, each in enumerate(source.frame.to_delayed())
    ]
    none = np.empty(0, np.intp)
    rows = dask.dataframe.from_delayed(parts, _as_frame(_no_rows(source.n_features), none, none))
    count = max(len(parts) // 8, -(-problem.n_rows * source.n_features // _SHARD_ENTRIES), 2)
    shuffled = rows.shuffle("task", npartitions=count, ignore_index=True)
    return [cluster.task(_as_block, each, cell_groups) for each in shuffled.to_delayed()]


def _no_rows(width: int) -> Numbers:
    return Numbers(np.empty((0, width)), np.empty(0), None)


def _as_frame(numbers: Numbers, cell: Indices, task: Indices) -> Any:
    import pandas as pd

    frame = pd.DataFrame(numbers.X, columns=[f"x{j}" for j in range(numbers.X.shape[1])], copy=False)
    weights = np.ones(len(cell)) if numbers.weights is None else numbers.weights
    return frame.assign(y=numbers.y, weight=weights, cell=cell, task=task)


def _numbered(partition: Any, number: int, reading: tuple[Reader, Any, str, int], cell_groups: Any) -> Any:
    read, steps, local, width = reading
    numbers, cell = _no_rows(width), np.empty(0, np.intp)
    if len(partition):
        numbers, cell = read_rows(partition, number, read, steps)
    return _as_frame(numbers, cell, cell_groups[local][cell])


def _as_block(frame: Any, cell_groups: dict[str, Indices]) -> Block:
    order = frame["task"].to_numpy().argsort(kind="stable")
    X, y, weights, cell = (
        np.ascontiguousarray(part.to_numpy()).take(order, axis=0)
        for part in (frame.iloc[:, :-4], frame["y"], frame["weight"], frame["cell"])
    )
    return Block(Numbers(X, y, None if (weights == 1).all() else weights), cell, cell_groups)


def _members(block: Block, local: str) -> Indices:
    return block.members[local]


def _with_own_weights(function: Any, block: Block, request: Request, is_used: Any, used: Array) -> Any:
    own = np.zeros((len(used), len(is_used)), order="F")
    own[:, is_used] = used
    return function(block, request._replace(point={**request.point, str(request.local): own}))


def _sums(block: Block, request: Request) -> Sums:
    return block_sums(block, request)[0]


class _ReducedShard:
    """A shard's compressed rows, under the quadratic model at a point."""

    def __init__(self, block: Block, request: Request) -> None:
        problem = BlockProblem(block, request.terms, request.loss)
        levels = _levels(problem)
        assert levels is not None
        fitted = problem.design.fitted(block.own(request.point, request.local))
        sqrt_weights, residuals = model_rows(problem, fitted)
        self.reduced = reduced = Reduced(levels, by_svd=False)
        reduced.load(sqrt_weights, fitted + residuals / np.where(sqrt_weights > 0, sqrt_weights, np.inf))
        reduced.X = np.empty((0, problem.n_features))  # from here on only its width is read
        # With this, the model's value at the point is the loss there.
        reduced.constant += problem.loss_at(fitted) - float(residuals @ residuals)
        self.attributes, self.task_order = block.members[levels.attribute_name], levels.task_order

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
        self._at(*at)[0].curvature(damping, own)
        hessians = np.zeros((size, at[0].shape[1] - 1, size))
        hessians[:, self.attributes] = own.values.reshape(size, count, size)
        return hessians

    def user_weights(self, at: tuple[Array, float, float]) -> Array:
        """A row for each of the shard's tasks."""
        weights = self._at(*at)[0].user_weights()
        return weights if self.task_order is None else weights[self.task_order.argsort()]


class ShardedReduced:
    """What `Descent` asks of a `Reduced`, summed over the shards."""

    def __init__(self, levels: ThreeLevels, shards: Any, tasks: list[Indices]) -> None:
        self.levels, self.shards, self.tasks_of_shards = levels, shards, tasks
        slots, self.loss_at_zero = self._total(_ReducedShard.sizes, "Compressing the rows")
        self.n_attributes, width = levels.n_attributes, len(levels.scales)
        self.n_slots = max(int(slots), width * self.n_attributes)  # so many that Gram matrices are chosen
        self.entries = self.n_slots * width

    def _total(self, method: Any, description: str, *arguments: Any) -> Array:
        shared = [cluster.constant(each) for each in arguments]
        return cluster.total(
            [cluster.task(method, each, *shared) for each in self.shards], np.add, description
        )

    def evaluate(self, shared: Array, strength: float, ridge: float) -> tuple[float, float, Array]:
        self.at = shared.copy(), strength, ridge
        total = self._total(_ReducedShard.evaluate, "Fitting the users", self.at)
        return float(total[0]), float(total[1]), np.array(total[2:]).reshape(self.n_attributes, -1)

    def curvature(self, damping: float, hessian: Hessian) -> None:
        total = self._total(_ReducedShard.curvature, "Summing curvatures", self.at, damping, hessian.features)
        hessian.values[:] = total.reshape(hessian.values.shape)

    def user_weights(self) -> Array:
        at, weights = cluster.constant(self.at), np.empty(self.levels.task_term.shape[::-1])
        parts = [cluster.task(_ReducedShard.user_weights, each, at) for each in self.shards]
        for tasks, part in zip(
            self.tasks_of_shards, cluster.compute(parts, "Collecting the users"), strict=True
        ):
            weights[tasks] = part
        return weights if self.levels.task_order is None else weights[self.levels.task_order]
