"""The products with the raw rows in double-double arithmetic, for where rounding would hide the answer."""

import numpy as np

from c2s_cvx._support.double_double import strict_kernel, two_product, two_sum
from c2s_cvx._support.validation import Array


def weights_of(A: Array, expanded_B: Array, H: Array) -> Array:
    """Θ = (A ∘ B) H as (tasks, high and low, features)."""
    Theta = np.empty((H.shape[1], 2, len(A)))
    _weights_of(*(np.array(factor, order="C") for factor in (A, expanded_B, H)), Theta)
    return Theta


@strict_kernel
def _weights_of(A: Array, B: Array, H: Array, Theta: Array) -> None:
    for task in range(H.shape[1]):
        for j in range(len(A)):
            high = low = 0.0
            for k in range(len(H)):
                w, w_error = two_product(A[j, k], B[j, k])
                product, product_error = two_product(w, H[k, task])
                high, sum_error = two_sum(high, product)
                low += product_error + sum_error + w_error * H[k, task]
            Theta[task, 0, j], Theta[task, 1, j] = high, low


@strict_kernel
def fitted_less(X: Array, theta: Array, n_views: float, subtracted: Array, out: Array) -> None:
    """Write X θ / V − `subtracted`, with θ given as high and low, and rounded only at the end."""
    for i in range(len(X)):
        high, low = two_product(-n_views, subtracted[i])
        for j in range(X.shape[1]):
            product, product_error = two_product(X[i, j], theta[0, j])
            high, sum_error = two_sum(high, product)
            low += product_error + sum_error + X[i, j] * theta[1, j]
        out[i] = (high + low) / n_views


@strict_kernel
def add_correlations(X: Array, dual: Array, high: Array, low: Array) -> None:
    """Add Xᵀν to high + low."""
    for i in range(len(X)):
        for j in range(X.shape[1]):
            product, product_error = two_product(X[i, j], dual[i])
            high[j], sum_error = two_sum(high[j], product)
            low[j] += product_error + sum_error
