"""Compressing and rotating the tasks by SVD, for columns whose scales or angles a Gram matrix cannot hold."""

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array, Indices
from c2s_cvx.convex.objective.grouping import batches
from c2s_cvx.convex.solvers.compression import Source
from c2s_cvx.convex.solvers.three_level.state import Tasks

_NULL = 8 * EPSILON  # a singular value, relative to the largest, per square root of the size


def load_by_svd(source: Source, index: Indices, tasks: Tasks) -> float:
    """Fill in the rotated rows and targets. Returns the part of the loss that no weights can remove."""
    constant = 0.0
    for numbers, rows, designs in batches(source.X, index, source.sqrt_weights):
        designs *= source.scales
        basis, given = _column_bases(designs), (source.sqrt_weights * source.targets)[rows][..., None]
        inside = basis.mT @ given
        constant += float(np.square(given - basis @ inside).sum())
        # With its largest columns first, a matrix keeps its small singular values accurate.
        by_size = np.argsort(-np.abs(designs).max(axis=(0, 1)))
        left, values, right = np.linalg.svd((basis.mT @ designs)[..., by_size], full_matrices=False)
        kept = np.arange(values.shape[1]) < basis.any(axis=1).sum(axis=1, keepdims=True)
        slots = tasks.slots[numbers, None] + np.arange(values.shape[1])
        tasks.rows[slots] = ((kept * values)[..., None] * right)[..., np.argsort(by_size)]
        tasks.targets[slots] = kept * (left.mT @ inside)[..., 0]
        tasks.diagonal[slots] = kept * values**2
    tasks.subdiagonal.fill(0.0)
    tasks.is_rotated.fill(True)
    return constant


def _column_bases(designs: Array) -> Array:
    """Orthonormal bases of stacked column spaces, padded with zeros. The rank ignores the columns' units."""
    lengths = np.linalg.norm(designs, axis=1, keepdims=True)
    left, values, _ = np.linalg.svd(designs / np.where(lengths > 0, lengths, 1.0), full_matrices=False)
    return left * (values > _NULL * np.sqrt(max(designs.shape[1:])) * values[:, :1])[:, None, :]
