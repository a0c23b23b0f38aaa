"""Kernels over features. Row l of `blocks` is (θ_l, P[l, :]), and of `penalties` (λ1, λ2, μ_l)."""

import math

import numpy as np

from c2s_cvx.compiled import PLAIN, TRANSPOSED, UPPER, fortran, kernel, subroutine
from c2s_cvx.validation import Array, Indices

dcopy, dgemv, dsyrk = (fortran("blas", name) for name in ("dcopy", "dgemv", "dsyrk"))
dposv = fortran("lapack", "dposv")

_MEMORY = 6  # sweeps per Anderson extrapolation


@subroutine
def _row_penalty(row: Array, penalty: Array) -> float:
    square = 0.0
    for a in range(1, len(row)):
        square += row[a] * row[a]
    total = penalty[0] * abs(row[0]) if row[0] else 0.0
    return total + penalty[1] * math.sqrt(square) + penalty[2] * square if square else total


@kernel
def assess(
    blocks: Array, pull: Array, penalties: Array, loss: float, user_penalty: float, scores: Array
) -> tuple[float, float]:
    """The penalty of (θ, P), and an estimate of the gap that says when to ask for a certificate.

    `scores` gets how strongly each feature wants to move: above 1 it violates optimality, and it is
    infinite if the feature is already in use. Blocks without a penalty are left out of the estimate.
    """
    total = slack = 0.0
    worst = 1.0
    for j in range(len(blocks)):
        summed = square = inner = 0.0
        used = blocks[j, 0] != 0
        for a in range(len(pull)):
            summed += pull[a, j]
            square += pull[a, j] * pull[a, j]
            inner += pull[a, j] * blocks[j, a + 1]
            used |= blocks[j, a + 1] != 0
        common, attribute, ridge = penalties[j, 0], penalties[j, 1], penalties[j, 2]
        norm, own = math.sqrt(square), _row_penalty(blocks[j], penalties[j])
        first, second = (
            (abs(summed) / common if common else np.inf),
            (norm / attribute if attribute else np.inf),
        )
        scores[j] = np.inf if used else (first if first > second else second)
        total += own
        slack += own - (summed * blocks[j, 0] if common else 0.0) - (inner if attribute or ridge else 0.0)
        if common and first > worst:
            worst = first
        if ridge and second > 1:
            slack += (norm - attribute) * (norm - attribute) / (4 * ridge)
        elif attribute and second > worst:
            worst = second
    lost = 1.0 - 1.0 / worst
    return total, abs(slack + lost * (total - slack)) + lost * (user_penalty + lost * loss)


@subroutine
def _merged_prox(values: Array, common: float, attribute: float, ridge: float, row: Array) -> None:
    """Set row = (θ, p) to minimise ½‖θ + p − values‖² + common·|θ| + attribute·‖p‖ + ridge·‖p‖²."""
    count = len(values)
    mean = spread = 0.0
    for a in range(count):
        mean += values[a]
    mean /= count
    for a in range(count):
        spread += (values[a] - mean) * (values[a] - mean)
    root = math.sqrt(count)
    # `left` is what θ leaves along the all-ones direction: where the pull of p's penalty equals θ's.
    along, limit, kept = root * abs(mean), common / root, 1.0 / (1.0 + 2.0 * ridge)
    left = along if along < limit else limit
    if left < along and left * left + spread > attribute * attribute:
        norm = math.sqrt(along * along + spread)
        if along * (kept * attribute / norm + 1.0 - kept) <= limit:
            left = along
        elif not ridge:
            left = limit * math.sqrt(spread / (attribute * attribute - limit * limit))
        else:
            for _ in range(100):  # Newton from the left on a concave function
                norm = math.sqrt(left * left + spread)
                error = limit - left * (kept * attribute / norm + 1.0 - kept)
                if not error > 1e-15 * limit:
                    break
                left += error / (kept * attribute * spread / (norm * norm * norm) + 1.0 - kept)
    theta = math.copysign((along - left) / root, mean) if left < along else 0.0
    norm = math.sqrt(left * left + spread)
    factor = kept * (1.0 - attribute / norm) if norm > attribute else 0.0
    row[0] = theta
    for a in range(count):
        row[a + 1] = factor * (values[a] - theta)


@subroutine
def _model_value(
    state: Array, origin: Array, pull: Array, penalties: Array, features: Indices, gram: bool
) -> float:
    """The model's objective at `state`, less its smooth part at `origin`."""
    size, count = len(features), len(pull)
    product, total = state[size * (count + 1) :], 0.0
    for i in range(size):
        j, row = features[i], state[i * (count + 1) : (i + 1) * (count + 1)]
        total += _row_penalty(row, penalties[j])
        for a in range(count):
            change = row[0] + row[a + 1] - origin[j, 0] - origin[j, a + 1]
            total += change * ((0.5 * product[a * size + i] if gram else 0.0) - pull[a, j])
    if not gram:
        for k in range(len(product)):
            total += 0.5 * product[k] * product[k]
    return total


