"""Scaling the design for the solver, and taking the fitted weights back to the user's units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, Indices, frozen
from c2s_cvx.convex.rows.kernels import fitted_values
from c2s_cvx.convex.solution import Solution


@dataclass(frozen=True, eq=False)
class Effects:
    """Common, attribute and user effects in the data's units, with the intercept, if any, last.

    `tasks` has a row (position in `attributes`, position in `users`) for each row of `user`, sorted.
    """

    attributes: list[Any]
    users: list[Any]
    tasks: Indices
    common: Array
    attribute: Array
    user: Array

    def weights(self, attribute: Indices, user: Indices) -> tuple[Array, Indices]:
        """The distinct weight vectors of these rows, and which is each row's. Unseen ids are −1."""
        known = self.tasks[:, 0] * (len(self.users) + 1) + self.tasks[:, 1] + 1
        keys, rows = np.unique(attribute * (len(self.users) + 1) + user + 1, return_inverse=True)
        owner, task = keys // (len(self.users) + 1), np.minimum(known.searchsorted(keys), len(known) - 1)
        shared = self.common + (owner >= 0)[:, None] * self.attribute[owner]
        return shared + (known[task] == keys)[:, None] * self.user[task], rows

    def predict(self, design: Array, attribute: Indices, user: Indices) -> Array:
        """θ + p + u for a known task, θ + p for an unseen user, θ for an unseen attribute."""
        (weights, rows), out = self.weights(attribute, user), np.empty(len(design))
        fitted_values(frozen(design), frozen(rows), np.ascontiguousarray(weights), out)
        return out


class Scaling:
    """Scales `design` in place: "standard" over all rows, "task" within each task (Eq. 1), or None."""

    def __init__(
        self, design: Array, task: Indices, weight: Array, kind: str | None, intercept: bool
    ) -> None:
        d, self.intercept = design.shape[1], intercept
        self.centres, self.sizes, self.task_sizes = np.zeros(d), np.ones(d), None
        if kind == "standard":
            if intercept:
                self.centres[:-1] = np.einsum("i,ij->j", weight, design[:, :-1]) / weight.sum()
                design -= self.centres
            sizes = np.sqrt(np.einsum("i,ij,ij->j", weight, design, design) / weight.sum())
            # What is left of a constant column is rounding, and must not be blown up to a feature.
            self.sizes = np.where(sizes > 1e-11 * np.abs(self.centres), sizes, np.inf)
            design /= self.sizes
        elif kind == "task":
            squares = np.stack([np.bincount(task, weight * np.square(column)) for column in design.T], axis=1)
            typical = np.sqrt(squares.sum(axis=0) / np.maximum((squares > 0).sum(axis=0), 1))
            self.sizes = np.where(typical > 0, typical, np.inf)
            self.task_sizes = np.where(squares > 0, np.sqrt(squares), self.sizes)
            design /= self.task_sizes[task]

    def restore(self, solution: Solution, offset: float) -> tuple[Array, Array, Array]:
        """Common, attribute and user effects on the raw columns. `offset` was taken off y."""
        common, attribute, user = (block.T / self.sizes for block in (solution.theta, solution.P, solution.U))
        if self.task_sizes is not None:  # a task's own normalisation is part of its deviation
            user = solution.weights.T / self.task_sizes - common - attribute[solution.problem.task_attribute]
        if self.intercept:
            for block in (common, attribute, user):
                block[..., -1] -= block @ self.centres
            common[-1] += offset
        return common, attribute, user
