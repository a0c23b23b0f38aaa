"""Closed-form proximal operators: each returns argmin over x of ½‖x − z‖² + threshold·penalty(x)."""

import numpy as np

from c2s_cvx.validation import Array


def soft_threshold(z: Array, threshold: float | Array) -> Array:
    """The prox of ‖x‖₁ (Yang et al., Eq. 10)."""
    return np.sign(z) * np.maximum(np.abs(z) - threshold, 0.0)


def group_soft_threshold(z: Array, threshold: float | Array, axis: int = -1) -> Array:
    """The prox of the sum of 2-norms taken along `axis`.

    Eq. 11 of Yang et al. is `axis=1` on P (a group per feature); Eq. 12 is `axis=0` on U (one per task).
    """
    norms = np.sqrt(np.square(z).sum(axis=axis, keepdims=True))
    return z * (np.maximum(norms - threshold, 0.0) / np.where(norms > 0, norms, 1.0))
