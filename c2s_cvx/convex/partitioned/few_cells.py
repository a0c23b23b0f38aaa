"""Rows that stay where they are: with few cells, each one's Gram matrix fits on the client.

A pass sums those matrices. Their square roots are the rows of a small least-squares problem that has the same
quadratic model, and the fast method solves that in memory.
"""

from typing import Any

import numpy as np

from c2s_cvx._support import cluster
from c2s_cvx._support.validation import EPSILON, Array, Indices, frozen
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.partitioned.blocks import Block, Reader, groups_of_cells, read_rows
from c2s_cvx.convex.partitioned.sums import Request, Sums, block_sums
from c2s_cvx.convex.solvers.fast import FastSolver
from c2s_cvx.convex.solvers.grams import group_grams
from c2s_cvx.convex.solvers.loop import damped_curvature

MAX_GRAM_ENTRIES = 10_000_000  # cells × (features + 1)²: each task of a pass returns that many numbers
_DAMPING = 1e-3  # it is fixed, since a model is formed before its step is known to succeed


def most_grams(n_features: int) -> int:
    """How many Gram matrices the client can hold."""
    return MAX_GRAM_ENTRIES // (n_features + 1) ** 2


class FewCells:
    """Passes over the frame's own partitions."""

    name = "Gram matrices over partitions"
    local = ()

    def __init__(self, problem: SumOfTerms) -> None:
        self.problem = problem
        self.partitions = cluster.partitions(problem.source.frame)

    def survey(self, request: Request) -> Sums:
        """One pass."""
        source = self.problem.source
        job = cluster.constant((request, source.read, source.cells.table, groups_of_cells(self.problem)))
        parts = [cluster.task(_survey, each, number, job) for number, each in enumerate(self.partitions)]
        return cluster.total(parts, Sums.plus, "Passing over the rows")

    def minimise(self, request: Request, sums: Sums, accuracy: float) -> Point:
        """The minimiser of the penalties plus the loss's quadratic model at the point of this pass."""
        if np.isscalar(sums.grams):
            sums = self.survey(request._replace(with_model=True))
        X, residuals, cell = _square_roots(sums.grams)
        # One more row holds what no weights can explain, so `accuracy` is relative to the true objective.
        X = np.vstack([X, np.zeros(X.shape[1])])
        cell = np.append(cell, 0)
        residuals = np.append(residuals, np.sqrt(max(sums.loss - float(residuals @ residuals), 0.0)))
        terms = {
            name: term._replace(grouping=Grouping(term.grouping.index[cell], term.grouping.keys))
            for name, term in self.problem.terms.items()
        }
        model = SumOfTerms(X, residuals, terms)
        model = model.replace(y=residuals + model.design.fitted(request.point))
        return FastSolver()(model, accuracy, None, warm_start(request.point)).point


def warm_start(point: Point) -> Point | None:
    """The point, unless it is zero: the solvers have a better way to begin from there."""
    return point if any(W.any() for W in point.values()) else None


def _survey(partition: Any, number: int, job: tuple[Request, Reader, Any, dict[str, Indices]]) -> Sums | None:
    request, read, cells, cell_groups = job
    if not len(partition):
        return None
    block = Block(*read_rows(partition, number, read, cells), cell_groups)
    sums, problem, fitted = block_sums(block, request)
    if not request.with_model:
        return sums
    grams = np.zeros((len(cells), problem.n_features + 1, problem.n_features))
    grams[block.cells] = model_systems(
        problem, Grouping(block.cell, (block.cells,)), *model_rows(problem, fitted)
    )
    return sums._replace(grams=grams)


def model_rows(problem: SumOfTerms, fitted: Array) -> tuple[Array, Array]:
    """Weights s and changes z such that ‖s ∘ (z − Δ)‖² models the loss at fitted + Δ, up to a constant."""
    slope = problem.dual_at(fitted)
    curvature = damped_curvature(problem, fitted, slope, _DAMPING)
    return np.sqrt(curvature / 2), slope / np.where(curvature, curvature, np.inf)


def model_systems(problem: SumOfTerms, grouping: Grouping, sqrt_weights: Array, targets: Array) -> Array:
    """For each group, BᵀB with the row zᵀB below it, where B and z are its weighted rows and targets."""
    X = frozen(np.require(problem.X, requirements=["C", "A"]))  # what Dask has spilled may be unaligned
    grams, moments = group_grams(X, grouping, sqrt_weights, targets)
    return np.concatenate([grams, moments[:, None]], axis=1)


def _square_roots(grams: Array) -> tuple[Array, Array, Indices]:
    """Rows and residuals with these Gram matrices, and each row's cell. Each cell keeps at least one."""
    lengths = np.sqrt(np.einsum("cjj->cj", grams[:, :-1]))
    inverse = 1 / np.where(lengths > 0, lengths, np.inf)
    values, vectors = np.linalg.eigh(grams[:, :-1] * inverse[:, :, None] * inverse[:, None, :])
    kept = values > 8 * EPSILON * lengths.shape[1] * values[:, -1:]
    kept[:, -1] = True
    cell, roots, directions = np.nonzero(kept)[0], np.sqrt(values[kept]), vectors.mT[kept]
    residuals = np.vecdot(directions, (grams[:, -1] * inverse)[cell]) / np.where(roots > 0, roots, np.inf)
    return roots[:, None] * directions * lengths[cell], residuals, cell
