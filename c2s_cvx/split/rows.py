"""The raw rows of a multi-task data set, with one design per task or one for all, and their reading."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from c2s_cvx._support.validation import (
    Array,
    Indices,
    count,
    float_array,
    frozen,
    require_nonnegative,
    require_size,
)
from c2s_cvx.losses import Loss

_Check = Callable[[str, Array], None]  # it raises a ValueError that names the vector
_EMPTY = "Xs is empty: give one design per task, or one matrix for all tasks"


@dataclass(frozen=True, eq=False, repr=False)
class TaskRows:
    """Read-only designs and targets. A vector over the rows lists task 0's rows first, then task 1's."""

    designs: tuple[Array, ...]  # a single one if the tasks share it
    y: Array
    tasks: tuple[slice, ...]
    weights: Array | None = None

    @cached_property
    def shared(self) -> bool:
        """Whether the tasks share one design."""
        return len(self.designs) == 1

    @cached_property
    def alike(self) -> bool:
        """Whether the tasks share their design and their weights."""
        if not self.shared or self.weights is None:
            return self.shared
        return not np.ptp(self.weights.reshape(len(self.tasks), -1), axis=0).any()

    @property
    def task_designs(self) -> list[Array]:
        """One design per task: the same array repeated, where tasks share it."""
        return list(self.designs) * (len(self.tasks) // len(self.designs))

    @property
    def distinct_designs(self) -> list[Array]:
        """One design per task, or a single one where the tasks are alike."""
        return self.task_designs[: 1 if self.alike else None]

    @cached_property
    def column_squares(self) -> Array:
        """Each column's sum of squares, without weights, as (designs, features)."""
        return np.array([np.einsum("ij,ij->j", X, X) for X in self.designs])

    @cached_property
    def weighted_squares(self) -> Array:
        """Each column's weighted sum of squares, as (tasks, features), or one row where tasks are alike."""
        if self.weights is None:
            return self.column_squares
        tasks = zip(self.split(self.weights), self.distinct_designs, strict=False)
        return np.array([np.einsum("i,ij,ij->j", weights, X, X) for weights, X in tasks])

    @cached_property
    def row_weights(self) -> Array:
        """The weight of each row, which is 1 where none were given."""
        return self.weighted(np.ones(len(self.y)))

    @cached_property
    def target_correlations(self) -> Array:
        """Each X_tᵀy_t, with weights, as (tasks, features)."""
        return np.ascontiguousarray(self.adjoint(self.weighted(self.y)).T)

    def weighted(self, values: Array) -> Array:
        """A vector over the rows, times their weights."""
        return values if self.weights is None else self.weights * values

    @cached_property
    def counts(self) -> Indices:
        """The number of rows of each task."""
        return np.array([task.stop - task.start for task in self.tasks])

    def task_sums(self, values: Array) -> Array:
        """The sum of a vector over each task's rows."""
        return np.add.reduceat(values, np.cumsum(self.counts) - self.counts)

    def with_designs(self, designs: Iterable[Array]) -> "TaskRows":
        """The same targets and weights beside other designs."""
        return TaskRows(tuple(designs), self.y, self.tasks, self.weights)

    def projected(self, W: Array) -> "TaskRows":
        """The same rows with the designs X_t W."""
        return self.with_designs(X @ W for X in self.designs)

    def grams(self, curvatures: Array) -> Array:
        """Each X_tᵀ diag(curvatures_t) X_t, or a single one where all are the same."""
        is_uniform = self.shared and (curvatures == curvatures[0]).all()
        tasks = zip(self.designs if is_uniform else self.task_designs, self.split(curvatures), strict=False)
        return np.array([(X.T * weights) @ X for X, weights in tasks])

    def split(self, values: Array) -> list[Array]:
        """A vector over the rows, as one vector per task."""
        return [values[task] for task in self.tasks]

    def apply(self, Theta: Array) -> Array:
        """Every X_t Θ[:, t], as one vector over the rows."""
        if self.shared:
            return (Theta.T @ self.designs[0].T).ravel()
        return np.concatenate([X @ theta for X, theta in zip(self.designs, Theta.T.copy(), strict=True)])

    def apply_product(self, W: Array, H: Array) -> Array:
        """`apply` for Θ = W H. With a shared design it goes through the topics, of which there are few."""
        return (H.T @ (W.T @ self.designs[0].T)).ravel() if self.shared else self.apply(W @ H)

    def adjoint(self, values: Array) -> Array:
        """The matrix whose column t is X_tᵀ values_t."""
        if self.shared:
            return self.designs[0].T @ values.reshape(len(self.tasks), -1).T
        return np.array([values[task] @ X for X, task in zip(self.designs, self.tasks, strict=True)]).T


