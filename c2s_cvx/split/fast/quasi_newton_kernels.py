"""The compiled loops of `quasi_newton`, on points x = [Wᵀ H] with one row per topic."""

import numpy as np

from c2s_cvx._support.compiled import kernel
from c2s_cvx._support.sums import add, dot
from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.split.fast.kernels import Constants, weigh_blocks


@kernel
def penalise(
    x: Array,
    loss_gradient: Array,
    ends: Indices,
    constants: Constants,
    free_B: bool,
    weights: Array,
    gradient: Array,
) -> tuple[float, float, float]:
    """The blocks' cost, η‖H‖² and an estimate of the gap. It writes `gradient`, and a free B's weights."""
    p, _, _, eta = constants
    cost = ridge = largest = squares = 0.0
    for k in range(len(x)):
        cost += weigh_blocks(x[k], ends, constants, weights, k, free_B)
        start = 0
        for view in range(len(ends)):
            weight, end = weights[view, k], ends[view]
            for i in range(start, end):
                value, slope = x[k, i], loss_gradient[k, i]
                if weight == np.inf:
                    slope = 0.0
                elif p == 2:
                    slope += 2 * weight * value
                elif value != 0.0:
                    slope += np.copysign(weight, value)
                else:
                    slope = np.copysign(max(abs(slope) - weight, 0.0), slope)
                gradient[k, i] = slope
                largest, squares = max(largest, abs(slope) / weight), squares + slope * slope / (4 * weight)
            start = end
        for i in range(start, x.shape[1]):
            ridge += eta * x[k, i] * x[k, i]
            gradient[k, i] = loss_gradient[k, i] + 2 * eta * x[k, i]
    return cost, ridge, largest * cost if p == 1 else (squares * cost) ** 0.5 if free_B else squares


@kernel
def search_direction(
    x: Array, gradient: Array, metric: Array, weights: Array, ends: Indices, p: int, pairs: Array, count: int
) -> Array:
    """The L-BFGS direction by the two-loop recursion. Entries held at zero take no part in it."""
    inverse, free = np.empty(x.shape), np.empty(x.shape)
    for k in range(len(x)):
        view = 0
        for i in range(x.shape[1]):
            view += view < len(ends) and i == ends[view]
            diagonal = metric[k, i]
            if view < len(ends) and p == 2:
                diagonal += 2 * weights[view, k]
            elif view < len(ends) and diagonal == 0.0 and x[k, i] != 0.0:
                diagonal = weights[view, k] / abs(x[k, i])  # the loss ignores this entry: go straight to 0
            moves = (x[k, i] != 0.0 or gradient[k, i] != 0.0) and 0.0 < diagonal < np.inf
            free[k, i], inverse[k, i] = moves, 1 / diagonal if moves else 0.0
    result = np.empty(x.shape)
    direction, mask, scaling, slopes = (
        result.reshape(-1),
        free.reshape(-1),
        inverse.reshape(-1),
        gradient.reshape(-1),
    )
    for i in range(len(direction)):
        direction[i] = -slopes[i] * mask[i]
    used, scale = min(count, len(pairs)), 0.0
    curvatures, shares = np.empty(used), np.empty(used)
    for age in range(used):
        step, change = pairs[(count - 1 - age) % len(pairs), 0], pairs[(count - 1 - age) % len(pairs), 1]
        curvature = along = size = 0.0
        for i in range(len(direction)):
            curvature += step[i] * change[i] * mask[i]
            along += step[i] * direction[i]
            size += change[i] * change[i] * scaling[i]
        curvatures[age] = curvature if curvature > 1e-8 * size > 0.0 else 0.0
        if curvatures[age]:
            share, scale = along / curvature, scale or curvature / size
            shares[age] = share
            for i in range(len(direction)):
                direction[i] -= share * change[i] * mask[i]
    for i in range(len(direction)):
        direction[i] *= (scale or 1.0) * scaling[i]
    for age in range(used - 1, -1, -1):
        if curvatures[age]:
            step, change = pairs[(count - 1 - age) % len(pairs), 0], pairs[(count - 1 - age) % len(pairs), 1]
            share = shares[age] - dot(change, direction) / curvatures[age]
            for i in range(len(direction)):
                direction[i] += share * step[i] * mask[i]
    return result


@kernel
def advance(
    x: Array,
    gradient: Array,
    length: float,
    direction: Array,
    ends: Indices,
    p: int,
    free_B: bool,
    out: Array,
) -> float:
    """Write x + length·direction, stopped at the kinks, to `out`. Returns the first-order change."""
    slope = 0.0
    for k in range(len(x)):
        for i in range(x.shape[1]):
            out[k, i] = x[k, i] + length * direction[k, i]
        start = 0
        for end in ends:
            old, new = x[k, start:end], out[k, start:end]
            if p == 1:
                for i in range(len(new)):
                    if new[i] * (old[i] if old[i] != 0.0 else -gradient[k, start + i]) <= 0.0:
                        new[i] = 0.0
            elif free_B and dot(old, new) <= 0.0:
                add(new, -1.0, new)
            start = end
        for i in range(x.shape[1]):
            slope += gradient[k, i] * (out[k, i] - x[k, i])
    return slope


@kernel
def remember(
    before: Array, after: Array, gradients: tuple[Array, Array], of_loss: tuple[Array, Array], pair: Array
) -> None:
    """Write a step and its change of gradient. At a kink the penalty's slope jumps, and is left out."""
    for k in range(len(before)):
        for i in range(before.shape[1]):
            place = k * before.shape[1] + i
            pair[0, place] = after[k, i] - before[k, i]
            if before[k, i] == 0.0 or after[k, i] == 0.0:
                pair[1, place] = of_loss[1][k, i] - of_loss[0][k, i]
            else:
                pair[1, place] = gradients[1][k, i] - gradients[0][k, i]
