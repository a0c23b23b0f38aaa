"""A sparse Cholesky factorisation in double-double arithmetic, which proves what it finds.

It takes the columns of a symmetric G in turn, and keeps each that leaves the factor L well conditioned. On
the kept columns G is positive definite, with a bound on its least eigenvalue. For a Gram matrix, doubles
would resolve singular values down to 1e-8 of the largest; this reaches about 1e-13.

L is built a row at a time, with the pattern that the elimination tree gives (Davis, "Direct Methods for
Sparse Linear Systems", chapter 4). The caller chooses the order of the columns, and so the fill.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from c2s_cvx._support.double_double import strict_kernel, strict_subroutine, two_product, two_sum
from c2s_cvx._support.validation import EPSILON, Array, Indices

MAX_FILL = 32_000_000  # entries of one component's factor: 640 MB, or 8,000 columns that all meet
_SHORTEST = 1e-140  # a shorter column's squares have underflowed
_CALL_WORK = 2e8  # operations in one kernel call, which Ctrl-C has to wait for

Pair = tuple[float, float]  # a number as high + low


class _Compressed(NamedTuple):
    """A sparse matrix, by rows or by columns. Unsigned indices spare the kernels a test for negative ones."""

    values: Array
    starts: Indices
    indices: Any


class _Triangle(NamedTuple):
    """L by rows, without its diagonal `pivots`. A column that is left out has an infinite pivot."""

    values: Array  # high parts, then low parts; so are `pivots`
    starts: Indices
    indices: Any
    pivots: Array
    lengths: Array  # the square roots of G's diagonal


class Cholesky:
    """The factor of G = leftᵀ right, for a CSC `left` and a CSR `right` with sorted indices.

    G is symmetric and block diagonal: `component` gives each column's block, in ascending order. A row of
    `right` either equals that of `left` or has one entry. Once G is scaled to a unit diagonal, a component's
    kept columns have no eigenvalue below 1 / inverse_norms². One that is `too_large` keeps none.
    """

    def __init__(self, left: Any, right: Any, component: Indices) -> None:
        size, widths = len(component), np.bincount(component)
        operands = [
            _Compressed(each.data, each.indptr.astype(np.intp), each.indices.astype(np.uint32))
            for each in (left, right)
        ]
        parents, fill = np.full(size, size), np.zeros_like(widths)
        _count_fill(*operands, component, parents, np.full(size, -1), fill, MAX_FILL)
        self.too_large = fill > MAX_FILL
        # Within these limits on ‖L⁻¹‖_F², the rounding in scaling the rows, summing G, factorising it and
        # inverting L is less than half the least singular value.
        summands = np.maximum.reduceat(np.diff(left.indptr), widths.cumsum() - widths)
        limits = ~self.too_large / (widths * np.square(8 * EPSILON * (widths + summands)))

        entries = fill[~self.too_large].sum()
        self.lengths = np.zeros(size)
        self._triangle = _Triangle(
            values=np.empty((2, entries)),
            starts=np.zeros(size + 1, np.intp),
            indices=np.empty(entries, np.uint32),
            pivots=np.full((2, size), np.inf),
            lengths=self.lengths,
        )
        squares, marks, work = np.zeros(len(widths)), np.full(size, -1), np.zeros((2, size))
        done = 0
        while done < size:
            done = _eliminate(
                *operands, component, parents, marks, limits, squares, self._triangle, work, done
            )
        self.is_kept = self._triangle.pivots[0] < np.inf
        self.inverse_norms = 2 * np.sqrt(squares)

    def solve(self, right_side: Array) -> Array:
        """About G⁻¹ right_side on the kept columns, and 0 on the others."""
        solution = right_side.copy()
        _substitute_forward(self._triangle, solution)
        _substitute_back(self._triangle, solution, 0, len(solution))
        return solution

    def combination(self, column: int) -> Array:
        """The coefficients of the earlier kept columns that come closest to this one."""
        triangle, coefficients = self._triangle, np.zeros(len(self.lengths))
        row = slice(*triangle.starts[column : column + 2])
        coefficients[triangle.indices[row]] = triangle.values[0, row]
        _substitute_back(triangle, coefficients, int(triangle.indices[row].min(initial=column)), column)
        return coefficients


def factorise_symmetric(entries: Any, component: Indices) -> Cholesky:
    """The factor of the symmetric matrix with this COO lower triangle. Repeated entries add exactly."""
    from scipy.sparse import csr_array

    one_each, shape = np.arange(entries.nnz + 1), (entries.nnz, len(component))
    left = csr_array((np.ones(entries.nnz), entries.row, one_each), shape)
    return Cholesky(left.tocsc(), csr_array((entries.data, entries.col, one_each), shape), component)


def elimination_order(matrix: Any) -> Indices:
    """Each column's place in a minimum-degree order. SciPy gives it only with a factor, here a void one."""
    from scipy.sparse import eye_array
    from scipy.sparse.linalg import spilu

    dominant = matrix.astype(bool) + 2.0 * matrix.shape[0] * eye_array(matrix.shape[0])
    return spilu(dominant.tocsc(), drop_tol=1.0, fill_factor=1, permc_spec="MMD_AT_PLUS_A").perm_c


@strict_subroutine
def _mark_row(
    left: _Compressed, right: _Compressed, column: int, parents: Indices, marks: Indices
) -> tuple[int, int]:
    """Mark the pattern of this row of L, growing the elimination tree. Return its size and first column."""
    count, lowest = 0, column
    for row in left.indices[left.starts[column] : left.starts[column + 1]]:
        node: Any = np.intp(right.indices[right.starts[row]])  # the row's later columns are its ancestors
        lowest = min(lowest, node)
        while node < column and marks[node] != column:
            marks[node] = column
            parents[node] = min(parents[node], column)
            node = parents[node]
            count += 1
    return count, lowest


