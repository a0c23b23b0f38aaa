"""Kernels over features. Row l of `blocks` is (θ_l, P[l, :]), and of `penalties` (λ1, λ2, μ_l)."""

import math

import numpy as np

from c2s_cvx._support.compiled import PLAIN, TRANSPOSED, UPPER, fortran, lean_kernel, lean_subroutine
from c2s_cvx._support.validation import Array, Indices

dcopy, dgemv, dsyrk = (fortran("blas", name) for name in ("dcopy", "dgemv", "dsyrk"))
dposv = fortran("lapack", "dposv")

_MEMORY = 6  # sweeps per Anderson extrapolation


@lean_subroutine
def _row_penalty(row: Array, penalty: Array) -> float:
    square = 0.0
    for a in range(1, len(row)):
        square += row[a] * row[a]
    total = penalty[0] * abs(row[0]) if row[0] else 0.0
    return total + penalty[1] * math.sqrt(square) + penalty[2] * square if square else total


@lean_kernel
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


@lean_subroutine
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


@lean_subroutine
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


def sweep_space(size: int, count: int, stride: int) -> tuple[Array, Array, Array]:
    """Scratch space for `sweep` on `size` features, `count` attributes and a Hessian `stride` wide."""
    head = size * (count + 1)
    return (
        np.empty((_MEMORY + 2, head + stride)),
        np.empty((_MEMORY + 3, head)),
        np.empty((_MEMORY + 2, _MEMORY)),
    )


@lean_kernel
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
    states: Array,
    moves: Array,
    small: Array,
) -> tuple[float, float, float]:
    """Minimise the quadratic model at `origin` plus the penalty over `features`, moving `blocks` in place.

    Rows are updated in turn, with Anderson extrapolation. Attribute a owns columns spans[a]:spans[a + 1]
    of `hessian`. Stops once a sweep's movement is at most `target`, which if negative is set to
    `reduction` times that of the first sweep. Returns the last movement, the target and the model's value.
    The last three arguments come from `sweep_space`.
    """
    size, count, stride = len(features), len(pull), hessian.shape[1]
    width = count + 1
    head = size * width
    length = head + stride
    # A state is the rows of `blocks` in play, then HΔ (or SΔ), so that both are extrapolated together.
    state, trial, bounds = states[_MEMORY], states[_MEMORY + 1], moves[_MEMORY]
    values, before, product, mix = (
        moves[_MEMORY + 1, :count],
        moves[_MEMORY + 2],
        state[head:],
        small[_MEMORY],
    )
    for k in range(stride):
        product[k] = 0.0

    movement = 0.0
    for done in range(limit + 1):  # pass 0 only sets up
        movement, extent, place = 0.0, 0.0, (done - 1) % _MEMORY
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
                extent += bounds[i] * before[a] * before[a]
                if change:
                    movement += bounds[i] * change * change
                    column, other = line[spans[a] : spans[a + 1]], product[spans[a] :]
                    for k in range(len(column)):
                        other[k] += change * column[k]
        if not done:
            continue
        if movement < 1e-30 * extent:  # only the last digits are changing
            movement = 0.0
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
            # A failed solve needs no test: its result is judged by its value, like any other.
            dposv(UPPER, _MEMORY, 1, small, _MEMORY, mix, _MEMORY, small[_MEMORY + 1])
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
            if _model_value(trial, origin, pull, penalties, features, gram) <= current * (
                1 + math.copysign(1e-15, current)
            ):
                dcopy(length, trial, 1, state, 1)
    for i in range(size):
        dcopy(width, state[i * width :], 1, blocks[features[i]], 1)
    return movement, target, _model_value(state, origin, pull, penalties, features, gram)


