"""What solvers hand over, and what users get back."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.convex.certificate import Certificate
from c2s_cvx.convex.hierarchical import Blocks, HierarchicalProblem
from c2s_cvx.status import Status


class Outcome(NamedTuple):
    """A solver's last point. `exhausted` says that it ran out of iterations, not out of progress."""

    blocks: Blocks
    certificate: Certificate
    history: list[float]
    exhausted: bool = False


@dataclass(frozen=True, eq=False)
class Solution:
    """An answer with its certificate. θ, P and U need not be unique; the objective and fitted values are.

    `theta` is (features,), `P` (features, attributes) and `U` (features, tasks). The optimum is at least
    `objective - gap`, as the dual point `dual` proves. `history` is the objective at the start and after
    each iteration. `status` is "optimal" only if `relative_gap` met the tolerance.
    """

    status: Status
    method: str
    objective: float
    gap: float
    relative_gap: float
    seconds: float
    problem: HierarchicalProblem = field(repr=False)
    theta: Array = field(repr=False)
    P: Array = field(repr=False)
    U: Array = field(repr=False)
    dual: Array = field(repr=False)
    history: Array = field(repr=False)

    @property
    def iterations(self) -> int:
        """How many iterations `history` records."""
        return len(self.history) - 1

    @property
    def weights(self) -> Array:
        """θ + p_a + u_t, (features, tasks)."""
        return self.problem.task_weights(self.theta, self.P, self.U).T

    @property
    def fitted(self) -> Array:
        """The fitted value of each row."""
        return self.problem.fitted(self.theta, self.P, self.U)

    @property
    def nonzeros(self) -> tuple[int, int, int]:
        """How many entries of θ, rows of P and columns of U are not zero."""
        return int(np.count_nonzero(self.theta)), int(self.P.any(axis=1).sum()), int(self.U.any(axis=0).sum())
