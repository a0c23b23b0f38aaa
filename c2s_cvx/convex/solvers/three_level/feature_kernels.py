"""Kernels over features. Row l of `shared` is (θ_l, P[l, :])."""

import math
from typing import NamedTuple

import numpy as np

from c2s_cvx._support import anderson
from c2s_cvx._support.anderson import extrapolate, record
from c2s_cvx._support.compiled import fortran, lean_kernel, lean_subroutine
from c2s_cvx._support.validation import Array
from c2s_cvx.convex.solvers.three_level.state import Penalties
from c2s_cvx.convex.solvers.three_level.task_kernels import Hessian

dcopy = fortran("blas", "dcopy")

_MEMORY, _ANDERSON_RIDGE = 6, 1e-12  # sweeps per extrapolation
_ROOT_STEPS = 100
_ROUNDING = 1e-15


@lean_subroutine
def _row_penalty(row: Array, penalties: Penalties, j: int) -> float:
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
        own, scores[j] = _row_penalty(shared[j], penalties, j), np.inf if used else 0.0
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


class Model(NamedTuple):
    """The quadratic model of the loss at `origin`, plus the penalty."""

    hessian: Hessian
    origin: Array
    negative_gradient: Array
    penalties: Penalties


class SweepSpace(NamedTuple):
    """Room for `sweep`. A state is the rows of `shared` in play, then HΔ (or SΔ): both are extrapolated."""

    states: Array  # the past ones, then the current one and a trial
    moves: Array
    extrapolation: Array
    vectors: Array


def sweep_space(size: int, count: int, stride: int) -> SweepSpace:
    """Room for `size` features, `count` attributes and a Hessian `stride` wide."""
    return SweepSpace(
        np.empty((_MEMORY + 2, size * (count + 1) + stride)),
        np.empty((_MEMORY, size * count)),
        anderson.workspace(_MEMORY),
        np.empty((3, max(size, count))),
    )


@lean_subroutine
def _model_value(state: Array, model: Model) -> float:
    """The model's objective at `state`, less its smooth part at the origin."""
    features, origin, is_gram = model.hessian.features, model.origin, model.hessian.is_gram
    size, count = len(features), len(model.negative_gradient)
    product, total = state[size * (count + 1) :], 0.0
    for i in range(size):
        j, row = features[i], state[i * (count + 1) : (i + 1) * (count + 1)]
        total += _row_penalty(row, model.penalties, j)
        for a in range(count):
            change = row[0] + row[a + 1] - origin[j, 0] - origin[j, a + 1]
            total += change * (
                (0.5 * product[a * size + i] if is_gram else 0.0) - model.negative_gradient[a, j]
            )
    if not is_gram:
        for k in range(len(product)):
            total += 0.5 * product[k] * product[k]
    return total


@lean_kernel
def sweep(
    model: Model, shared: Array, target: float, reduction: float, limit: int, space: SweepSpace
) -> tuple[float, float, float]:
    """Minimise the model over its features, moving `shared` in place.

    Rows are updated in turn, with Anderson extrapolation. Stops once a sweep's squared movement is at most
    `target`, which if negative is set to `reduction` times that of the first sweep. Returns the last
    movement, the target and the model's value.
    """
    hessian, starts, is_gram, features = model.hessian
    origin, negative_gradient, states, moves = (
        model.origin,
        model.negative_gradient,
        space.states,
        space.moves,
    )
    size, count = len(features), len(negative_gradient)
    width = count + 1
    state, trial = states[_MEMORY], states[_MEMORY + 1]
    bounds, values, before = space.vectors[0], space.vectors[1, :count], space.vectors[2]
    product = state[size * width :]
    for k in range(len(product)):
        product[k] = 0.0

    movement = 0.0
    for done in range(limit + 1):  # pass 0 only sets up
        movement, extent, place = 0.0, 0.0, (done - 1) % _MEMORY
        for i in range(size):
            j, line, row = features[i], hessian[i], state[i * width : (i + 1) * width]
            if not done:
                bounds[i] = 0.0
                dcopy(width, shared[j], 1, row, 1)
            for a in range(count):
                total = (product if done else line)[a * size + i] if is_gram else 0.0
                if not is_gram:
                    column, other = line[starts[a] : starts[a + 1]], (product if done else line)[starts[a] :]
                    for k in range(len(column)):
                        total += column[k] * other[k]
                if done:
                    before[a] = row[0] + row[a + 1]
                    values[a] = (
                        before[a] + (negative_gradient[a, j] - total) / bounds[i] if bounds[i] else 0.0
                    )
                else:
                    before[a] = origin[j, 0] + origin[j, a + 1]
                    bounds[i] = total if total > bounds[i] else bounds[i]
            if done:
                merged_prox(values, model.penalties, j, 1.0 / bounds[i] if bounds[i] else 1.0, row)
            scale = math.sqrt(bounds[i])
            for a in range(count):
                change = row[0] + row[a + 1] - before[a]
                moves[place, i * count + a] = scale * change
                extent += bounds[i] * before[a] * before[a]
                if change:
                    movement += bounds[i] * change * change
                    column, other = line[starts[a] : starts[a + 1]], product[starts[a] :]
                    for k in range(len(column)):
                        other[k] += change * column[k]
        if not done:
            continue
        if movement < _ROUNDING * _ROUNDING * extent:  # only the last digits are changing
            movement = 0.0
        if target < 0:
            target = reduction * movement
        if not movement > target or done == limit:
            break
        dcopy(len(state), state, 1, states[place], 1)
        record(moves, place + 1, space.extrapolation)
        if place == _MEMORY - 1 and extrapolate(
            states, place + 1, space.extrapolation, _ANDERSON_RIDGE, trial
        ):
            current = _model_value(state, model)
            if _model_value(trial, model) <= current + _ROUNDING * abs(current):
                dcopy(len(state), trial, 1, state, 1)
    for i in range(size):
        dcopy(width, state[i * width :], 1, shared[features[i]], 1)
    return movement, target, _model_value(state, model)
