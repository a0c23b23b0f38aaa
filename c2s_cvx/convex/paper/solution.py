"""The solution of a `HierarchicalProblem`, under the paper's names."""

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.convex.paper.problem import HierarchicalProblem
from c2s_cvx.convex.solution import Solution


class HierarchicalSolution(Solution):
    """A `Solution` of a `HierarchicalProblem`. θ, P and U need not be unique."""

    problem: HierarchicalProblem

    @property
    def theta(self) -> Array:
        """θ, of shape (features,)."""
        return self.coefficients["theta"][:, 0]

    @property
    def P(self) -> Array:
        """P, of shape (features, attributes)."""
        return self.coefficients["P"]

    @property
    def U(self) -> Array:
        """U, of shape (features, tasks)."""
        return self.coefficients["U"]

    @property
    def weights(self) -> Array:
        """θ + p_a + u_t, of shape (features, tasks)."""
        return self.problem.task_weights(self.theta, self.P, self.U).T

    @property
    def nonzeros(self) -> tuple[int, int, int]:
        """How many entries of θ, rows of P and columns of U are not zero."""
        return int(np.count_nonzero(self.theta)), int(self.P.any(axis=1).sum()), int(self.U.any(axis=0).sum())
