"""The rows that each block reaches, and the space their columns span.

A level is 0 for θ (all rows), 1 for P (an attribute's rows) or 2 for U (a task's rows).
"""

from collections.abc import Iterator

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array, Indices
from c2s_cvx.convex.hierarchical import HierarchicalProblem
from c2s_cvx.convex.rows.batches import batches as stacked


def batches(
    problem: HierarchicalProblem, level: int, scale: Array | None = None
) -> Iterator[tuple[Indices, Indices, Array]]:
    """Groups of equal size, stacked for batched LAPACK calls.

    Yields their numbers (g,), their row numbers (g, n), and those rows of X times `scale` (g, n, d).
    """
    index = (np.zeros(problem.n_rows, np.intp), problem.attribute_index, problem.task_index)[level]
    return stacked(problem.rows.dense(), index, scale)


def root_weights(problem: HierarchicalProblem) -> Array:
    """√ω for every row."""
    return np.ones(problem.n_rows) if problem.sample_weight is None else np.sqrt(problem.sample_weight)


def triangles(problem: HierarchicalProblem) -> Iterator[tuple[Indices, Array, float]]:
    """Each task's weighted [X y] cut to at most d rows by QR: tasks, their stack, the loss cut off."""
    roots, d = root_weights(problem), problem.n_features
    for tasks, rows, designs in batches(problem, 2, roots):
        joined = np.concatenate([designs, (roots * problem.y)[rows][..., None]], axis=2)
        triangle = np.asarray(np.linalg.qr(joined, mode="r"))
        yield tasks, triangle[:, :d], float(np.square(triangle[:, d:]).sum())


def bases(designs: Array) -> tuple[Array, Array]:
    """Orthonormal bases Q of stacked column spaces, padded with zero columns, and C with X C = Q.

    Columns are scaled to unit length first, so the rank does not depend on their units.
    """
    lengths = np.linalg.norm(designs, axis=1, keepdims=True)
    lengths[lengths == 0] = 1.0
    left, values, right = np.linalg.svd(designs / lengths, full_matrices=False)
    kept = values > 8 * EPSILON * np.sqrt(max(designs.shape[1:])) * values[:, :1]
    inverse = kept / np.where(kept, values, 1.0)
    return left * kept[:, None, :], (right / lengths).mT * inverse[:, None, :]


def least_squares(problem: HierarchicalProblem, level: int, roots: Array, targets: Array) -> Array:
    """Per group, weights that minimise ‖roots ∘ (targets − Xw)‖, one row each."""
    weights = np.zeros(((1, problem.n_attributes, problem.n_tasks)[level], problem.n_features))
    for groups, rows, designs in batches(problem, level, roots):
        basis, coefficients = bases(designs)
        weights[groups] = (coefficients @ (basis.mT @ (roots * targets)[rows][..., None]))[..., 0]
    return weights
