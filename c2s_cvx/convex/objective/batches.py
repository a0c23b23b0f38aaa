"""Groups of equal size, stacked for batched LAPACK calls."""

from collections.abc import Iterator

import numpy as np

from c2s_cvx._support.validation import Array, Indices

_BATCH_ENTRIES = 1 << 20


def batches(X: Array, index: Indices, scale: Array | None = None) -> Iterator[tuple[Indices, Indices, Array]]:
    """Group numbers (g,), their row numbers (g, n), and those rows of X times `scale` (g, n, d)."""
    order, sizes = np.argsort(index, kind="stable"), np.bincount(index)
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes):
        alike = np.flatnonzero(sizes == size)
        step = max(1, _BATCH_ENTRIES // (size * X.shape[1]))
        for first in range(0, len(alike), step):
            groups = alike[first : first + step]
            rows = order[starts[groups, None] + np.arange(size)]
            designs = X[rows]
            if scale is not None:
                designs *= scale[rows][..., None]
            yield groups, rows, designs
