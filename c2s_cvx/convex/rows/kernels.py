"""The products with the raw rows, and the group norms. None needs a temporary the size of X."""

import math
from functools import partial

from c2s_cvx._support.compiled import any_layout, lean_kernel
from c2s_cvx._support.validation import Array, Indices


@lean_kernel
def fitted_values(X: Array, task: Indices, weights: Array, out: Array) -> None:
    """out[i] = ⟨X[i], weights[task[i]]⟩."""
    for i in range(len(X)):
        row, own, total = X[i], weights[task[i]], 0.0
        for j in range(len(row)):
            total += row[j] * own[j]
        out[i] = total


@lean_kernel
def add_correlations(X: Array, task: Indices, attribute: Indices, vector: Array, sums: Array) -> None:
    """Add X_tᵀ vector_t to row t of `sums`, to its attribute's row after those, and to the last row."""
    for i in range(len(X)):
        row, own, value = X[i], sums[task[i]], vector[i]
        for j in range(len(row)):
            own[j] += value * row[j]
    for source in range(len(sums) - 1):
        row, parent = (
            sums[source],
            sums[len(attribute) + attribute[source] if source < len(attribute) else -1],
        )
        for j in range(len(row)):
            parent[j] += row[j]


@partial(
    lean_kernel,
    signature_or_function=[(any_layout(1), any_layout(2), any_layout(2), any_layout(1, writable=True))],
)
def group_norms(
    theta: Array, P: Array, U: Array, out: Array
) -> tuple[tuple[float, float, float], tuple[float, float, float]]:
    """Write |θ|, P's row norms and U's column norms to `out`. Returns each block's sum, and its largest."""
    d = len(theta)
    common = rows = users = top_common = top_row = top_user = 0.0
    for j in range(d):
        square = 0.0
        for a in range(P.shape[1]):
            square += P[j, a] * P[j, a]
        out[j], out[d + j] = abs(theta[j]), math.sqrt(square)
        common, rows = common + out[j], rows + out[d + j]
        top_common = top_common if top_common > out[j] else out[j]
        top_row = top_row if top_row > out[d + j] else out[d + j]
    for t in range(U.shape[1]):
        square = 0.0
        for j in range(d):
            square += U[j, t] * U[j, t]
        out[2 * d + t] = norm = math.sqrt(square)
        users, top_user = users + norm, top_user if top_user > norm else norm
    return (common, rows, users), (top_common, top_row, top_user)
