"""SPLIT as printed in the supplement to Sun et al. 2019: Eq. 1 and Algorithm 1, in plain loops.

This is the oracle for the package, so it imports nothing from it. The one change is that β's exponent in
Eq. 1 is q, where the supplement prints k. `python -m reference.split` shows Algorithm 1 going uphill.
"""

import cvxpy as cp
import numpy as np


def _views(view_sizes):
    """The view of each feature."""
    return [view for view, size in enumerate(view_sizes) for _ in range(size)]


def _loss(name, y, fitted):
    if name == "squared":
        return cp.sum_squares(y - fitted)
    margins = cp.multiply(y, fitted)
    return cp.sum(cp.logistic(-margins) if name == "logistic" else cp.pos(1 - margins))


def equation_1(instance, A, B, H):
    """The objective as a CVXPY expression. Any one of A, B and H may be a variable.

    `instance` has Xs, ys, view_sizes, lambda1, lambda2, eta, p and q, and perhaps the name of a loss.
    """
    W = cp.multiply(A, B[_views(instance.view_sizes), :])
    total = 0
    for t, (X, y) in enumerate(zip(instance.Xs, instance.ys, strict=True)):
        fitted = X @ (W @ H[:, t]) / len(instance.view_sizes)
        total += _loss(getattr(instance, "loss", "squared"), y, fitted)
    total += instance.lambda1 * cp.sum(cp.abs(A) ** instance.p)
    total += instance.lambda2 * cp.sum(cp.abs(B) ** instance.q)
    return total + instance.eta * cp.sum_squares(H)


def objective(instance, A, B, H):
    """Eq. 1 at a point."""
    return float(equation_1(instance, A, B, H).value)


def best_block(instance, block, A, B, H):
    """The minimiser of Eq. 1 over "A", "B" or "H", with the other two held fixed."""
    point = {"A": A, "B": B, "H": H}
    point[block] = variable = cp.Variable(point[block].shape, nonneg=block == "B")
    cp.Problem(cp.Minimize(equation_1(instance, **point))).solve(solver=cp.CLARABEL)
    return variable.value


def algorithm_1(instance, A, B, H, iterations):
    """The printed iteration for p = 1 and q = 2. Returns the last (A, B, H), and Eq. 1 at every iterate."""
    views, history = np.array(_views(instance.view_sizes)), [objective(instance, A, B, H)]
    for _ in range(iterations):
        A = best_block(instance, "A", A, B, H)  # line 3
        B = np.zeros(B.shape)
        for v, k in np.ndindex(B.shape):  # line 4
            B[v, k] = np.sqrt(instance.lambda1 / instance.lambda2 * np.abs(A[views == v, k]).sum())
        H = best_block(instance, "H", A, B, H)  # line 5
        history.append(objective(instance, A, B, H))
    return (A, B, H), history


if __name__ == "__main__":
    from reference.benchmarks.split_workloads import Instance

    scalar = Instance([np.ones((1, 1))], [np.array([4.0])], [1], 1, 1.0, 1.0, 1.0)
    _, values = algorithm_1(scalar, np.array([[3.5]]), np.ones((1, 1)), np.ones((1, 1)), 40)
    print("(4 − abh)² + |a| + b² + h² from (3.5, 1, 1):", *(f"{value:.4f}" for value in values[:5]), end=" ")
    print(f"… {values[-1]:.4f}. The minimum is 5.525776.")
