"""The fitted weights, in the user's units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, Indices, frozen
from c2s_cvx.convex.rows.matrix import Rows
from c2s_cvx.convex.rows.products import add_fitted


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
        (weights, rows), out = self.weights(attribute, user), np.zeros(len(design))
        add_fitted(*Rows(design).layout, frozen(rows), np.ascontiguousarray(weights), None, out, None)
        return out
