"""Reading a `SplitProblem`'s rows and views from what users pass."""

from itertools import pairwise
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, count, float_array, frozen, require_nonnegative, require_size
from c2s_cvx.losses import Loss
from c2s_cvx.split.rows import Rows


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
