"""Seeded data from known models: the simulation of Yang et al. (2018), and SPLIT's case study."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, Indices, count, number, require_size
from c2s_cvx.convex.paper.problem import HierarchicalProblem
from c2s_cvx.losses import as_loss
from c2s_cvx.split.problem import SplitProblem

__all__ = ["PlantedSplit", "Simulation", "paper_simulation", "planted_split"]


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
    attributes = 5
    users = 10
    features = 50
    theta = generator.normal(1, 4, features)
    P = generator.normal(1, 5, (features, attributes))
    U = generator.normal(1, 10, (features, attributes * users))
    theta[:15] = P[19:35] = U[:, np.arange(attributes * users) % users < 2] = 0
    task = np.repeat(np.arange(attributes * users), count("rows", rows))
    X = generator.normal(0, 4, (len(task), features))
    y = np.vecdot(X, theta + P.T[task // users] + U.T[task]) + generator.standard_normal(len(task))
    return Simulation(X, y, task // users, task % users, theta, P, U)


@dataclass(frozen=True, eq=False, repr=False)
class PlantedSplit:
    """One design and target vector per task, and the factors that produced them."""

    Xs: list[Array]
    ys: list[Array]
    view_sizes: tuple[int, ...]
    A: Array
    B: Array
    H: Array
    W: Array
    Theta: Array

    def problem(self, **options: Any) -> SplitProblem:
        """These data as a problem: by default with the true number of topics and the case study's penalties.

        For a loss other than "squared" the labels are the targets' signs, and the penalties default to 1.
        """
        ys = self.ys
        defaults = {"lambda1": 1e1, "lambda2": 1e3, "eta": 1e4}
        if as_loss(options.get("loss", "squared")).binary:
            ys = [np.where(y < 0, -1.0, 1.0) for y in ys]
            defaults = {}
        settings: dict[str, Any] = {"n_topics": len(self.H), **defaults, **options}
        return SplitProblem(self.Xs, ys, self.view_sizes, **settings)


def planted_split(
    seed: int = 0,
    *,
    n_tasks: int = 8,
    n_rows: int = 200,
    view_sizes: Sequence[int] = (25, 42, 58, 75),
    n_topics: int = 4,
    noise: float = 1.0,
) -> PlantedSplit:
    """Topic k uses a third of the features of view k and, at half weight, k + 1. Task t leans on topic t.

    Views and topics are counted cyclically. Designs are standard normal, and `noise` is a standard deviation.

    Parameters
    ----------
    seed : int
    n_tasks, n_rows : int
        The number of tasks, and of rows in each.
    view_sizes : sequence of int
    n_topics : int
    noise : float

    Returns
    -------
    PlantedSplit

    Examples
    --------
    >>> planted_split(n_tasks=2, view_sizes=(3, 4), n_topics=2).Theta.shape
    (7, 2)
    """
    sizes = tuple(count(f"view_sizes[{view}]", size) for view, size in enumerate(view_sizes))
    n_views = count("the number of views", len(sizes))
    n_features = sum(sizes)
    topics = np.arange(count("n_topics", n_topics))
    tasks = np.arange(count("n_tasks", n_tasks))
    require_size("Xs", (n_tasks, count("n_rows", n_rows), n_features))
    noise = number("noise", noise, zero=True)
    rng = np.random.default_rng(count("seed", seed, 0))

    B = np.zeros((n_views, n_topics))
    B[(topics + 1) % n_views, topics] = 0.5
    B[topics % n_views, topics] = 1.0
    A = np.zeros((n_features, n_topics))
    for view, topic in np.argwhere(B):
        chosen = sum(sizes[:view]) + rng.choice(sizes[view], -(-sizes[view] // 3), replace=False)
        A[chosen, topic] = rng.choice([-1.0, 1.0], len(chosen)) * rng.uniform(10, 30, len(chosen))
    H = rng.uniform(-0.1, 0.1, (n_topics, n_tasks))
    H[tasks % n_topics, tasks] = 1.0
    W = A * np.repeat(B, sizes, axis=0)
    Theta = W @ H
    Xs = [rng.standard_normal((n_rows, n_features)) for _ in tasks]
    ys = [
        X @ theta / n_views + noise * rng.standard_normal(n_rows)
        for X, theta in zip(Xs, Theta.T, strict=True)
    ]
    return PlantedSplit(Xs, ys, sizes, A, B, H, W, Theta)