@strict_kernel
def _count_fill(
    left: _Compressed,
    right: _Compressed,
    component: Indices,
    parents: Indices,
    marks: Indices,
    fill: Indices,
    most: int,
) -> None:
    for column in range(len(component)):
        if fill[component[column]] <= most:
            fill[component[column]] += _mark_row(left, right, column, parents, marks)[0]


@strict_kernel
def _eliminate(
    left: _Compressed,
    right: _Compressed,
    component: Indices,
    parents: Indices,
    marks: Indices,
    limits: Array,
    squares: Array,
    triangle: _Triangle,
    work: Array,
    first: int,
) -> int:
    """Add rows to L from `first` on, and return where to go on. `squares` is each component's ‖L⁻¹‖_F²."""
    values, starts, indices, pivots, lengths = triangle
    high, low = work[0], work[1]
    spent = 0
    for column in range(first, len(component)):
        if spent > _CALL_WORK:
            return column
        own = component[column]
        end = starts[column + 1] = starts[column]
        if not limits[own]:
            continue
        lowest = _mark_row(left, right, column, parents, marks)[1]
        spent += _add_column(left, right, column, high, low) + end - starts[lowest] + column - lowest
        lengths[column] = math.sqrt(high[column])
        for k in range(lowest, column):
            if marks[k] == column and pivots[0, k] < math.inf:
                entry = _divide(_remainder(triangle, k, high, low), (pivots[0, k], pivots[1, k]))
                high[k], low[k] = values[0, end], values[1, end] = entry
                indices[end] = k
                end += 1
        starts[column + 1] = end
        rest = _remainder(triangle, column, high, low)

        # The new row of L⁻¹ is (−combination, 1) / pivot.
        square = 0.0
        high[column] = 1.0
        for k in range(_substitute_back(triangle, high, lowest, column), column + 1):
            square += (high[k] * lengths[k]) ** 2
            high[k] = low[k] = 0.0
        total = squares[own] + square / rest[0]
        if lengths[column] > _SHORTEST and rest[0] > 0 and total <= limits[own]:
            root = math.sqrt(rest[0])
            excess = _subtract_product(rest, (root, 0.0), (root, 0.0))
            pivots[0, column], pivots[1, column] = two_sum(root, (excess[0] + excess[1]) / (2 * root))
            squares[own] = total
    return len(component)


@strict_subroutine
def _add_column(left: _Compressed, right: _Compressed, column: int, high: Array, low: Array) -> int:
    """Add a column of G, down to the diagonal, to high + low. Return the number of products."""
    products = 0
    for place in range(left.starts[column], left.starts[column + 1]):
        factor, row = left.values[place], left.indices[place]
        start = right.starts[row]
        values, indices = right.values[start:], right.indices[start : right.starts[row + 1]]
        count: Any = np.searchsorted(indices, column + 1)
        products += count
        if indices[0] + count - 1 == column:  # no gaps, so this loop can be vectorised
            run_high, run_low = high[indices[0] :], low[indices[0] :]
            for k in range(count):
                run_high[k], run_low[k] = _add_product(run_high[k], run_low[k], factor, values[k])
        else:
            for k in range(count):
                j = indices[k]
                high[j], low[j] = _add_product(high[j], low[j], factor, values[k])
    return products


@strict_subroutine
def _remainder(triangle: _Triangle, row: int, high: Array, low: Array) -> Pair:
    """Entry `row` of high + low, less that row of L times the earlier entries."""
    span = slice(triangle.starts[row], triangle.starts[row + 1])
    row_high, row_low, indices = triangle.values[0, span], triangle.values[1, span], triangle.indices[span]
    rest = high[row], low[row]
    for k in range(len(indices)):
        rest = _subtract_product(rest, (row_high[k], row_low[k]), (high[indices[k]], low[indices[k]]))
    return two_sum(*rest)


@strict_kernel
def _substitute_forward(triangle: _Triangle, vector: Array) -> None:
    for row in range(len(vector)):
        rest = vector[row]
        for place in range(triangle.starts[row], triangle.starts[row + 1]):
            rest -= triangle.values[0, place] * vector[triangle.indices[place]]
        vector[row] = rest / triangle.pivots[0, row]


@strict_kernel
def _substitute_back(triangle: _Triangle, vector: Array, lowest: int, row: int) -> int:
    """Apply L⁻ᵀ to the entries before `row`, which are 0 before `lowest`. Return the new `lowest`."""
    while row > lowest:
        row -= 1
        entry = vector[row] = vector[row] / triangle.pivots[0, row]
        span = slice(triangle.starts[row], triangle.starts[row + 1])
        values, indices = triangle.values[0, span], triangle.indices[span]
        if entry and len(indices):
            lowest = min(lowest, indices[0])
            for k in range(len(indices)):
                vector[indices[k]] -= values[k] * entry
    return lowest


@strict_subroutine
def _add_product(high: float, low: float, a: float, b: float) -> Pair:
    product, product_error = two_product(a, b)
    high, sum_error = two_sum(high, product)
    return high, low + (product_error + sum_error)


@strict_subroutine
def _subtract_product(total: Pair, a: Pair, b: Pair) -> Pair:
    return _add_product(total[0], total[1] - (a[0] * b[1] + a[1] * b[0]), -a[0], b[0])


@strict_subroutine
def _divide(dividend: Pair, divisor: Pair) -> Pair:
    quotient = dividend[0] / divisor[0]
    high, low = _subtract_product(dividend, (quotient, 0.0), divisor)
    return two_sum(quotient, (high + low) / divisor[0])
