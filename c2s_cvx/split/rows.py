"""The raw rows of a multi-task data set, with one design per task or one for all."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, Indices, float_array, frozen, require_nonnegative, require_size
from c2s_cvx.losses import Loss


@dataclass(frozen=True, eq=False, repr=False)
class Rows:
    """Read-only designs and targets. A vector over the rows lists task 0's rows first, then task 1's."""

    designs: tuple[Array, ...]  # a single one if the tasks share it
    y: Array
    tasks: tuple[slice, ...]
    weights: Array | None = None

    @property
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

    @cached_property
    def column_squares(self) -> Array:
        """Each column's sum of squares, without weights, as (designs, features)."""
        return np.array([np.einsum("ij,ij->j", X, X) for X in self.designs])

    @cached_property
    def weighted_squares(self) -> Array:
        """Each column's weighted sum of squares, as (tasks, features), or one row where tasks are alike."""
        if self.weights is None:
            return self.column_squares
        parts = list(zip(self.split(self.weights), self.task_designs, strict=True))[
            : 1 if self.alike else None
        ]
        return np.array([np.einsum("i,ij,ij->j", weights, X, X) for weights, X in parts])

    @cached_property
    def total_weights(self) -> Array:
        """The sum of each task's weights."""
        return self.task_sums(self.weighted(np.ones(len(self.y))))

    def weighted(self, values: Array) -> Array:
        """A vector over the rows, times their weights."""
        return values if self.weights is None else self.weights * values

    @cached_property
    def counts(self) -> Indices:
        """The number of rows of each task."""
        return np.array([task.stop - task.start for task in self.tasks])

    @cached_property
    def starts(self) -> Indices:
        """The first row of each task."""
        return np.cumsum(self.counts) - self.counts

    def task_sums(self, values: Array) -> Array:
        """The sum of a vector over each task's rows."""
        return np.add.reduceat(values, self.starts)

    def projected(self, W: Array) -> "Rows":
        """The same rows with the designs X_t W."""
        return Rows(tuple(X @ W for X in self.designs), self.y, self.tasks, self.weights)

    def columns(self, features: Indices) -> "Rows":
        """The same rows with a copy of these columns alone."""
        return replace(self, designs=tuple(X.take(features, axis=1) for X in self.designs))

    def grams(self, curvatures: Array) -> Iterator[Array]:
        """Each X_tᵀ diag(curvatures_t) X_t."""
        if self.shared and (curvatures == curvatures[0]).all():
            return iter([curvatures[0] * self.designs[0].T @ self.designs[0]] * len(self.tasks))
        return ((X.T * curvatures[task]) @ X for X, task in zip(self.task_designs, self.tasks, strict=True))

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
            return (values.reshape(len(self.tasks), -1) @ self.designs[0]).T
        return np.array([values[task] @ X for X, task in zip(self.designs, self.tasks, strict=True)]).T


def read_rows(Xs: Any, ys: Any, loss: Loss, sample_weight: Any = None) -> Rows:
    """Validate and copy one design per task, or one matrix X with Y of shape (rows, tasks)."""
    if isinstance(Xs, list | tuple) and not Xs:
        raise ValueError("Xs is empty: give one design per task, or one matrix for all tasks")
    designs, targets = (_per_task if _is_per_task(Xs) else _shared)(Xs, ys, loss)
    if designs[0].shape[1] == 0:
        raise ValueError("Xs has no columns")
    ends = np.cumsum([0] + [len(y) for y in targets]).tolist()
    tasks = tuple(slice(start, end) for start, end in pairwise(ends))
    weights = None if sample_weight is None else _read_weights(sample_weight, targets, _is_per_task(Xs))
    return Rows(tuple(designs), frozen(np.concatenate(targets)), tasks, weights)


def _read_weights(sample_weight: Any, targets: list[Array], per_task: bool) -> Array:
    """Weights shaped like the targets, or one vector for all tasks of a single design."""
    if per_task:
        if _depth(sample_weight) < 2 or len(sample_weight) != len(targets):
            raise ValueError(
                f"sample_weight must be a list with a vector for each of the {len(targets)} tasks"
            )
        named = {f"sample_weight[{task}]": each for task, each in enumerate(sample_weight)}
        parts = {name: float_array(name, each, 1) for name, each in named.items()}
        shapes = [y.shape for y in targets]
    else:
        parts = {
            "sample_weight": float_array("sample_weight", sample_weight, 1 + (_depth(sample_weight) > 1))
        }
        shapes = [(len(targets[0]), len(targets))[: parts["sample_weight"].ndim]]
    for (name, part), shape in zip(parts.items(), shapes, strict=True):
        if part.shape != shape:
            raise ValueError(f"{name} has shape {part.shape}, but its targets have {shape}")
        require_nonnegative(name, part)
    weights = np.concatenate([part.T.ravel() for part in parts.values()])
    if not weights.any():
        raise ValueError("sample_weight is zero on every row")
    return frozen(np.tile(weights, sum(map(len, targets)) // len(weights)))


def _depth(values: Any) -> int:
    if isinstance(values, list | tuple):
        return 1 + (_depth(values[0]) if values else 0)
    return len(getattr(values, "shape", ()))


def _is_per_task(Xs: Any) -> bool:
    return _depth(Xs) >= 3 or (isinstance(Xs, np.ndarray) and Xs.dtype == object and Xs.ndim == 1)


def _shared(Xs: Any, ys: Any, loss: Loss) -> tuple[list[Array], list[Array]]:
    X, Y = float_array("Xs", Xs, 2), float_array("ys", ys, 1 if _depth(ys) == 1 else 2)
    if len(Y) != len(X):
        raise ValueError(
            f"ys has shape {Y.shape}, but with one matrix of {len(X)} rows for all tasks it must be "
            f"({len(X)}, tasks). For a design per task, give Xs as a list of matrices"
        )
    if Y.size == 0:
        raise ValueError(f"ys has shape {Y.shape}: there must be at least one row and one task")
    targets = list(Y.reshape(len(Y), -1).T)
    for task, y in enumerate(targets):
        loss.check_targets(f"column {task} of ys", y)
    return [X], targets


def _per_task(Xs: Any, ys: Any, loss: Loss) -> tuple[list[Array], list[Array]]:
    Xs = list(Xs)
    if not Xs or not (isinstance(ys, list | tuple | np.ndarray) and _depth(ys) and len(ys) == len(Xs)):
        raise ValueError(f"ys must be a list with one vector for each of the {len(Xs)} designs in Xs")
    distinct = Xs[:1] if all(X is Xs[0] for X in Xs) else Xs
    shapes = [X.shape for X in distinct if len(getattr(X, "shape", ())) == 2]
    if shapes:
        require_size("Xs", (sum(rows for rows, _ in shapes), shapes[0][1]))
    designs = [float_array(f"Xs[{task}]", X, 2) for task, X in enumerate(distinct)]
    targets = [float_array(f"ys[{task}]", y, 1) for task, y in enumerate(ys)]
    for task, y in enumerate(targets):
        rows, columns = designs[task % len(designs)].shape
        if columns != designs[0].shape[1]:
            raise ValueError(f"Xs[{task}] has {columns} columns, but Xs[0] has {designs[0].shape[1]}")
        if len(y) != rows:
            raise ValueError(f"ys[{task}] has {len(y)} entries, but Xs[{task}] has {rows} rows")
        if rows == 0:
            raise ValueError(f"Xs[{task}] has no rows")
        loss.check_targets(f"ys[{task}]", y)
    return designs, targets