Rows = TaskRows  # its name in estimators that were pickled with version 0.1


def read_rows(Xs: Any, ys: Any, loss: Loss, sample_weight: Any = None) -> TaskRows:
    """Validate and copy one design per task, or one matrix X with Y of shape (rows, tasks)."""
    if _depth(Xs) >= 3 or (isinstance(Xs, np.ndarray) and Xs.dtype == object and Xs.ndim == 1):
        designs = _read_designs(list(Xs))
        read_vectors = partial(_listed_vectors, designs * (len(Xs) // len(designs)))
    elif isinstance(Xs, list | tuple) and not Xs:
        raise ValueError(_EMPTY)
    else:
        designs = [float_array("Xs", Xs, 2)]
        read_vectors = partial(_column_vectors, designs)
    if designs[0].shape[1] == 0:
        raise ValueError("Xs has no columns")
    targets = read_vectors("ys", ys, loss.check_targets)
    ends = np.cumsum([0, *map(len, targets)]).tolist()
    rows = TaskRows(
        tuple(designs), frozen(np.concatenate(targets)), tuple(slice(*pair) for pair in pairwise(ends))
    )
    if sample_weight is None:
        return rows
    weights = read_vectors("sample_weight", sample_weight, require_nonnegative)
    if len(weights) not in (1, len(targets)):
        raise ValueError(f"sample_weight has {len(weights)} columns, but ys has {len(targets)}")
    if not any(map(np.any, weights)):
        raise ValueError("sample_weight is zero on every row")
    return replace(rows, weights=frozen(np.resize(np.concatenate(weights), len(rows.y))))


def read_view_sizes(view_sizes: Any, n_features: int) -> tuple[int, ...]:
    """Positive whole numbers that add up to the number of columns."""
    given = float_array("view_sizes", view_sizes, 1)
    sizes = tuple(
        count(f"view_sizes[{view}]", int(size) if size.is_integer() else size)
        for view, size in enumerate(given.tolist())
    )
    if sum(sizes) != n_features:
        raise ValueError(f"view_sizes add up to {sum(sizes)}, but X has {n_features} columns")
    return sizes


def _depth(values: Any) -> int:
    if isinstance(values, list | tuple):
        return 1 + (_depth(values[0]) if values else 0)
    return len(getattr(values, "shape", ()))


def _read_designs(Xs: list[Any]) -> list[Array]:
    """A copy of each task's design, or of the one that they all name."""
    if not Xs:
        raise ValueError(_EMPTY)
    distinct = Xs[:1] if all(X is Xs[0] for X in Xs) else Xs
    require_size("Xs", (sum(math.prod(getattr(X, "shape", ())) for X in distinct),))
    designs = [float_array(f"Xs[{task}]", X, 2) for task, X in enumerate(distinct)]
    for task, X in enumerate(designs):
        if X.shape[1] != designs[0].shape[1]:
            raise ValueError(f"Xs[{task}] has {X.shape[1]} columns, but Xs[0] has {designs[0].shape[1]}")
        if not len(X):
            raise ValueError(f"Xs[{task}] has no rows")
    return designs


def _listed_vectors(designs: list[Array], name: str, values: Any, check: _Check) -> list[Array]:
    """Targets or weights, given as one vector for each design."""
    if not (isinstance(values, list | tuple | np.ndarray) and _depth(values) and len(values) == len(designs)):
        raise ValueError(
            f"{name} must be a list with one vector for each of the {len(designs)} designs in Xs"
        )
    vectors = [float_array(f"{name}[{task}]", vector, 1) for task, vector in enumerate(values)]
    for task, (vector, X) in enumerate(zip(vectors, designs, strict=True)):
        if len(vector) != len(X):
            raise ValueError(f"{name}[{task}] has {len(vector)} entries, but Xs[{task}] has {len(X)} rows")
        check(f"{name}[{task}]", vector)
    return vectors


def _column_vectors(designs: list[Array], name: str, values: Any, check: _Check) -> list[Array]:
    """Targets or weights, given as a vector or as a column per task beside a single design."""
    n_rows = len(designs[0])
    table = float_array(name, values, 1 if _depth(values) == 1 else 2)
    if len(table) != n_rows or not table.size:
        raise ValueError(
            f"{name} has shape {table.shape}, but with one matrix for all tasks it must be "
            f"({n_rows}, tasks), and not empty. For a design per task, give Xs as a list of matrices"
        )
    vectors = list(table.reshape(n_rows, -1).T)
    for task, vector in enumerate(vectors):
        check(f"column {task} of {name}", vector)
    return vectors
