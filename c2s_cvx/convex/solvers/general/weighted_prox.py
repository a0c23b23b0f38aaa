"""The proximal operator of the 2-norm, when each entry has its own curvature."""

import math

from c2s_cvx._support.compiled import lean_subroutine
from c2s_cvx._support.validation import Array

_ROOT_STEPS = 50
_LAST_STEP = 1e-7  # Newton's method squares it


@lean_subroutine
def minimise_with_norm(linear: Array, curvature: Array, threshold: float, guess: float, out: Array) -> None:
    """Set `out` to the w that minimises Σ(½·curvature·w² − linear·w) + threshold·‖w‖. `guess` is at ‖w‖."""
    square = total_curvature = norm = 0.0
    for g in range(len(linear)):
        square += linear[g] * linear[g]
        total_curvature += curvature[g]
    if threshold and square > threshold * threshold and total_curvature > 0:
        # Newton's method on a concave function: after one step it is below the root, and climbs to it.
        least = (math.sqrt(square) - threshold) / total_curvature
        norm = guess if guess > least else least
        for _ in range(_ROOT_STEPS):
            total = slope = 0.0
            for g in range(len(linear)):
                inverse = 1.0 / (curvature[g] * norm + threshold)
                share = linear[g] * linear[g] * inverse * inverse
                total += share
                slope += share * curvature[g] * inverse
            step = total * (math.sqrt(total) - 1.0) / slope
            norm = norm + step if norm + step > least else least
            if not abs(step) > _LAST_STEP * norm:
                break
    added = threshold / norm if threshold else 0.0
    for g in range(len(linear)):
        out[g] = linear[g] / (curvature[g] + added) if curvature[g] + added > 0 else 0.0
