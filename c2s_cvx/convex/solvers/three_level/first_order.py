"""Accelerated proximal gradient steps on the logistic loss: one pass over the rows each.

They bring the rows' curvatures near their final values before the first Newton step, and finish small
problems.
"""

import math
from typing import NamedTuple

import numpy as np

from c2s_cvx._support.compiled import PLAIN, TRANSPOSED, Fields, fortran, lean_kernel, lean_subroutine
from c2s_cvx._support.sums import add, dot, is_ascending, ones
from c2s_cvx._support.validation import Array, frozen
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.solvers.three_level.descent import Descent
from c2s_cvx.convex.solvers.three_level.feature_kernels import merged_prox
from c2s_cvx.convex.solvers.three_level.shape import Penalties

dgemv = fortran("blas", "dgemv")

_STEPS = 60  # about the cost of two Newton steps
# On a small problem the interpreter's share of a Newton step pays for hundreds of steps more. These three are
# in entries of X.
_SMALL = 5_000
_INTERPRETER_WORK = 750_000
_STEP_OVERHEAD = 2_000
_CALL_WORK = 100_000_000  # entries of X in one kernel call, which Ctrl-C has to wait for
_ONE_NEWTON_STEP = 1e-7  # the squared step, relative to the objective, from which one Newton step will do
# A step's inverse length, relative to the curvature along the last one, and the fastest that it may fall.
_USER_MARGIN = 3.0
_SHARED_MARGIN = 1.5
_DECAY = 0.7
_LIGHTEST_TASK = 1e-3  # of the heaviest one's weight, so that no first step is wild
_TINY = 1e-200


class _Block(NamedTuple):
    """[θ, P], or U with a row per task. The last step took minus the `gradient` at the weights `evaluated`.

    For U those are the whole θ + p + u. Each row has its own inverse step length.
    """

    previous: Array
    current: Array
    evaluated: Array
    gradient: Array
    inverse_steps: Array


