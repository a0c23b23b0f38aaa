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
from c2s_cvx.convex.partitioned.blocks import Block, Reader, read_rows
from c2s_cvx.convex.partitioned.layout import Layout
from c2s_cvx.convex.partitioned.sums import Request, Sums, block_sums
from c2s_cvx.convex.solvers.fast import FastSolver
from c2s_cvx.convex.solvers.grams import group_grams
from c2s_cvx.convex.solvers.loop import damped_curvature

MAX_GRAM_ENTRIES = 10_000_000  # cells × (features + 1)²: each task of a pass returns that many numbers
_DAMPING = 1e-3  # it is fixed, since a model is formed before its step is known to succeed

Result = tuple[Sums, Array | None] | None


def model_rows(problem: SumOfTerms, fitted: Array) -> tuple[Array, Array]:
    """Weights s and residuals r such that ‖r − s ∘ Δ‖² models the loss at fitted + Δ, up to a constant."""
    slope = problem.dual_at(fitted)
    sqrt_weights = np.sqrt(damped_curvature(problem, fitted, slope, _DAMPING) / 2)
    return sqrt_weights, slope / np.where(sqrt_weights > 0, 2 * sqrt_weights, np.inf)


class FewCells(Layout):
    """Passes over the frame's own partitions."""

    name = "Gram matrices over partitions"

    def __init__(self, problem: SumOfTerms) -> None:
        self.problem, self.partitions = problem, cluster.partitions(problem.source.frame)
        self.modelled: tuple[Point, float, Array] | None = None

    def survey(self, request: Request, with_model: bool = False) -> Sums:
        """One pass. `with_model` says that `minimise` is likely to follow."""
        source, cell_groups = (
            self.problem.source,
            {n: t.grouping.index for n, t in self.problem.terms.items()},
        )
        shared = cluster.constant((source.read, source.cells.steps, cell_groups))
        job = cluster.constant((request, len(source.cells.sizes) * with_model))
        parts = [
            cluster.task(_survey, each, number, shared, job) for number, each in enumerate(self.partitions)
        ]
        sums, grams = cluster.total(parts, _add, "Passing over the rows")
        if grams is not None:
            self.modelled = request.point, sums.loss, grams
        return sums

    def minimise(self, request: Request, accuracy: float) -> Point:
        """The minimiser of the penalties plus the loss's quadratic model at the request's point."""
        if self.modelled is None or self.modelled[0] is not request.point:
            self.survey(request, with_model=True)
        assert self.modelled is not None
        (point, loss, grams), self.modelled = self.modelled, None
        X, residuals, cell = _square_roots(grams)
        # One more row holds what no weights can explain, so `accuracy` is relative to the true objective.
        X, cell = np.vstack([X, np.zeros(X.shape[1])]), np.append(cell, 0)
        residuals = np.append(residuals, np.sqrt(max(loss - float(residuals @ residuals), 0.0)))
        terms = {
            name: term._replace(grouping=Grouping(term.grouping.index[cell], term.grouping.keys))
            for name, term in self.problem.terms.items()
        }
        model = SumOfTerms(X, residuals, terms)
        model = model.replace(y=residuals + model.design.fitted(point))
        return FastSolver()(
            model, accuracy, None, point if any(W.any() for W in point.values()) else None
        ).point


def _survey(
    partition: Any, number: int, shared: tuple[Reader, Any, dict[str, Indices]], job: tuple[Request, int]
) -> Result:
    (read, steps, cell_groups), (request, n_cells) = shared, job
    if not len(partition):
        return None
    block = Block(*read_rows(partition, number, read, steps), cell_groups)
    sums, problem, fitted = block_sums(block, request)
    if not n_cells:
        return sums, None
    grams = np.zeros((n_cells, problem.n_features + 1, problem.n_features))
    grams[block.cells] = model_systems(block, block.cell, *model_rows(problem, fitted))
    return sums, grams


def _add(first: Result, second: Result) -> Result:
    if first is None or second is None:
        return first or second
    return first[0].plus(second[0]), None if first[1] is None or second[1] is None else first[1] + second[1]


def model_systems(block: Block, group: Indices, sqrt_weights: Array, residuals: Array) -> Array:
    """For each group, BᵀB with the row rᵀB below it, where B is its weighted rows."""
    X = frozen(np.require(block.numbers.X, requirements=["C", "A"]))  # what Dask has spilled may be unaligned
    targets = residuals / np.where(sqrt_weights, sqrt_weights, np.inf)
    grams, moments = group_grams(X, Grouping(group, (np.arange(group.max() + 1),)), sqrt_weights, targets)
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
