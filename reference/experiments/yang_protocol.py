"""The protocol of Yang et al. for their simulation: a split within each task, then Eq. 1."""

from typing import NamedTuple

import numpy as np

from c2s_cvx import HierarchicalProblem, theory
from c2s_cvx._support.validation import Array
from c2s_cvx.datasets import Simulation

SIGMA = 1.0
FIGURE_2_T = 10.0


class Rows(NamedTuple):
    """X as (attributes, users, rows, features), and y likewise."""

    X: Array
    y: Array

    def take(self, rows: slice | np.ndarray) -> "Rows":
        return Rows(self.X[:, :, rows], self.y[:, :, rows])

    def problem(self) -> HierarchicalProblem:
        return HierarchicalProblem.from_tasks(list(self.X), list(self.y), (1, 1, 1))


def split(simulation: Simulation, share: float, generator: np.random.Generator) -> tuple[Rows, Rows, Array]:
    """Training rows with unit columns, test rows on the same scale, and that scale as (features, tasks)."""
    n_features, n_attributes = simulation.P.shape
    shape = (n_attributes, simulation.U.shape[1] // n_attributes, -1)
    order = generator.permuted(np.arange(len(simulation.y)).reshape(shape), axis=2)
    X, y, cut = simulation.X[order], simulation.y[order], round(share * order.shape[2])
    norms = theory.column_norms(Rows(X, y).take(slice(cut)).problem())
    scaled = Rows(X / norms.T.reshape(*shape, n_features), y)
    return scaled.take(slice(cut)), scaled.take(slice(cut, None)), norms


def figure_2_problem(training: Rows) -> HierarchicalProblem:
    """The training rows under the penalties of Fig. 2: (2·n_u·α, 2.5·ñ·α, 32·α)."""
    problem = training.problem()
    return problem.replace(
        lambdas=np.multiply(theory.paper_lambdas(problem, SIGMA, FIGURE_2_T), (2, 2.5, 32))
    )
