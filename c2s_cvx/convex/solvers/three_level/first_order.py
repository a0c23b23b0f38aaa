"""Accelerated proximal gradient steps on the logistic loss: one pass over the rows each.

They bring the rows' curvatures near their final values before the first Newton step, and finish small
problems.
"""

import math
from typing import NamedTuple

import numpy as np

from c2s_cvx._support.compiled import PLAIN, TRANSPOSED, Fields, fortran, lean_kernel, lean_subroutine
from c2s_cvx._support.sums import ones
from c2s_cvx._support.validation import Array, Indices, frozen
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.solvers.three_level.feature_kernels import merged_prox
from c2s_cvx.convex.solvers.three_level.reduced import Reduced
from c2s_cvx.convex.solvers.three_level.shape import ThreeLevels
from c2s_cvx.convex.solvers.three_level.state import Penalties

dgemv = fortran("blas", "dgemv")

_STEPS = 60  # about the cost of two Newton steps
# On a small problem the interpreter's share of a Newton step pays for hundreds of steps more.
_SMALL, _INTERPRETER_WORK, _STEP_OVERHEAD = 5_000, 750_000, 2_000  # each in entries of X
_ONE_NEWTON_STEP = 1e-7  # the squared step, relative to the objective, from which one Newton step will do
_CALL_WORK = 100_000_000  # entries of X in one kernel call, which Ctrl-C has to wait for
_USER_MARGIN, _SHARED_MARGIN = 3.0, 1.5  # a step's inverse length, relative to the curvature along the last
_DECAY = 0.7  # the fastest that an inverse length may fall in one step
_LIGHTEST_TASK = 1e-3  # of the heaviest one's weight, so that no first step is wild
_BLAS_ENTRIES = 100  # of a task: with fewer, calling BLAS takes longer than the product
_TINY = 1e-200


class _Data(NamedTuple):
    """The rows, sorted by task."""

    X: Array
    y: Array
    weights: Array
    starts: Indices
    attribute: Indices
    scales: Array


class _Shared(NamedTuple):
    """[θ, P], and minus the gradient per attribute."""

    previous: Array
    current: Array
    ahead: Array
    gradient: Array
    previous_gradient: Array
    metric: Array  # each feature's share of the inverse step length


class _Users(NamedTuple):
    """A row per task. The last step took minus the `gradient` at the whole weights `evaluated`."""

    previous: Array
    current: Array
    evaluated: Array
    gradient: Array
    inverse_steps: Array


