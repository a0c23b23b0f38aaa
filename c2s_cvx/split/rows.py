"""The raw rows of a multi-task data set, with one design per task or one for all."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, float_array, frozen, require_size
from c2s_cvx.losses import Loss


@dataclass(frozen=True, eq=False, repr=False)
class Rows:
    """Read-only designs and targets. A vector over the rows lists task 0's rows first, then task 1's."""

    designs: tuple[Array, ...]  # a single one if the tasks share it
    y: Array
    tasks: tuple[slice, ...]

    @property
    def shared(self) -> bool:
        return len(self.designs) == 1

    def split(self, values: Array) -> list[Array]:
        """A vector over the rows, as one vector per task."""
        return [values[task] for task in self.tasks]

    def apply(self, Theta: Array) -> Array:
        """Every X_t Θ[:, t], as one vector over the rows."""
        if self.shared:
            return (Theta.T @ self.designs[0].T).ravel()
        return np.concatenate([X @ theta for X, theta in zip(self.designs, Theta.T.copy(), strict=True)])

    def adjoint(self, values: Array) -> Array:
        """The matrix whose column t is X_tᵀ values_t."""
        if self.shared:
            return (values.reshape(len(self.tasks), -1) @ self.designs[0]).T
        return np.array([values[task] @ X for X, task in zip(self.designs, self.tasks, strict=True)]).T


def read_rows(Xs: Any, ys: Any, loss: Loss) -> Rows:
    """Validate and copy one design per task, or one matrix X with Y of shape (rows, tasks)."""
    if isinstance(Xs, list | tuple) and not Xs:
        raise ValueError("Xs is empty: give one design per task, or one matrix for all tasks")
    designs, targets = (_per_task if _is_per_task(Xs) else _shared)(Xs, ys, loss)
    if designs[0].shape[1] == 0:
        raise ValueError("Xs has no columns")
    ends = np.cumsum([0] + [len(y) for y in targets]).tolist()
    return Rows(tuple(designs), frozen(np.concatenate(targets)), tuple(slice(*ab) for ab in pairwise(ends)))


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
