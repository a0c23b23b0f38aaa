"""Kernels that minimise a quadratic model feature by feature. Row l of `shared` is (θ_l, P[l, :])."""

import math
from typing import NamedTuple

import numpy as np

from c2s_cvx._support import anderson
from c2s_cvx._support.anderson import extrapolate, record
from c2s_cvx._support.compiled import fortran, lean_kernel, lean_subroutine
from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.solvers.three_level.feature_kernels import merged_prox, row_penalty
from c2s_cvx.convex.solvers.three_level.state import Penalties
from c2s_cvx.convex.solvers.three_level.task_kernels import Hessian

dcopy = fortran("blas", "dcopy")

_MEMORY, _ANDERSON_RIDGE = 6, 1e-12  # sweeps per extrapolation
# Between the turns of a crowded sweep: the share of a move that is repeated, and the least share of the
# largest curvature with which that is stable.
_MOMENTUM, _CROWDED_BOUND = 0.8, 0.75
_ROUNDING = 1e-15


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


def sweep_space(orders: Indices, count: int, stride: int) -> SweepSpace:
    """Room for the features in `orders`, `count` attributes and a Hessian `stride` wide."""
    size = orders.shape[1]
    return SweepSpace(
        np.empty((_MEMORY + 2, size * (count + 1) + stride)),
        np.empty((_MEMORY, size * count)),
        anderson.workspace(_MEMORY),
        np.empty((3, max(size, count))),
        np.empty((size, count)),
        orders,
    )


@lean_subroutine
def _model_value(state: Array, model: Model) -> float:
    """The model's objective at `state`, less its smooth part at the origin."""
    features, origin, is_gram = model.hessian.features, model.origin, model.hessian.is_gram
    size, count = len(features), len(model.negative_gradient)
    product, total = state[size * (count + 1) :], 0.0
    for i in range(size):
        j, row = features[i], state[i * (count + 1) : (i + 1) * (count + 1)]
        total += row_penalty(row, model.penalties, j)
        for a in range(count):
            change = row[0] + row[a + 1] - origin[j, 0] - origin[j, a + 1]
            total += change * (
                (0.5 * product[a * size + i] if is_gram else 0.0) - model.negative_gradient[a, j]
            )
    if not is_gram:
        for k in range(len(product)):
            total += 0.5 * product[k] * product[k]
    return total


@lean_subroutine
def _visit(model: Model, turn: int, is_first: bool, place: int, space: SweepSpace) -> float:
    """Update the state's rows in this turn's order, and return the squared movement.

    If `is_first`, only find their step lengths and their parts in the product.
    """
    hessian, starts, is_gram, features = model.hessian
    size, count, state = len(features), len(model.negative_gradient), space.states[_MEMORY]
    product, is_diagonal = state[size * (count + 1) :], hessian.shape[1] == count and not is_gram
    bounds, values, before = space.vectors[0], space.vectors[1, :count], space.vectors[2]
    movement, extent, is_last = 0.0, 0.0, turn == len(space.orders) - 1
    for i in space.orders[turn]:
        j, line, row = features[i], hessian[i], state[i * (count + 1) : (i + 1) * (count + 1)]
        if not (is_first or is_last or row[0] or row[1]):  # what is probably zero waits for the last turn
            continue
        other, slopes = line if is_first else product, space.slopes[i]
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
                before[a], slopes[a] = (
                    model.origin[j, 0] + model.origin[j, a + 1],
                    model.negative_gradient[a, j],
                )
                bound = values[a] if values[a] > bound else bound
            bounds[i] = bound = bound * (_CROWDED_BOUND if len(space.orders) > 1 else 1.0)
        else:
            step = 1.0 / bound if bound else 1.0
            for a in range(count):
                before[a] = row[0] + row[a + 1]
                values[a] = before[a] + (slopes[a] - values[a]) * step if bound else 0.0
            merged_prox(values, model.penalties, j, step, row)
        scale, moved, square = math.sqrt(bound), 0.0, 0.0
        for a in range(count):
            values[a] = change = row[0] + row[a + 1] - before[a]
            moves[a], moved, square = scale * change, moved + change * change, square + before[a] * before[a]
        movement, extent = movement + bound * moved, extent + bound * square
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
    model: Model, shared: Array, target: float, reduction: float, limit: int, space: SweepSpace
) -> tuple[float, float, float]:
    """Minimise the model over its features, moving `shared` in place.

    Rows are updated in turn, with Anderson extrapolation. Stops once a sweep's squared movement is at most
    `target`, which if negative is set to `reduction` times that of the first sweep. Returns the last
    movement, the target and the model's value.
    """
    features, width = model.hessian.features, shared.shape[1]
    states, state, trial, movement = space.states, space.states[_MEMORY], space.states[_MEMORY + 1], 0.0
    for k in range(len(features) * width, len(state)):
        state[k] = 0.0
    for i in range(len(features)):
        dcopy(width, shared[features[i]], 1, state[i * width :], 1)
    for done in range(-1, limit):
        place = done % _MEMORY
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
        if place == _MEMORY - 1 and extrapolate(
            states, place + 1, space.extrapolation, _ANDERSON_RIDGE, trial
        ):
            current = _model_value(state, model)
            if _model_value(trial, model) <= current + _ROUNDING * abs(current):
                dcopy(len(state), trial, 1, state, 1)
    for i in range(len(features)):
        dcopy(width, state[i * width :], 1, shared[features[i]], 1)
    return movement, target, _model_value(state, model)
