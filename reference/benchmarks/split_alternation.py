"""The plain alternation over A, B and H for SPLIT with q = 2, in NumPy: the baseline for the objective.

It gets every help that keeps it plain: Gram matrices, warm starts, and the closed-form B and balance.
"""

import numpy as np
from scipy.optimize import nnls


def alternate(instance, seed, tol=1e-5, max_rounds=2_000):
    """(A, B, H) from a random start. It stops as the paper does, at a relative change of `tol`."""
    sizes, topics, p = instance.view_sizes, instance.n_topics, instance.p
    lambda1, lambda2, eta, views = instance.lambda1, instance.lambda2, instance.eta, len(sizes)
    shared = all(X is instance.Xs[0] for X in instance.Xs)
    grams = np.array([X.T @ X for X in instance.Xs[: 1 if shared else None]]) / views**2
    linear = np.array([y @ X for X, y in zip(instance.Xs, instance.ys, strict=True)]) / views
    member = np.repeat(np.eye(views), sizes, axis=0)
    largest = np.linalg.eigvalsh(grams)[:, -1].max()

    def couplings(H):
        return (H @ H.T)[None] if shared else np.einsum("kt,lt->tkl", H, H)

    def best_A(A, B, H):
        """Accelerated proximal gradient in W = A ∘ B, until W stops moving or for 100 steps."""
        scales, pull = member @ B, (H @ linear).T
        step = 1 / (largest * np.maximum(np.abs(H @ H.T).sum(axis=0), 1e-100))
        shrink = step * lambda1 / np.maximum(scales**p, 1e-200)
        W = ahead = A * scales
        for k in range(100):
            image = (
                grams[0] @ ahead @ (H @ H.T) if shared else (H @ (grams @ (ahead @ H).T[..., None])[..., 0]).T
            )
            Z = ahead - step * (image - pull)
            new = np.sign(Z) * np.maximum(np.abs(Z) - shrink / 2, 0) if p == 1 else Z / (1 + shrink)
            ahead, moved, W = new + k / (k + 3) * (new - W), np.linalg.norm(new - W), new
            if moved <= 3e-4 * np.linalg.norm(W):
                break
        return W / np.where(scales > 0, scales, np.inf)

    def best_B(A, H):
        columns = (member[:, :, None] * A[:, None, :]).reshape(len(A), -1)
        hessian = (columns.T @ grams @ columns * np.tile(couplings(H), (1, views, views))).sum(axis=0)
        factor = np.linalg.cholesky(hessian + lambda2 * np.eye(len(hessian)))
        pull = (member.T @ (A * (H @ linear).T)).ravel()
        return nnls(factor.T, np.linalg.solve(factor, pull))[0].reshape(views, topics)

    def best_H(W):
        pull = linear @ W
        H = np.linalg.solve(W.T @ grams @ W + eta * np.eye(topics), pull[:, :, None])[:, :, 0]
        return H.T, (H * pull).sum()

    rng, previous = np.random.default_rng(seed), np.inf
    A, B = rng.standard_normal((sum(sizes), topics)), rng.uniform(0.5, 1.5, (views, topics))
    H, total = rng.standard_normal((topics, len(linear))), sum(y @ y for y in instance.ys)
    for _ in range(max_rounds):
        A = best_A(A, B, H)
        B = best_B(A, H)
        H, explained = best_H(A * (member @ B))
        value = total - explained + lambda1 * (np.abs(A) ** p).sum() + lambda2 * (B**2).sum()
        if previous - value <= tol * value or not H.any():
            break
        previous, W = value, A * (member @ B)
        B = (p * lambda1 / (2 * lambda2) * member.T @ np.abs(W) ** p) ** (1 / (p + 2))
        A = W * (member @ (1 / np.where(B > 0, B, np.inf)))
        # Each topic is cheapest when λ2‖β‖² = η‖h‖², with the same share kept for A.
        ratios = eta * (H**2).sum(axis=1) / np.maximum(lambda2 * (B**2).sum(axis=0), 1e-200)
        scale = np.where(B.any(axis=0) & (ratios > 0), ratios, 1.0) ** (1 / (2 * p / (p + 2) + 2))
        A, B, H = A * scale ** (2 / (p + 2)), B * scale ** (p / (p + 2)), H / scale[:, None]
    return A, B, H
