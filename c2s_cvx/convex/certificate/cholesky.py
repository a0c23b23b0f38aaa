"""Gram matrices and their Cholesky factors in double-double arithmetic, one per component of some columns.

Doubles would resolve singular values down to 1e-8 of the largest; this reaches about 1e-13. Arrays named
`gram` have two rows, high and low, and hold each component's square matrix from `offsets[component]` on.
"""

import math

from c2s_cvx._support.double_double import strict_kernel, strict_subroutine, two_product, two_sum
from c2s_cvx._support.validation import Array, Indices

Sparse = tuple[Array, Indices, Indices]


@strict_kernel
def add_squares(matrix: Sparse, row_scales: Array, squares: Array, largest: Array) -> None:
    """Each column's sum of squares once the rows are scaled, and its largest entry on the rows that count."""
    values, starts, columns = matrix
    for i in range(len(row_scales)):
        if row_scales[i] > 0:
            for k in range(starts[i], starts[i + 1]):
                squares[columns[k]] += (row_scales[i] * values[k]) ** 2
                largest[columns[k]] = max(largest[columns[k]], abs(values[k]))


@strict_kernel
def add_gram(
    matrix: Sparse,
    scales: tuple[Array, Array],
    rows: Indices,
    places: tuple[Indices, Indices, Indices],
    gram: Array,
    row_norms: Array,
    scaled: Array,
) -> None:
    """Add these rows, scaled by row and by column, to the lower triangles. `scaled` is room for one row."""
    (values, starts, columns), (row_scales, column_scales), (component_of, bounds, offsets) = (
        matrix,
        scales,
        places,
    )
    for i in rows:
        own, component, square = columns[starts[i] : starts[i + 1]], component_of[i], 0.0
        first, width = bounds[component], bounds[component + 1] - bounds[component]
        for k in range(len(own)):
            scaled[k] = row_scales[i] * values[starts[i] + k] * column_scales[own[k]]
            square += scaled[k] * scaled[k]
        row_norms[i] = math.sqrt(square)
        for k in range(len(own)):
            start = offsets[component] + (own[k] - first) * width
            high, low, factor = gram[0, start : start + width], gram[1, start : start + width], scaled[k]
            if own[k] - first == k:  # no gaps so far, so this loop can be vectorised
                for j in range(k + 1):
                    high[j], low[j] = _add_product(high[j], low[j], factor, scaled[j])
            else:
                for place in range(k + 1):
                    j = own[place] - first
                    high[j], low[j] = _add_product(high[j], low[j], factor, scaled[place])


@strict_subroutine
def _add_product(high: float, low: float, a: float, b: float) -> tuple[float, float]:
    product, product_error = two_product(a, b)
    high, sum_error = two_sum(high, product)
    return high, low + (product_error + sum_error)


@strict_subroutine
def _subtract_product(
    high: float, low: float, a: tuple[float, float], b: tuple[float, float]
) -> tuple[float, float]:
    return _add_product(high, low - (a[0] * b[1] + a[1] * b[0]), -a[0], b[0])


@strict_subroutine
def _divide(high: float, low: float, divisor: tuple[float, float]) -> tuple[float, float]:
    quotient = (high + low) / divisor[0]
    high, low = _subtract_product(high, low, (quotient, 0.0), divisor)
    return two_sum(quotient, (high + low) / divisor[0])


@strict_kernel
def eliminate(
    span: tuple[int, int],
    places: tuple[Indices, Indices, Indices],
    gram: Array,
    limits: Array,
    factors: tuple[Indices, Indices, Indices, Array, Array],
    work: Array,
) -> None:
    """Take the columns in `span` in turn, keeping each that leaves its component's factor R well conditioned.

    R overwrites the upper triangle. A component's kept columns are listed in `kept` from its first column on,
    and the columns of R⁻¹ are packed into `inverse` from `inverse_offsets[component]` on. `squares` is
    ‖R⁻¹‖_F², which stays within `limits`.
    """
    component_of, bounds, offsets = places
    ranks, kept, inverse_offsets, inverse, squares = factors
    for column in range(*span):
        component = component_of[column]
        first, rank, start = bounds[component], ranks[component], offsets[component]
        width, packed = bounds[component + 1] - first, inverse_offsets[component]
        if packed + (rank + 1) * (rank + 2) // 2 > inverse_offsets[component + 1]:
            continue  # as many columns as rows
        own = start + (column - first) * width
        high, low, combination = work[0, :rank], work[1, :rank], work[2, :rank]
        for a in range(rank):
            entry = own + kept[first + a] - first
            high[a], low[a], combination[a] = gram[0, entry], gram[1, entry], 0.0
        rest_high, rest_low = gram[0, own + column - first], gram[1, own + column - first]
        for a in range(rank):
            if high[a] or low[a]:
                diagonal = start + a * width + a
                solved = high[a], low[a] = _divide(high[a], low[a], (gram[0, diagonal], gram[1, diagonal]))
                rest_high, rest_low = _subtract_product(rest_high, rest_low, solved, solved)
                later_high, later_low = high[a + 1 :], low[a + 1 :]
                row_high, row_low = gram[0, diagonal + 1 :], gram[1, diagonal + 1 :]
                for b in range(len(later_high)):
                    pair = row_high[b], row_low[b]
                    later_high[b], later_low[b] = _subtract_product(later_high[b], later_low[b], solved, pair)
                earlier = inverse[packed + a * (a + 1) // 2 :]
                for b in range(a + 1):
                    combination[b] += solved[0] * earlier[b]
        rest_high, rest_low = two_sum(rest_high, rest_low)
        square = 1.0
        for a in range(rank):
            square += combination[a] * combination[a]
        if not (rest_high > 0 and squares[component] + square / rest_high <= limits[component]):
            continue
        pivot = math.sqrt(rest_high)
        left_high, left_low = _subtract_product(rest_high, rest_low, (pivot, 0.0), (pivot, 0.0))
        packed += rank * (rank + 1) // 2
        for a in range(rank):
            gram[0, start + a * width + rank], gram[1, start + a * width + rank] = high[a], low[a]
            inverse[packed + a] = -combination[a] / pivot
        diagonal = start + rank * width + rank
        gram[0, diagonal], gram[1, diagonal] = two_sum(pivot, (left_high + left_low) / (2 * pivot))
        inverse[packed + rank], kept[first + rank] = 1 / pivot, column
        ranks[component], squares[component] = rank + 1, squares[component] + square / rest_high


@strict_kernel
def solve(
    bounds: Indices, factors: tuple[Indices, Indices, Indices, Array, Array], right: Array, out: Array
) -> None:
    """Add R⁻¹R⁻ᵀ right to `out`, on the kept columns."""
    ranks, kept, inverse_offsets, inverse, _ = factors
    for component in range(len(ranks)):
        own = kept[bounds[component] :]
        for a in range(ranks[component]):
            column, total = inverse[inverse_offsets[component] + a * (a + 1) // 2 :], 0.0
            for b in range(a + 1):
                total += column[b] * right[own[b]]
            if total:
                for b in range(a + 1):
                    out[own[b]] += total * column[b]