@lean_kernel
def accelerate(
    X: Array,
    y: Array,
    weight: Array,
    starts: Indices,
    attribute: Indices,
    scales: Array,
    penalties: Array,
    strength: float,
    ridge: float,
    metric: Array,
    shared: Array,
    users: Array,
    bounds: Array,
    pulls: Array,
    scalars: Array,
    work: Array,
    steps: int,
    target: float,
) -> float:
    """Accelerated proximal gradient steps on the logistic loss, one pass over the task-sorted rows each.

    `shared` holds the last, the current and the extrapolated [θ, P]. `users[t]` holds the last and the
    current u, and the weights and pull of the last step. Step lengths come from secants: one per task in
    `bounds`, and scalars[0] times `metric` per feature. scalars[1:] are the momentum and its share.
    Stops after `steps`, or when a step's squared length, which it returns, is at most `target`.
    """
    d, count, movement = X.shape[1], pulls.shape[1], np.inf
    common, ahead, point, pull, slopes = work[0], work[1], work[2], work[3], work[4]
    values = work[5, :count]
    for _ in range(steps):
        share, bend, turn, movement = scalars[2], 0.0, 0.0, 0.0
        for j in range(d):
            for a in range(count + 1):
                shared[2, j, a] = shared[1, j, a] + share * (shared[1, j, a] - shared[0, j, a])
                shared[0, j, a] = shared[1, j, a]
        for t in range(len(attribute)):
            first, size, a = starts[t], starts[t + 1] - starts[t], attribute[t]
            last, now, last_point, last_pull, summed = (
                users[t, 0],
                users[t, 1],
                users[t, 2],
                users[t, 3],
                pulls[0, a],
            )
            if not t or a != attribute[t - 1]:
                for j in range(d):
                    common[j], pulls[1, a, j], summed[j] = (
                        shared[2, j, 0] + shared[2, j, a + 1],
                        summed[j],
                        0.0,
                    )
            for j in range(d):
                ahead[j] = now[j] + share * (now[j] - last[j])
                point[j] = scales[j] * (common[j] + ahead[j])
            dgemv(TRANSPOSED, d, size, 1.0, X[first], d, point, 1, 0.0, slopes, 1)
            for k in range(size):
                slopes[k] = weight[first + k] * y[first + k] / (1.0 + math.exp(y[first + k] * slopes[k]))
            dgemv(PLAIN, d, size, 1.0, X[first], d, slopes, 1, 0.0, pull, 1)

            inner = square = 0.0
            for j in range(d):
                change = last_pull[j] - pull[j]
                inner += change * (point[j] - last_point[j])
                square += change * change * scales[j] * scales[j]
            dcopy(d, point, 1, last_point, 1)
            dcopy(d, pull, 1, last_pull, 1)
            dcopy(d, now, 1, last, 1)
            if inner > 0:
                bend += inner
                bounds[t] = (
                    3.0 * square / inner if 3.0 * square > 0.7 * bounds[t] * inner else 0.7 * bounds[t]
                )
            step, square = 1.0 / bounds[t], 0.0
            for j in range(d):
                summed[j] += scales[j] * pull[j]
                point[j] = ahead[j] + step * scales[j] * pull[j]
                square += point[j] * point[j]
            norm = math.sqrt(square)
            factor = (
                (1.0 - step * strength / norm) / (1.0 + 2.0 * step * ridge) if norm > step * strength else 0.0
            )
            square = inner = 0.0
            for j in range(d):
                now[j] = new = factor * point[j]
                square += (ahead[j] - new) * (ahead[j] - new)
                inner += (ahead[j] - new) * (new - last[j])
            movement, turn = movement + square / step, turn + inner / step
        if bend > 0:
            square = 0.0
            for a in range(count):
                for j in range(d):
                    square += (
                        (pulls[0, a, j] - pulls[1, a, j]) * (pulls[0, a, j] - pulls[1, a, j]) / metric[j]
                    )
            scalars[0] = 1.5 * square / bend if 1.5 * square > 0.7 * scalars[0] * bend else 0.7 * scalars[0]
        for j in range(d):
            last, now, row, step = shared[0, j], shared[1, j], shared[2, j], 1.0 / (scalars[0] * metric[j])
            for a in range(count):
                values[a] = row[0] + row[a + 1] + step * pulls[0, a, j]
            _merged_prox(values, step * penalties[j, 0], step * penalties[j, 1], step * penalties[j, 2], now)
            for a in range(count):
                change = row[0] + row[a + 1] - now[0] - now[a + 1]
                movement += change * change / step
                turn += change * (now[0] + now[a + 1] - last[0] - last[a + 1]) / step
        momentum = 1.0 if turn > 0 else scalars[1]  # restart when the step opposes the momentum
        scalars[1] = (1.0 + math.sqrt(1.0 + 4.0 * momentum * momentum)) / 2.0
        scalars[2] = (momentum - 1.0) / scalars[1]
        if not movement > target:
            break
    return movement