def accelerate(
    descent: Descent, start: Point | None, objective: float, tol: float
) -> tuple[Array, Array, float]:
    """[θ, P], U and the last step's squared length. The steps are not monotone, so judge the result."""
    levels = descent.levels
    problem = levels.problem
    X, scales, order, starts, *_ = descent.reduced.grouped.source
    y = problem.targets[order]
    weights = problem.weighted(ones(len(X)))[order]
    offset = problem.predictor(np.zeros(len(X)))[order]
    X = X if is_ascending(frozen(order)) else frozen(X[order])
    rows = X, scales, starts, levels.task_attribute, y, weights * y, offset, np.empty(len(X))
    # The first lengths come from the curvature at zero.
    curvature = np.square(problem.rows.column_norms * scales) / (4 * len(X)) + _TINY
    sizes = np.add.reduceat(weights, starts[:-1])
    sizes += _LIGHTEST_TASK * sizes.max()
    gradient = np.zeros((levels.n_attributes, len(scales)))
    shared = _Block._make(
        [*np.zeros((3, *descent.shared.shape)), gradient, curvature * sizes.sum() / len(gradient)]
    )
    users = _Block._make([*np.zeros((4, len(sizes), len(scales))), sizes * curvature.sum()])
    if start:
        shared.current[:] = levels.shared(start)
        users.current[:] = levels.users(start)
    penalties = descent.penalties, levels.task_term.strength, levels.task_term.ridge
    work = np.empty((5, len(scales))), np.empty(len(gradient)), np.empty_like(gradient)
    momentum = float(len(scales)), 1.0, 0.0
    budget = _STEPS + _INTERPRETER_WORK // (X.size + _STEP_OVERHEAD)
    target = objective * (0.01 * tol**2 if X.size < _SMALL else max(_ONE_NEWTON_STEP, 0.03 * tol))
    movement = math.inf
    while budget > 0 and movement > target:
        steps = min(budget, 1 + _CALL_WORK // X.size)
        movement, momentum = _run(rows, penalties, tuple(shared), tuple(users), momentum, steps, target, work)
        budget -= steps
    return shared.current, users.current, movement


@lean_subroutine
def _step_users(
    rows: Fields, shared: _Block, users: _Block, strength: float, ridge: float, share: float, work: Array
) -> tuple[float, float, float]:
    """One pass: add to the shared gradient, and step every u, each with a length from its own secant.

    Returns the curvature along the last step, this step's squared length, and its product with the momentum.
    """
    X, scales, starts, attribute, y, signed_weights, offset, slopes = rows
    d = len(scales)
    common, ahead, point, gradient = work[0], work[1], work[2], work[3]
    curvature = movement = turn = 0.0
    for t, a in enumerate(attribute):
        last = users.previous[t]
        now = users.current[t]
        if not t or a != attribute[t - 1]:
            for j in range(d):
                common[j] = shared.evaluated[j, 0] + shared.evaluated[j, a + 1]
        for j in range(d):
            ahead[j] = now[j] + share * (now[j] - last[j])
            point[j] = scales[j] * (common[j] + ahead[j])
        first = starts[t]
        size = starts[t + 1] - first
        dgemv(TRANSPOSED, d, size, 1.0, X[first], d, point, 1, 0.0, slopes, 1)
        for k in range(size):
            i = np.uintp(first + k)
            slopes[k] = signed_weights[i] / (1.0 + math.exp(y[i] * (offset[i] + slopes[k])))
        dgemv(PLAIN, d, size, 1.0, X[first], d, slopes, 1, 0.0, gradient, 1)
        last_point = users.evaluated[t]
        last_gradient = users.gradient[t]
        inner = square = 0.0
        for j in range(d):
            change = last_gradient[j] - gradient[j]
            inner += change * (point[j] - last_point[j])
            square += (change * scales[j]) ** 2
            last_point[j] = point[j]
            last_gradient[j] = gradient[j]
            last[j] = now[j]
        if inner > 0:
            curvature += inner
            users.inverse_steps[t] = max(_DECAY * users.inverse_steps[t], _USER_MARGIN * square / inner)
        step = 1.0 / users.inverse_steps[t]
        for j in range(d):
            gradient[j] *= scales[j]
            point[j] = ahead[j] + step * gradient[j]
        add(shared.gradient[a], 1.0, gradient)
        factor = max(0.0, 1.0 - step * strength / math.sqrt(dot(point, point))) / (1.0 + 2.0 * step * ridge)
        square = inner = 0.0
        for j in range(d):
            now[j] = new = factor * point[j]
            square += (ahead[j] - new) ** 2
            inner += (ahead[j] - new) * (new - last[j])
        movement += square / step
        turn += inner / step
    return curvature, movement, turn


@lean_kernel
def _run(
    rows: Fields,
    penalties: tuple[Fields, float, float],
    shared_fields: Fields,
    user_fields: Fields,
    momentum: tuple[float, float, float],
    steps: int,
    target: float,
    work: Fields,
) -> tuple[float, tuple[float, float, float]]:
    """Take `steps`, or fewer if their squared length meets `target`. Returns the last one and `momentum`.

    That holds the factor of [θ, P]'s inverse step lengths, Nesterov's sequence, and the share of the last
    step that the next one repeats.
    """
    shared = _Block(*shared_fields)
    user_work, values, last_gradient = work
    factor, sequence, share = momentum
    for _ in range(steps):
        for place in np.ndindex(shared.current.shape):
            now = shared.current[place]
            shared.evaluated[place] = now + share * (now - shared.previous[place])
            shared.previous[place] = now
        for place in np.ndindex(last_gradient.shape):
            last_gradient[place] = shared.gradient[place]
            shared.gradient[place] = 0.0
        curvature, movement, turn = _step_users(
            rows, shared, _Block(*user_fields), penalties[1], penalties[2], share, user_work
        )
        if curvature > 0:
            square = 0.0
            for a, j in np.ndindex(last_gradient.shape):
                square += (shared.gradient[a, j] - last_gradient[a, j]) ** 2 / shared.inverse_steps[j]
            factor = max(_DECAY * factor, _SHARED_MARGIN * square / curvature)
        for j, ahead in enumerate(shared.evaluated):
            last = shared.previous[j]
            row = shared.current[j]
            step = 1.0 / (factor * shared.inverse_steps[j])
            for a in range(len(values)):
                values[a] = ahead[0] + ahead[a + 1] + step * shared.gradient[a, j]
            merged_prox(values, Penalties(*penalties[0]), j, step, row)
            for a in range(1, len(row)):
                change = ahead[0] + ahead[a] - row[0] - row[a]
                movement += change * change / step
                turn += change * (row[0] + row[a] - last[0] - last[a]) / step
        before = 1.0 if turn > 0 else sequence  # restart when the step opposes the momentum
        sequence = (1.0 + math.sqrt(1.0 + 4.0 * before * before)) / 2.0
        share = (before - 1.0) / sequence
        if not movement > target:
            break
    return movement, (factor, sequence, share)
