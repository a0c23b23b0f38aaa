"""The variables that every convex problem has: its rows, their labels and the loss."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from c2s_cvx._support.labels import encode
from c2s_cvx.convex.problem import Problem
from c2s_cvx.files import layout
from c2s_cvx.files.arrays import Variables
from c2s_cvx.losses import LOSSES, as_loss

NAMES = ("X", "y", "sample_weight", "loss", "loss_threshold")


def to_variables(problem: Problem) -> dict[str, Any]:
    """X, y, the sample weights and the loss."""
    loss: Any = problem.loss_function
    if type(loss) not in map(type, LOSSES.values()):
        raise ValueError(f"{type(loss).__name__} is not a built-in loss, and a file holds no code")
    return {
        "X": problem.X,
        "y": problem.y,
        "sample_weight": problem.sample_weight,
        "loss": loss.name,
        **{f"loss_{name}": value for name, value in asdict(loss).items()},
    }


def read_data(variables: Variables) -> tuple[Any, np.ndarray]:
    """X, sparse if it was stored so, and y."""
    X, y = variables.as_stored("X"), np.atleast_1d(variables["y"])
    if isinstance(X, np.ndarray) or (1 in X.shape and X.shape[0] != y.size):
        return oriented_design(np.atleast_1d(variables["X"]), y.size), y
    if X.shape[0] != y.size:  # before anything is allocated for the rows that X claims
        raise ValueError(f"y has {y.size} entries, but X has {X.shape[0]} rows")
    return X, y


def read_options(variables: Variables) -> dict[str, Any]:
    """`loss` and `sample_weight`, as a problem's constructor takes them."""
    loss: Any = as_loss(variables.scalar("loss") if variables.has("loss") else "squared")
    if variables.has("loss_threshold"):
        if not hasattr(loss, "threshold"):
            raise ValueError(f"there is a loss_threshold, but the {loss.name} loss has none")
        loss = replace(loss, threshold=variables.scalar("loss_threshold"))
    weights = number_or_vector(variables["sample_weight"]) if variables.has("sample_weight") else None
    return {"loss": loss, "sample_weight": weights}


def number_or_vector(values: np.ndarray) -> Any:
    """A single value as a number, which then stands for every entry."""
    return values.item() if values.size == 1 else values


def oriented_design(X: np.ndarray, n_rows: int) -> np.ndarray:
    """A design of one row or one feature, whichever way round it was saved."""
    return layout.oriented(X, (1, X.size) if n_rows == 1 else (n_rows, 1))


def storable(labels: np.ndarray) -> np.ndarray:
    """Numbers and text as they are. Other labels, such as dates, become their ranks."""
    if labels.dtype.kind in "biuf":
        return labels
    ranks = encode("labels", labels)[1]
    if all(isinstance(label, str | int | float | np.number) for label in labels):
        plain = np.array(list(labels))
        if plain.dtype.kind in "biufU" and np.array_equal(encode("labels", plain)[1], ranks):
            return plain
    return ranks
