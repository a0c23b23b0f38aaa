"""The raw rows of a multi-task data set, with one design per task or one for all."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from c2s_cvx._support.validation import Array, Indices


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
