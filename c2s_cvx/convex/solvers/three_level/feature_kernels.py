"""Kernels that minimise a quadratic model feature by feature. Row l of `shared` is (θ_l, P[l, :])."""

import math
from typing import NamedTuple

import numpy as np

from c2s_cvx._support import anderson
from c2s_cvx._support.anderson import extrapolate, record
from c2s_cvx._support.compiled import Fields, fortran, lean_kernel, lean_subroutine
from c2s_cvx._support.sums import dot
from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.solvers.three_level.shape import Penalties
from c2s_cvx.convex.solvers.three_level.task_kernels import Hessian

dcopy = fortran("blas", "dcopy")

MEMORY = 6  # sweeps per extrapolation
_ANDERSON_RIDGE = 1e-12
# Between the turns of a crowded sweep: the share of a move that is repeated, and the least share of the
# largest curvature with which that is stable.
_MOMENTUM = 0.8
_CROWDED_BOUND = 0.75
_ROOT_STEPS = 100
_ROUNDING = 1e-15


@lean_subroutine
def row_penalty(row: Array, penalties: Penalties, j: int) -> float:
    """The penalty of feature j's row."""
    square = dot(row[1:], row[1:])
    total = abs(row[0]) * (penalties.common[j] + penalties.common_ridge[j] * abs(row[0])) if row[0] else 0.0
    if square:
        total += penalties.attribute[j] * math.sqrt(square) + penalties.attribute_ridge[j] * square
    return total


@lean_kernel
def assess(
    shared: Array,
    negative_gradient: Array,
    penalty_fields: Fields,
    loss: float,
    user_penalty: float,
    scores: Array,
) -> tuple[float, float, float]:
    """The objective, the penalty of (θ, P), and an estimate of the gap that says when to certify.

    `scores` gets how strongly each feature wants to move: above 1 it violates optimality, and it is infinite
    if the feature is already in use. Free weights are left out of the estimate.
    """
    penalties = Penalties(*penalty_fields)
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
        own = row_penalty(shared[j], penalties, j)
        scores[j] = np.inf if used else 0.0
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
    unit = math.sqrt(count)
    attribute = step * penalties.attribute[j]
    along = unit * abs(mean)
    limit = step * penalties.common[j] / unit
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
    slopes: Array  # minus the gradient, a row per feature
    orders: Indices


def sweep_space(orders: Indices, count: int, stride: int) -> Fields:
    """A `SweepSpace` for the features in `orders`, `count` attributes and a Hessian `stride` wide."""
    size = orders.shape[1]
    return (
        np.empty((MEMORY + 2, size * (count + 1) + stride)),
        np.empty((MEMORY, size * count)),
        anderson.workspace(MEMORY),
        np.empty((3, max(size, count))),
        np.empty((size, count)),
        orders,
    )


@lean_subroutine
def _model_value(state: Array, model: Model) -> float:
    """The model's objective at `state`, less its smooth part at the origin."""
    features = model.hessian.features
    origin = model.origin
    is_gram = model.hessian.is_gram
    size = len(features)
    count = len(model.negative_gradient)
    product = state[size * (count + 1) :]
    total = 0.0
    for i in range(size):
        j = features[i]
        row = state[i * (count + 1) : (i + 1) * (count + 1)]
        total += row_penalty(row, model.penalties, j)
        for a in range(count):
            change = row[0] + row[a + 1] - origin[j, 0] - origin[j, a + 1]
            total += change * (
                (0.5 * product[a * size + i] if is_gram else 0.0) - model.negative_gradient[a, j]
            )
    return total if is_gram else total + 0.5 * dot(product, product)


