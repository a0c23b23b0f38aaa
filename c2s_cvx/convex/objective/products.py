"""The products with the raw rows, with or without a bound on their rounding error.

One kernel serves both layouts. `values` is X row by row; for a dense X, `starts` and `columns` are None, and
numba compiles that case apart. Weights and correlations have one row per group. If `group` is k times as long
as X, each row of X serves k entries running: the outputs of a matrix Y.
"""

from functools import partial

import numpy as np
from numba import types

from c2s_cvx._support.compiled import any_layout, lean_kernel, lean_subroutine
from c2s_cvx._support.validation import EPSILON, Array, Indices, frozen

Layout = Indices | None

# In units of eps/2 of a partial sum: its own rounding (1); that of the product and of a factor that was
# itself rounded, since a summand is at most two partial sums (4); and room for the rounding of this bound.
_ERROR_PER_PARTIAL_SUM = 3 * EPSILON
_PARENTS = types.Array(types.intp, 1, "C", readonly=True)
_TABLE = types.float64[:, ::1]


@lean_subroutine
def count_repeats(values: Array, starts: Layout, width: int, group: Indices) -> int:
    """How many entries of `group` each row of X serves."""
    stored = len(values) // max(width, 1) if starts is None else len(starts) - 1
    return len(group) // max(stored, 1)


@lean_subroutine
def row_span(starts: Layout, width: int, repeats: int, i: int) -> tuple[int, int]:
    """Where in `values` the row that serves entry i begins and ends."""
    row = i // repeats if repeats > 1 else i
    if starts is None:
        return row * width, (row + 1) * width
    return starts[row], starts[row + 1]


@lean_kernel
def add_fitted(
    values: Array,
    starts: Layout,
    columns: Layout,
    group: Indices,
    weights: Array,
    weight_sizes: Array | None,
    fitted: Array,
    sizes: Array | None,
) -> None:
    """Add ⟨x_i, weights[group[i]]⟩ to `fitted`, and ⟨|x_i|, weight_sizes[group[i]]⟩ to `sizes`."""
    width = weights.shape[1]
    repeats = count_repeats(values, starts, width, group)
    for i in range(len(group)):
        first, last = row_span(starts, width, repeats, i)
        row = values[first:last]
        own = np.uintp(group[i])
        total = size = 0.0
        for k in range(len(row)):
            j = np.uintp(k if columns is None else columns[np.uintp(first + k)])
            total += row[k] * weights[own, j]
            if weight_sizes is not None:
                size += abs(row[k]) * weight_sizes[own, j]
        fitted[i] += total
        if sizes is not None:
            sizes[i] += size


@lean_kernel
def add_correlations(
    values: Array,
    starts: Layout,
    columns: Layout,
    group: Indices,
    vector: Array,
    sums: Array,
    errors: Array | None,
) -> None:
    """Add vector[i]·x_i to sums[group[i]], and a running bound on the rounding to `errors`."""
    width = sums.shape[1]
    repeats = count_repeats(values, starts, width, group)
    for i in range(len(group)):
        first, last = row_span(starts, width, repeats, i)
        row = values[first:last]
        own = np.uintp(group[i])
        factor = vector[i]
        for k in range(len(row)):
            j = np.uintp(k if columns is None else columns[np.uintp(first + k)])
            sums[own, j] = total = sums[own, j] + factor * row[k]
            if errors is not None:
                errors[own, j] += _ERROR_PER_PARTIAL_SUM * abs(total)


def group_sums(values: Array, group: Indices, count: int, factors: Array | float = 1.0) -> Array:
    """For each of `count` groups, the sum of its entries along the first axis, each times its factor."""
    sums = np.zeros((count, *values.shape[1:]))
    add_correlations(
        frozen(values.ravel()), None, None, group, np.full(len(group), factors), sums.reshape(count, -1), None
    )
    return sums


@partial(lean_kernel, signature_or_function=[(any_layout(2), _PARENTS, _TABLE, _TABLE)])
def add_to_children(W: Array, parents: Indices, weights: Array, weight_sizes: Array) -> None:
    """Add each column of W to the rows of the finer groups within it, and its size likewise."""
    for child in range(len(parents)):
        for j in range(len(W)):
            weights[child, j] += W[j, parents[child]]
            weight_sizes[child, j] += abs(W[j, parents[child]])


@lean_kernel
def add_to_parents(sums: Array, errors: Array, parents: Indices, totals: Array, total_errors: Array) -> None:
    """Add each group's correlations to its parent's, and likewise the bounds on their rounding."""
    for child in range(len(parents)):
        parent = parents[child]
        for j in range(sums.shape[1]):
            totals[parent, j] = total = totals[parent, j] + sums[child, j]
            total_errors[parent, j] += errors[child, j] + _ERROR_PER_PARTIAL_SUM * abs(total)