def accelerate(
    levels: ThreeLevels, reduced: Reduced, start: Point | None, objective: float, tol: float
) -> tuple[Array, Array, float]:
    """[θ, P], U and the last step's squared length. The steps are not monotone, so judge the result."""
    problem, order, scales = levels.problem, reduced.order, levels.scales
    d, count, size = problem.n_features, levels.n_attributes, reduced.X.size
    X = reduced.X if reduced.in_order else frozen(reduced.X[order])
    weights = ones(len(X)) if problem.sample_weight is None else problem.sample_weight[order]
    data = _Data(X, problem.y[order], weights, reduced.starts, levels.task_attribute, scales)
    n_tasks = len(levels.task_attribute)
    shared = _Shared._make(map(np.zeros, [(d, count + 1)] * 3 + [(count, d)] * 2 + [(d,)]))
    users = _Users._make(map(np.zeros, [(n_tasks, d)] * 4 + [(n_tasks,)]))
    _first_lengths(tuple(data), count, shared.metric, users.inverse_steps)
    if start:
        shared.current[:], users.current[:] = levels.shared(start), levels.users(start)
    work, momentum = np.empty((6, max(d, count, reduced.tallest))), (float(d), 1.0, 0.0)
    penalties = tuple(levels.penalties), levels.task_term.strength, levels.task_term.ridge
    budget = _STEPS + _INTERPRETER_WORK // (size + _STEP_OVERHEAD)
    target = objective * (0.01 * tol**2 if size < _SMALL else max(_ONE_NEWTON_STEP, 0.03 * tol))
    while budget > 0:
        steps = min(budget, 1 + _CALL_WORK // size)
        movement, momentum = _run(
            tuple(data), penalties, tuple(shared), tuple(users), momentum, (steps, target), work
        )
        budget = budget - steps if movement > target else 0
    return shared.current, users.current, movement


@lean_kernel
def _first_lengths(data_fields: Fields, count: int, metric: Array, inverse_steps: Array) -> None:
    """Add to these zeros the inverse step lengths that the curvature at zero suggests."""
    X, _, weights, starts, _, scales = data_fields
    total = heaviest = trace = 0.0
    for t in range(len(inverse_steps)):
        for i in range(starts[t], starts[t + 1]):
            inverse_steps[t] += weights[i]
            for j in range(len(metric)):
                metric[j] += X[i, j] * X[i, j]
        total += inverse_steps[t]
        heaviest = inverse_steps[t] if inverse_steps[t] > heaviest else heaviest
    for j in range(len(metric)):
        curvature = metric[j] * scales[j] * scales[j] / (4 * len(X))
        metric[j], trace = curvature * (total / count) + _TINY, trace + curvature
    for t in range(len(inverse_steps)):
        inverse_steps[t] = (inverse_steps[t] + _LIGHTEST_TASK * heaviest) * trace + _TINY


@lean_subroutine
def _step_users(
    data: _Data, shared: _Shared, users: _Users, penalty: tuple[float, float], share: float, work: Array
) -> tuple[float, float, float]:
    """One pass: fill the gradient and step every u, each with a length from its own secant.

    Returns the curvature along the last step, this step's squared length, and its product with the momentum.
    """
    X, y, scales, attribute, (strength, ridge) = data.X, data.y, data.scales, data.attribute, penalty
    d, common, ahead, point, gradient, slopes = X.shape[1], work[0], work[1], work[2], work[3], work[4]
    curvature = movement = turn = 0.0
    for t in range(len(attribute)):
        first, size, a = data.starts[t], data.starts[t + 1] - data.starts[t], attribute[t]
        last, now, summed = users.previous[t], users.current[t], shared.gradient[a]
        last_point, last_gradient = users.evaluated[t], users.gradient[t]
        if not t or a != attribute[t - 1]:
            for j in range(d):
                common[j] = shared.ahead[j, 0] + shared.ahead[j, a + 1]
                shared.previous_gradient[a, j], summed[j] = summed[j], 0.0
        for j in range(d):
            ahead[j] = now[j] + share * (now[j] - last[j])
            point[j] = scales[j] * (common[j] + ahead[j])
        is_short = size * d < _BLAS_ENTRIES
        if is_short:
            for k in range(size):
                row, fitted = X[first + k], 0.0
                for j in range(d):
                    fitted += row[j] * point[j]
                slopes[k] = fitted
        else:
            dgemv(TRANSPOSED, d, size, 1.0, X[first], d, point, 1, 0.0, slopes, 1)
        for k in range(size):
            slopes[k] = data.weights[first + k] * y[first + k] / (1.0 + math.exp(y[first + k] * slopes[k]))
        if is_short:
            for j in range(d):
                total = 0.0
                for k in range(size):
                    total += X[first + k, j] * slopes[k]
                gradient[j] = total
        else:
            dgemv(PLAIN, d, size, 1.0, X[first], d, slopes, 1, 0.0, gradient, 1)

        inner = square = 0.0
        for j in range(d):
            change = last_gradient[j] - gradient[j]
            inner += change * (point[j] - last_point[j])
            square += change * change * scales[j] * scales[j]
            last_point[j], last_gradient[j], last[j] = point[j], gradient[j], now[j]
        if inner > 0:
            curvature += inner
            secant, least = _USER_MARGIN * square / inner, _DECAY * users.inverse_steps[t]
            users.inverse_steps[t] = secant if secant > least else least
        step, square = 1.0 / users.inverse_steps[t], 0.0
        for j in range(d):
            summed[j] += scales[j] * gradient[j]
            point[j] = ahead[j] + step * scales[j] * gradient[j]
            square += point[j] * point[j]
        norm, threshold = math.sqrt(square), step * strength
        factor = (1.0 - threshold / norm) / (1.0 + 2.0 * step * ridge) if norm > threshold else 0.0
        square = inner = 0.0
        for j in range(d):
            now[j] = new = factor * point[j]
            square += (ahead[j] - new) * (ahead[j] - new)
            inner += (ahead[j] - new) * (new - last[j])
        movement, turn = movement + square / step, turn + inner / step
    return curvature, movement, turn


@lean_kernel
def _run(
    data_fields: Fields,
    penalties: tuple[Fields, float, float],
    shared_fields: Fields,
    user_fields: Fields,
    momentum: tuple[float, float, float],
    limits: tuple[int, float],
    work: Array,
) -> tuple[float, tuple[float, float, float]]:
    """Step until either limit is met: a count, or a squared length. Returns the last length and `momentum`.

    That holds the factor of [θ, P]'s inverse step length, Nesterov's sequence, and the share of the last step
    that the next one repeats.
    """
    data, shared, users = _Data(*data_fields), _Shared(*shared_fields), _Users(*user_fields)
    shared_penalties = Penalties(*penalties[0])
    (count, d), (inverse_step, sequence, share), (steps, target) = shared.gradient.shape, momentum, limits
    values, movement = work[5, :count], np.inf
    for _ in range(steps):
        for j in range(d):
            for a in range(count + 1):
                shared.ahead[j, a] = shared.current[j, a] + share * (
                    shared.current[j, a] - shared.previous[j, a]
                )
                shared.previous[j, a] = shared.current[j, a]
        curvature, movement, turn = _step_users(data, shared, users, penalties[1:], share, work)
        if curvature > 0:
            square = 0.0
            for a in range(count):
                for j in range(d):
                    change = shared.gradient[a, j] - shared.previous_gradient[a, j]
                    square += change * change / shared.metric[j]
            secant = _SHARED_MARGIN * square / curvature
            inverse_step = secant if secant > _DECAY * inverse_step else _DECAY * inverse_step
        for j in range(d):
            last, now, row = shared.previous[j], shared.current[j], shared.ahead[j]
            step = 1.0 / (inverse_step * shared.metric[j])
            for a in range(count):
                values[a] = row[0] + row[a + 1] + step * shared.gradient[a, j]
            merged_prox(values, shared_penalties, j, step, now)
            for a in range(count):
                change = row[0] + row[a + 1] - now[0] - now[a + 1]
                movement += change * change / step
                turn += change * (now[0] + now[a + 1] - last[0] - last[a + 1]) / step
        before = 1.0 if turn > 0 else sequence  # restart when the step opposes the momentum
        sequence = (1.0 + math.sqrt(1.0 + 4.0 * before * before)) / 2.0
        share = (before - 1.0) / sequence
        if not movement > target:
            break
    return movement, (inverse_step, sequence, share)