@lean_subroutine
def _visit(model: Model, turn: int, is_first: bool, place: int, space: SweepSpace) -> float:
    """Update the state's rows in this turn's order, and return the squared movement.

    If `is_first`, only find their step lengths and their parts in the product.
    """
    hessian, starts, is_gram, features = model.hessian
    size = len(features)
    count = len(model.negative_gradient)
    state = space.states[MEMORY]
    product = state[size * (count + 1) :]
    is_diagonal = hessian.shape[1] == count and not is_gram
    bounds = space.vectors[0]
    values = space.vectors[1, :count]
    before = space.vectors[2]
    movement = 0.0
    extent = 0.0
    is_last = turn == len(space.orders) - 1
    for i in space.orders[turn]:
        j = features[i]
        line = hessian[i]
        row = state[i * (count + 1) : (i + 1) * (count + 1)]
        if not (is_first or is_last or row[0] or row[1]):  # what is probably zero waits for the last turn
            continue
        other = line if is_first else product
        slopes = space.slopes[i]
        moves = space.moves[place, i * count * is_last :]  # only the last turn's are kept
        if is_gram:
            for a in range(count):
                values[a] = other[a * size + i]
        elif is_diagonal:
            for a in range(count):
                values[a] = line[a] * other[a]
        else:
            for a in range(count):
                total = 0.0
                for k in range(np.uintp(starts[a]), np.uintp(starts[a + 1])):
                    total += line[k] * other[k]
                values[a] = total
        bound = 0.0 if is_first else bounds[i]
        if is_first:
            for a in range(count):
                before[a] = model.origin[j, 0] + model.origin[j, a + 1]
                slopes[a] = model.negative_gradient[a, j]
                bound = values[a] if values[a] > bound else bound
            bounds[i] = bound = bound * (_CROWDED_BOUND if len(space.orders) > 1 else 1.0)
        else:
            step = 1.0 / bound if bound else 1.0
            for a in range(count):
                before[a] = row[0] + row[a + 1]
                values[a] = before[a] + (slopes[a] - values[a]) * step if bound else 0.0
            merged_prox(values, model.penalties, j, step, row)
        scale = math.sqrt(bound)
        moved = 0.0
        square = 0.0
        for a in range(count):
            values[a] = change = row[0] + row[a + 1] - before[a]
            moves[a] = scale * change
            moved += change * change
            square += before[a] * before[a]
        movement += bound * moved
        extent += bound * square
        if moved and is_diagonal:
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
    fields: Fields, shared: Array, target: float, reduction: float, limit: int, space_fields: Fields
) -> tuple[float, float, float]:
    """Minimise the model over its features, moving `shared` in place.

    Rows are updated in turn, with Anderson extrapolation. Stops once a sweep's squared movement is at most
    `target`, which if negative is set to `reduction` times that of the first sweep. Returns the last
    movement, the target and the model's value.
    """
    model = Model(Hessian(*fields[0]), fields[1], fields[2], Penalties(*fields[3]))
    space = SweepSpace(*space_fields)
    features = model.hessian.features
    width = shared.shape[1]
    states = space.states
    state = space.states[MEMORY]
    trial = space.states[MEMORY + 1]
    movement = 0.0
    for k in range(len(features) * width, len(state)):
        state[k] = 0.0
    for i in range(len(features)):
        dcopy(width, shared[features[i]], 1, state[i * width :], 1)
    for done in range(-1, limit):
        place = done % MEMORY
        for turn in range(1 if done < 0 else len(space.orders)):
            if turn == 1:  # `trial` keeps the state after the last turn
                dcopy(len(state), state, 1, trial, 1)
            elif turn:
                for k in range(len(state)):
                    state[k], trial[k] = state[k] + _MOMENTUM * (state[k] - trial[k]), state[k]
            movement = _visit(model, turn, done < 0, place, space)
        if done < 0:
            continue
        if target < 0:
            target = reduction * movement
        if not movement > target or done == limit - 1:
            break
        dcopy(len(state), state, 1, states[place], 1)
        record(space.moves, place + 1, space.extrapolation)
        if place == MEMORY - 1 and extrapolate(
            states, place + 1, space.extrapolation, _ANDERSON_RIDGE, trial
        ):
            current = _model_value(state, model)
            if _model_value(trial, model) <= current + _ROUNDING * abs(current):
                dcopy(len(state), trial, 1, state, 1)
    for i in range(len(features)):
        dcopy(width, state[i * width :], 1, shared[features[i]], 1)
    return movement, target, _model_value(state, model)
