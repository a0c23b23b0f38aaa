"""The simulation of Yang et al. (2018)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, Indices, count
from c2s_cvx.convex.paper.problem import HierarchicalProblem


@dataclass(frozen=True, eq=False)
class Simulation:
    """Long-form rows, sorted by task, and the θ, P and U that they were drawn from."""

    X: Array
    y: Array
    attribute: Indices
    user: Indices
    theta: Array
    P: Array
    U: Array

    def problem(self, lambdas: Any, **options: Any) -> HierarchicalProblem:
        """These rows as a problem."""
        return HierarchicalProblem(self.X, self.y, self.attribute, self.user, lambdas, **options)


def paper_simulation(seed: int = 0, rows: int = 300) -> Simulation:
    """5 attributes × 10 users with 50 features and `rows` rows a task, under unit noise.

    The first 15 entries of θ, rows 20–35 of P and each attribute's first two users are zero. The paper's
    spreads (4 for X and θ, 5 for P, 10 for U) are read as standard deviations, as its tables imply.
    """
    generator = np.random.default_rng(seed)
    attributes, users, features = 5, 10, 50
    theta = generator.normal(1, 4, features)
    P = generator.normal(1, 5, (features, attributes))
    U = generator.normal(1, 10, (features, attributes * users))
    theta[:15], P[19:35], U[:, np.arange(attributes * users) % users < 2] = 0, 0, 0
    task = np.repeat(np.arange(attributes * users), count("rows", rows))
    X = generator.normal(0, 4, (len(task), features))
    y = np.vecdot(X, theta + P.T[task // users] + U.T[task]) + generator.standard_normal(len(task))
    return Simulation(X, y, task // users, task % users, theta, P, U)
