"""The products with the raw rows in double-double arithmetic: each number is a sum high + low."""

from c2s_cvx._support.double_double import strict_kernel, two_product, two_sum
from c2s_cvx._support.validation import EPSILON, Array, Indices
from c2s_cvx.convex.objective.products import Layout, count_repeats, row_span


@strict_kernel
def add_fitted(
    values: Array, starts: Layout, columns: Layout, group: Indices, weights: Array, fitted: Array
) -> None:
    """Add ⟨x_i, weights[group[i]]⟩ to `fitted`, whose rows are high, low and a bound on the error."""
    width = weights.shape[1]
    repeats = count_repeats(values, starts, width, group)
    for i in range(len(group)):
        first, last = row_span(starts, width, repeats, i)
        high, low, rounded = fitted[0, i], fitted[1, i], 0.0
        for k in range(last - first):
            j = k if columns is None else columns[first + k]
            product, product_error = two_product(values[first + k], weights[group[i], j])
            high, sum_error = two_sum(high, product)
            low += product_error + sum_error
            rounded += abs(product_error + sum_error) + abs(low)
        fitted[0, i], fitted[1, i] = two_sum(high, low)
        fitted[2, i] += EPSILON * rounded


@strict_kernel
def add_correlations(
    values: Array, starts: Layout, columns: Layout, group: Indices, vector: Array, sums: Array
) -> None:
    """Add vector[i]·x_i to its group's sums. Both arrays hold high, low and a bound on the error, in turn."""
    width = sums.shape[2]
    repeats = count_repeats(values, starts, width, group)
    for i in range(len(group)):
        first, last = row_span(starts, width, repeats, i)
        row, high, low, error = values[first:last], sums[0, group[i]], sums[1, group[i]], sums[2, group[i]]
        factor, factor_low = vector[0, i], vector[1, i]
        factor_error = vector[2, i] + EPSILON * abs(factor_low)
        for k in range(len(row)):
            j = k if columns is None else columns[first + k]
            product, product_error = two_product(row[k], factor)
            high[j], sum_error = two_sum(high[j], product)
            lost = product_error + sum_error
            rest = lost + row[k] * factor_low
            low[j] += rest
            error[j] += EPSILON * (abs(lost) + abs(rest) + abs(low[j])) + abs(row[k]) * factor_error


@strict_kernel
def add_to_vector(change: Array, vector: Array) -> None:
    """Add `change` to the high and low parts in the first two rows of `vector`."""
    for i in range(len(change)):
        high, lost = two_sum(vector[0, i], change[i])
        vector[0, i], vector[1, i] = two_sum(high, lost + vector[1, i])
