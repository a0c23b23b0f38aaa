"""Kernels that minimise a quadratic model feature by feature.

Row l of `shared` is (θ_l, P[l, :]). Row l of `slopes` is minus the loss's gradient in θ_l + P[l, :], and
`penalties` has a `shape.PENALTY` for each feature.
"""

import math
from typing import Any

import numpy as np

from c2s_cvx._support.compiled import (
    PLAIN,
    TRANSPOSED,
    UPPER,
    WHOLE,
    Fields,
    fortran,
    lean_kernel,
    lean_subroutine,
)
from c2s_cvx._support.sums import dot
from c2s_cvx._support.validation import Array

daxpy, dcopy, dgemv, dsyrk = (fortran("blas", name) for name in ("daxpy", "dcopy", "dgemv", "dsyrk"))
dlaset = fortran("lapack", "dlaset")
dposv = fortran("lapack", "dposv")

MEMORY = 6  # sweeps per extrapolation
_ANDERSON_RIDGE = 1e-12
# Between the turns of a crowded sweep: the share of a move that is repeated, and the least share of the
# largest curvature with which that is stable.
_MOMENTUM = 0.8
_CROWDED_BOUND = 0.75
_ROOT_STEPS = 100
_ROUNDING = 1e-15


@lean_subroutine
def _row_penalty(row: Array, penalty: Any) -> float:
    """One feature's penalty. An infinite strength costs nothing where the weights are zero."""
    size = abs(row[0])
    own = row[1:]
    norm = math.sqrt(dot(own, own))
    total = size * (penalty.common + penalty.common_ridge * size) if size else 0.0
    return total + norm * (penalty.attribute + penalty.attribute_ridge * norm) if norm else total


@lean_kernel
def assess(
    shared: Array, slopes: Array, penalties: Any, loss: float, user_penalty: float, scores: Array
) -> tuple[float, float, float]:
    """The objective, the penalty of (θ, P), and an estimate of the gap that says when to certify.

    `scores` gets how strongly each feature wants to move: above 1 it violates optimality, and it is infinite
    if the feature is already in use. Free weights are left out of the estimate.
    """
    total = slack = 0.0
    worst = 1.0
    for j in range(len(shared)):
        row = shared[j]
        penalty = penalties[j]
        summed = square = inner = 0.0
        used = row[0] != 0
        for a in range(slopes.shape[1]):
            slope = slopes[j, a]
            weight = row[a + 1]
            summed += slope
            square += slope * slope
            inner += slope * weight
            used |= weight != 0
        total += _row_penalty(row, penalty)
        score = np.inf if used else 0.0
        for dual_norm, product, strength, ridge in (
            (abs(summed), summed * row[0], penalty.common, penalty.common_ridge),
            (math.sqrt(square), inner, penalty.attribute, penalty.attribute_ridge),
        ):
            ratio = dual_norm / strength if strength else np.inf
            score = ratio if ratio > score else score
            slack -= product if strength or ridge else 0.0
            if ridge and ratio > 1:
                slack += (dual_norm - strength) * (dual_norm - strength) / (4 * ridge)
            elif strength and ratio > worst:
                worst = ratio
        scores[j] = score
    lost = 1.0 - 1.0 / worst
    estimate = abs(total + slack / worst) + lost * (user_penalty + lost * loss)
    return loss + user_penalty + total, total, estimate


@lean_subroutine
def merged_prox(values: Array, penalty: Any, step: float, row: Array) -> None:
    """Set row = (θ, p) to minimise ½‖θ + p − values‖² + step times a feature's penalty."""
    count = len(values)
    mean = spread = 0.0
    for a in range(count):
        mean += values[a]
    mean /= count
    for a in range(count):
        deviation = values[a] - mean
        spread += deviation * deviation
    unit = math.sqrt(count)
    attribute = step * penalty.attribute
    along = unit * abs(mean)
    limit = step * penalty.common / unit
    stiffness = 2.0 * step * penalty.common_ridge / count
    kept = 1.0 / (1.0 + 2.0 * step * penalty.attribute_ridge)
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
                norm = math.sqrt(left * left + spread)
                slope = limit + stiffness * (along - left)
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


@lean_subroutine
def _hessian_products(line: Array, other: Array, starts: Any, is_gram: bool, i: int, out: Array) -> None:
    """Feature i's entry of H_aΔ for each attribute, from its line of the Hessian and the state's product.

    Given the line as the product too, this is the diagonal of H_a.
    """
    if is_gram:
        for a in range(len(out)):
            out[a] = other[starts[a] + i]
    elif len(line) == len(out):
        for a in range(len(out)):
            out[a] = line[a] * other[a]
    else:
        for a in range(len(out)):
            total = 0.0
            for k in range(np.uintp(starts[a]), np.uintp(starts[a + 1])):
                total += line[k] * other[k]
            out[a] = total


@lean_subroutine
def _model_value(state: Array, is_gram: bool, features: Any, model: Fields) -> float:
    """The model's objective at `state`, less its smooth part at the origin."""
    origin, slopes, penalties = model
    size = len(features)
    width = origin.shape[1]
    product = state[size * width :]
    total = 0.0 if is_gram else 0.5 * dot(product, product)
    for i in range(size):
        j = features[i]
        row = state[i * width : (i + 1) * width]
        total += _row_penalty(row, penalties[j])
        for a in range(width - 1):
            change = row[0] + row[a + 1] - origin[j, 0] - origin[j, a + 1]
            total += change * ((0.5 * product[a * size + i] if is_gram else 0.0) - slopes[j, a])
    return total