@kernel
def sweep(
    hessian: Array,
    spans: Indices,
    gram: bool,
    features: Indices,
    origin: Array,
    pull: Array,
    penalties: Array,
    blocks: Array,
    target: float,
    reduction: float,
    limit: int,
) -> tuple[float, float, float]:
    """Minimise the quadratic model at `origin` plus the penalty over `features`, moving `blocks` in place.

    Rows are updated in turn, with Anderson extrapolation. Attribute a owns columns spans[a]:spans[a + 1]
    of `hessian`. Stops once a sweep's movement is at most `target`, which if negative is set to
    `reduction` times that of the first sweep. Returns the last movement, the target and the model's value.
    """
    size, count, stride = len(features), len(pull), hessian.shape[1]
    width = count + 1
    head = size * width
    length = head + stride
    # A state is the rows of `blocks` in play, then HΔ (or SΔ), so that both are extrapolated together.
    states, moves = np.empty((_MEMORY + 2, length)), np.empty((_MEMORY, head))
    small, bounds, status = np.empty((_MEMORY + 1, _MEMORY)), np.empty((1, size))[0], np.empty(1, np.int32)
    state, trial, work = states[_MEMORY], states[_MEMORY + 1], np.empty((2, count))
    values, before, product, mix = work[0], work[1], state[head:], small[_MEMORY]
    for k in range(stride):
        product[k] = 0.0

    movement = 0.0
    for done in range(limit + 1):  # pass 0 only sets up
        movement, place = 0.0, (done - 1) % _MEMORY
        for i in range(size):
            j, line, row = features[i], hessian[i], state[i * width : (i + 1) * width]
            if not done:
                bounds[i] = 0.0
                dcopy(width, blocks[j], 1, row, 1)
            for a in range(count):
                total = (product if done else line)[a * size + i] if gram else 0.0
                if not gram:
                    column, other = line[spans[a] : spans[a + 1]], (product if done else line)[spans[a] :]
                    for k in range(len(column)):
                        total += column[k] * other[k]
                if done:
                    before[a] = row[0] + row[a + 1]
                    values[a] = before[a] + (pull[a, j] - total) / bounds[i] if bounds[i] else 0.0
                else:
                    before[a] = origin[j, 0] + origin[j, a + 1]
                    bounds[i] = total if total > bounds[i] else bounds[i]
            if done:
                step = 1.0 / bounds[i] if bounds[i] else 1.0
                _merged_prox(
                    values, step * penalties[j, 0], step * penalties[j, 1], step * penalties[j, 2], row
                )
            root = math.sqrt(bounds[i])
            for a in range(count):
                change = row[0] + row[a + 1] - before[a]
                moves[place, i * count + a] = root * change
                if change:
                    movement += bounds[i] * change * change
                    column, other = line[spans[a] : spans[a + 1]], product[spans[a] :]
                    for k in range(len(column)):
                        other[k] += change * column[k]
        if not done:
            continue
        if target < 0:
            target = reduction * movement
        if not movement > target or done == limit:
            break
        dcopy(length, state, 1, states[place], 1)
        if place == _MEMORY - 1:
            dsyrk(UPPER, TRANSPOSED, _MEMORY, size * count, 1.0 / movement, moves, head, 0.0, small, _MEMORY)
            for k in range(_MEMORY):
                small[k, k] *= 1.0 + 1e-12
                mix[k] = 1.0
            dposv(UPPER, _MEMORY, 1, small, _MEMORY, mix, _MEMORY, status)
            total = 0.0
            for k in range(_MEMORY):
                total += mix[k]
            # Mixing differences from the last state keeps large weights from amplifying rounding.
            for k in range(_MEMORY):
                earlier = states[k]
                for i in range(length):
                    earlier[i] -= state[i]
            dcopy(length, state, 1, trial, 1)
            dgemv(PLAIN, length, _MEMORY, 1.0 / total, states, length, mix, 1, 1.0, trial, 1)
            current = _model_value(state, origin, pull, penalties, features, gram)
            if not status[0] and _model_value(
                trial, origin, pull, penalties, features, gram
            ) <= current + 1e-15 * abs(current):
                dcopy(length, trial, 1, state, 1)
    for i in range(size):
        dcopy(width, state[i * width :], 1, blocks[features[i]], 1)
    return movement, target, _model_value(state, origin, pull, penalties, features, gram)
