"""The two products with the raw rows. They need no temporary the size of X."""

from c2s_cvx.compiled import lean_kernel
from c2s_cvx.validation import Array, Indices


@lean_kernel
def fitted_values(X: Array, task: Indices, weights: Array, out: Array) -> None:
    """out[i] = ⟨X[i], weights[task[i]]⟩."""
    for i in range(X.shape[0]):
        t, total = task[i], 0.0
        for j in range(X.shape[1]):
            total += X[i, j] * weights[t, j]
        out[i] = total


@lean_kernel
def add_correlations(X: Array, task: Indices, vector: Array, out: Array) -> None:
    """out[t] += X_tᵀ vector_t."""
    for i in range(X.shape[0]):
        t, value = task[i], vector[i]
        for j in range(X.shape[1]):
            out[t, j] += value * X[i, j]
