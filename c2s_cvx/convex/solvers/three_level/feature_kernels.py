"""Kernels over features. Row l of `shared` is (θ_l, P[l, :])."""

import math

import numpy as np

from c2s_cvx._support.compiled import lean_kernel, lean_subroutine
from c2s_cvx._support.validation import Array
from c2s_cvx.convex.solvers.three_level.state import Penalties

_ROOT_STEPS = 100
_ROUNDING = 1e-15


@lean_subroutine
def row_penalty(row: Array, penalties: Penalties, j: int) -> float:
    """The penalty of feature j's row."""
    square = 0.0
    for a in range(1, len(row)):
        square += row[a] * row[a]
    total = abs(row[0]) * (penalties.common[j] + penalties.common_ridge[j] * abs(row[0])) if row[0] else 0.0
    if square:
        total += penalties.attribute[j] * math.sqrt(square) + penalties.attribute_ridge[j] * square
    return total


@lean_kernel
def assess(
    shared: Array,
    negative_gradient: Array,
    penalties: Penalties,
    loss: float,
    user_penalty: float,
    scores: Array,
) -> tuple[float, float, float]:
    """The objective, the penalty of (θ, P), and an estimate of the gap that says when to certify.

    `scores` gets how strongly each feature wants to move: above 1 it violates optimality, and it is infinite
    if the feature is already in use. Free weights are left out of the estimate.
    """
    total = slack = 0.0
    worst = 1.0
    for j in range(len(shared)):
        summed = square = inner = 0.0
        used = shared[j, 0] != 0
        for a in range(len(negative_gradient)):
            summed += negative_gradient[a, j]
            square += negative_gradient[a, j] * negative_gradient[a, j]
            inner += negative_gradient[a, j] * shared[j, a + 1]
            used |= shared[j, a + 1] != 0
        own, scores[j] = row_penalty(shared[j], penalties, j), np.inf if used else 0.0
        total += own
        slack += own
        for dual_norm, product, strength, ridge in (
            (abs(summed), summed * shared[j, 0], penalties.common[j], penalties.common_ridge[j]),
            (math.sqrt(square), inner, penalties.attribute[j], penalties.attribute_ridge[j]),
        ):
            ratio = dual_norm / strength if strength else np.inf
            scores[j] = ratio if ratio > scores[j] else scores[j]
            slack -= product if strength or ridge else 0.0
            if ridge and ratio > 1:
                slack += (dual_norm - strength) * (dual_norm - strength) / (4 * ridge)
            elif strength and ratio > worst:
                worst = ratio
    lost = 1.0 - 1.0 / worst
    estimate = abs(slack + lost * (total - slack)) + lost * (user_penalty + lost * loss)
    return loss + user_penalty + total, total, estimate


@lean_subroutine
def merged_prox(values: Array, penalties: Penalties, j: int, step: float, row: Array) -> None:
    """Set row = (θ, p) to minimise ½‖θ + p − values‖² + step times feature j's penalty."""
    count = len(values)
    mean = spread = 0.0
    for a in range(count):
        mean += values[a]
    mean /= count
    for a in range(count):
        spread += (values[a] - mean) * (values[a] - mean)
    unit, attribute = math.sqrt(count), step * penalties.attribute[j]
    along, limit = unit * abs(mean), step * penalties.common[j] / unit
    stiffness = 2.0 * step * penalties.common_ridge[j] / count
    kept = 1.0 / (1.0 + 2.0 * step * penalties.attribute_ridge[j])
    # `left` is what θ leaves along the all-ones direction: where the two penalties have the same slope.
    left = along if along < limit else (limit + stiffness * along) / (1.0 + stiffness)
    if left < along and left * left + spread > attribute * attribute:
        norm = math.sqrt(along * along + spread)
        if along * (kept * attribute / norm + 1.0 - kept) <= limit:
            left = along
        elif kept == 1 and not stiffness:
            left = limit * math.sqrt(spread / (attribute * attribute - limit * limit))
        else:
            for _ in range(_ROOT_STEPS):  # Newton from the left on a concave function
                norm, slope = math.sqrt(left * left + spread), limit + stiffness * (along - left)
                error = slope - left * (kept * attribute / norm + 1.0 - kept)
                if not error > _ROUNDING * slope:
                    break
                left += error / (kept * attribute * spread / (norm * norm * norm) + 1.0 - kept + stiffness)
    theta = math.copysign((along - left) / unit, mean) if left < along else 0.0
    norm = math.sqrt(left * left + spread)
    factor = kept * (1.0 - attribute / norm) if norm > attribute else 0.0
    row[0] = theta
    for a in range(count):
        row[a + 1] = factor * (values[a] - theta)
