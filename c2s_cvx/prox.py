"""Closed-form proximal operators: each returns argmin over x of ½‖x − z‖² + threshold·penalty(x)."""

import numpy as np

from c2s_cvx._support.validation import Array, choice


def soft_threshold(z: Array, threshold: float | Array) -> Array:
    """The prox of ‖x‖₁ (Yang et al., Eq. 10)."""
    return z - np.minimum(np.maximum(z, -threshold), threshold)


def group_soft_threshold(z: Array, threshold: float | Array, axis: int = -1) -> Array:
    """The prox of the sum of 2-norms taken along `axis`.

    Eq. 11 of Yang et al. is `axis=1` on P (a group per feature); Eq. 12 is `axis=0` on U (one per task).
    """
    norms = np.sqrt(np.square(z).sum(axis=axis, keepdims=True))
    return z * (np.maximum(norms - threshold, 0.0) / np.where(norms > 0, norms, 1.0))


def power_threshold(z: Array, threshold: float | Array, r: float) -> Array:
    """The prox of Σ|x|^r for 0 < r ≤ 1. Below 1 it jumps from 0, and a tie goes to 0."""
    size = np.abs(z)
    return np.sign(z) * _larger_root(size, threshold, r) * (threshold < critical_threshold(size, r))


def norm_power_threshold(z: Array, threshold: float | Array, p: int, r: float) -> Array:
    """The prox of ‖x‖_p^r along the last axis, for p in {1, 2} and 0 < r ≤ 1: SPLIT's reduced penalty.

    It is the global minimiser, though the penalty is not convex for r < 1. `threshold` is a number, or
    has one entry per vector and a last axis of length 1.
    """
    choice("p", p, (1, 2))
    if p == 2:
        norms = np.sqrt(np.square(z).sum(axis=-1, keepdims=True))
        return z * (power_threshold(norms, threshold, r) / np.where(norms > 0, norms, 1.0))
    # The minimiser is a soft threshold of z. If it keeps m entries, its 1-norm S solves
    # S + m·threshold·r·S^(r−1) = the sum of the m largest |z|.
    sizes, counts = -np.sort(-np.abs(z), axis=-1), np.arange(1, z.shape[-1] + 1)
    sums = np.cumsum(sizes, axis=-1)
    norms = _larger_root(sums, counts * threshold, r)
    levels = (sums - norms) / counts
    gains = 0.5 * (np.cumsum(np.square(sizes), axis=-1) - counts * np.square(levels)) - threshold * norms**r
    gains = np.where((norms > 0) & (levels <= sizes), gains, 0.0)
    level = np.take_along_axis(levels, gains.argmax(axis=-1, keepdims=True), axis=-1)
    return soft_threshold(z, level) * (gains.max(axis=-1, keepdims=True) > 0)


def critical_threshold(size: Array, r: float) -> Array:
    """The least threshold at which `power_threshold` sends a number of this size to 0."""
    return (2 - 2 * r) ** (1 - r) * (size / (2 - r)) ** (2 - r)


def _larger_root(total: Array, weight: float | Array, r: float) -> Array:
    """The larger S with S + weight·r·S^(r−1) = total, or 0 where there is none."""
    if not 0 < r <= 1:
        raise ValueError(f"r must be above 0 and at most 1, not {r}")
    if r == 1:
        return np.maximum(total - weight, 0.0)
    # In units of the total, u + slope·u^(r−1) = 1.
    fold = (1 - r) / (2 - r)  # the u at which the two roots meet
    useful = weight * r < (1 - fold) * fold ** (1 - r) * total ** (2 - r)
    slope = np.where(useful, weight * r, 0.0) / np.where(useful, total, 1.0) ** (2 - r)
    root = 1.0 - slope
    # Newton from above, on a convex curve. A root near the fold is slow, but never the best.
    for _ in range(10):
        bend = slope * root ** (r - 1)
        root = root - (root + bend - 1.0) / (1.0 + (r - 1) * bend / root)
    return useful * root * total