@lean_subroutine
def _extrapolate(states: Array, moves: Array, gram: Array) -> None:
    """Anderson's combination of the past states, as the trial. If it fails, the trial is merely bad."""
    state = states[MEMORY]
    trial = states[MEMORY + 1]
    weights = gram[MEMORY]
    length = len(state)
    dsyrk(UPPER, TRANSPOSED, MEMORY, moves[0].size, 1.0, moves, moves[0].size, 0.0, gram, MEMORY)
    for past in range(MEMORY):
        gram[past, past] *= 1.0 + _ANDERSON_RIDGE
        weights[past] = 1.0
        # Combining differences keeps large weights from amplifying rounding.
        daxpy(length, -1.0, state, 1, states[past], 1)
    dposv(UPPER, MEMORY, 1, gram, MEMORY, weights, MEMORY, 0)
    total = 0.0
    for weight in weights:
        total += weight
    dcopy(length, state, 1, trial, 1)
    dgemv(PLAIN, length, MEMORY, 1.0 / total, states, length, weights, 1, 1.0, trial, 1)


@lean_subroutine
def _turn(
    order: Any, is_last: bool, hessian: Fields, model: Fields, state: Array, moves: Array, vectors: Array
) -> float:
    """Update the state's rows in this order, and return the squared movement. `moves` gets each row's."""
    lines, starts, is_gram, features = hessian
    _, slopes, penalties = model
    size, count = moves.shape
    product = state[size * (count + 1) :]
    values = vectors[1, :count]
    movement = extent = 0.0
    for i in order:
        row = state[i * (count + 1) :]
        if not (is_last or row[0] or row[1]):  # what is probably zero waits for the last turn
            continue
        j = features[i]
        line = lines[i]
        move = moves[i]
        bound = vectors[0, i]
        step = 1.0 / bound if bound else 1.0
        _hessian_products(line, product, starts, is_gram, i, values)
        for a in range(count):
            move[a] = before = row[0] + row[a + 1]
            extent += bound * before * before
            values[a] = before + (slopes[j, a] - values[a]) * step if bound else 0.0
        merged_prox(values, penalties[j], step, row)
        scale = math.sqrt(bound)
        moved = 0.0
        for a in range(count):
            values[a] = change = row[0] + row[a + 1] - move[a]
            move[a] = scale * change
            moved += change * change
        movement += bound * moved
        if moved and len(line) == count:
            for a in range(count):
                product[a] += values[a] * line[a]
        elif moved:
            for a in range(count):
                change = values[a]
                for k in range(np.uintp(starts[a]), np.uintp(starts[a + 1])):
                    product[k] += change * line[k]
    return 0.0 if movement < _ROUNDING * _ROUNDING * extent else movement  # only the last digits are changing


@lean_kernel
def sweep(
    first: int, last: int, hessian: Fields, model: Fields, space: Fields, target: float, shared: Array
) -> tuple[float, float, float]:
    """Run these sweeps over the Hessian's features, with Anderson extrapolation, and move `shared` there.

    `model` is the origin, its slopes and the penalties. A state is the rows in play, then HΔ (or SΔ). The
    sweeps stop once the squared movement is at most `target`, which for sweep 0 is a share of its own
    movement. Returns the last movement, the target and the model's value.
    """
    lines, starts, is_gram, features = hessian
    states, moves, gram, vectors, orders = space
    size = len(features)
    width = shared.shape[1]
    state = states[MEMORY]
    trial = states[MEMORY + 1]
    length = len(state)
    if not first:
        dlaset(WHOLE, length, 1, 0.0, 0.0, state, length)
        diagonal = vectors[1, : width - 1]
        for i in range(size):
            dcopy(width, shared[features[i]], 1, state[i * width :], 1)
            _hessian_products(lines[i], lines[i], starts, is_gram, i, diagonal)
            bound = 0.0
            for value in diagonal:
                bound = value if value > bound else bound
            vectors[0, i] = bound * (_CROWDED_BOUND if len(orders) > 1 else 1.0)
    movement = 0.0
    for done in range(first, last):
        place = done % MEMORY
        for turn in range(len(orders)):
            if turn == 1:  # `trial` keeps the state after the last turn
                dcopy(length, state, 1, trial, 1)
            elif turn:
                for k in range(length):
                    now = state[k]
                    state[k] += _MOMENTUM * (now - trial[k])
                    trial[k] = now
            movement = _turn(
                orders[turn], turn == len(orders) - 1, hessian, model, state, moves[place], vectors
            )
        if not done:
            target *= movement
        if not movement > target:
            break
        dcopy(length, state, 1, states[place], 1)
        if place == MEMORY - 1:
            _extrapolate(states, moves, gram)
            current = _model_value(state, is_gram, features, model)
            if _model_value(trial, is_gram, features, model) <= current + _ROUNDING * abs(current):
                dcopy(length, trial, 1, state, 1)
    for i in range(size):
        dcopy(width, state[i * width :], 1, shared[features[i]], 1)
    return movement, target, _model_value(state, is_gram, features, model)
