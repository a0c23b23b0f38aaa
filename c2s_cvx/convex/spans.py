"""The rows that each block reaches, and the space their columns span.

A level is 0 for θ (all rows), 1 for P (an attribute's rows) or 2 for U (a task's rows).
"""

from collections.abc import Iterator

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array, Indices
from c2s_cvx.convex.hierarchical import HierarchicalProblem

_BATCH_ENTRIES = 1 << 20


def batches(
    problem: HierarchicalProblem, level: int, scale: Array | None = None
) -> Iterator[tuple[Indices, Indices, Array]]:
    """Groups of equal size, stacked for batched LAPACK calls.

    Yields their numbers (g,), their row numbers (g, n), and those rows of X times `scale` (g, n, d).
    """
    index = (np.zeros(problem.n_rows, np.intp), problem.attribute_index, problem.task_index)[level]
    order, sizes = np.argsort(index, kind="stable"), np.bincount(index)
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes):
        alike = np.flatnonzero(sizes == size)
        step = max(1, _BATCH_ENTRIES // (size * problem.n_features))
        for first in range(0, len(alike), step):
            groups = alike[first : first + step]
            rows = order[starts[groups, None] + np.arange(size)]
            designs = problem.X[rows]
            if scale is not None:
                designs *= scale[rows][..., None]
            yield groups, rows, designs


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


def counted_bases(problem: HierarchicalProblem, level: int) -> Iterator[tuple[Indices, Indices, Array]]:
    """`batches` with a basis in place of each design, and rows of zero weight left out of it."""
    counted = None if problem.sample_weight is None else np.sign(problem.sample_weight)
    for groups, rows, designs in batches(problem, level, counted):
        yield groups, rows, bases(designs)[0] * designs.any(axis=2, keepdims=True)


def least_squares(problem: HierarchicalProblem, level: int, roots: Array, targets: Array) -> Array:
    """Per group, weights that minimise ‖roots ∘ (targets − Xw)‖, one row each."""
    weights = np.zeros(((1, problem.n_attributes, problem.n_tasks)[level], problem.n_features))
    for groups, rows, designs in batches(problem, level, roots):
        basis, coefficients = bases(designs)
        weights[groups] = (coefficients @ (basis.mT @ (roots * targets)[rows][..., None]))[..., 0]
    return weights
