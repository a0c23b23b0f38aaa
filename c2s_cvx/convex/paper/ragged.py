"""From per-task lists to one row per observation."""

from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, Indices, float_array, require_nonnegative


def flatten(Xs: Any, ys: Any, sample_weight: Any) -> tuple[Array, Array, Indices, Indices, Array | None]:
    """X, y, attribute, user and sample weights in long form. Errors name the task."""
    given = _tasks("Xs", Xs, 2)
    width = given[0, 0].shape[1]
    for (i, j), design in given.items():
        if not len(design):
            raise ValueError(f"Xs[{i}][{j}] has no rows")
        if design.shape[1] != width:
            raise ValueError(f"Xs[{i}][{j}] has {design.shape[1]} columns, but Xs[0][0] has {width}")
    attribute, user = np.repeat(list(given), [len(design) for design in given.values()], axis=0).T
    weights = None if sample_weight is None else _aligned("sample_weight", sample_weight, given)
    return np.concatenate(list(given.values())), _aligned("ys", ys, given), attribute, user, weights


def _tasks(name: str, nested: Any, dimensions: int) -> dict[tuple[int, int], Array]:
    tasks = {}
    for i, users in enumerate(_sequence(name, nested, dimensions + 2, "attributes")):
        for j, values in enumerate(_sequence(f"{name}[{i}]", users, dimensions + 1, "users")):
            tasks[i, j] = float_array(f"{name}[{i}][{j}]", values, dimensions)
    return tasks


def _sequence(name: str, values: Any, dimensions: int, what: str) -> Any:
    numeric = hasattr(values, "ndim") and getattr(values, "dtype", None) != np.dtype(object)
    if not hasattr(values, "__len__") or (numeric and values.ndim != dimensions):
        found = f"an array of shape {values.shape}" if hasattr(values, "shape") else repr(values)
        raise ValueError(
            f"{name} must be a list over {what}, not {found}. Xs[i][j] is the matrix of attribute i and "
            "user j; for one row per observation use HierarchicalProblem(X, y, attribute, user, lambdas)"
        )
    if not len(values):
        raise ValueError(f"{name} has no {what}")
    return values


def _aligned(name: str, nested: Any, designs: dict[tuple[int, int], Array]) -> Array:
    vectors = _tasks(name, nested, 1)
    for i, j in sorted(designs.keys() ^ vectors.keys()):
        raise ValueError(f"{name} and Xs must be nested alike, but only one of them has an entry [{i}][{j}]")
    for (i, j), vector in vectors.items():
        if len(vector) != len(designs[i, j]):
            raise ValueError(
                f"{name}[{i}][{j}] has {len(vector)} entries, but Xs[{i}][{j}] has {len(designs[i, j])} rows"
            )
        if name == "sample_weight":
            require_nonnegative(f"{name}[{i}][{j}]", vector)
    return np.concatenate(list(vectors.values()))
