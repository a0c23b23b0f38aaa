"""The rules of the proximal Newton descent: when to stop, how far to go, and how much to damp.

`descend` is given the two functions that do the work, so that the same source runs in the interpreter, over
threads or Dask's workers, and inside a single kernel, where the interpreter would be most of a small solve.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from c2s_cvx._support.compiled import fortran, lean_kernel
from c2s_cvx._support.validation import Array

dcopy = fortran("blas", "dcopy")

_MAX_SWEEPS = 20_000
_ROUGH_SWEEPS, _ROUGH_REDUCTION = 30, math.sqrt(1e-3)  # of the first step
_FAST_PROGRESS = 0.04  # while a step cuts the error to this share, a costly Hessian may be kept
_ROUGHEST = 0.03  # the sweeps' reduction is never rougher than this,
_TOLERANCE_SHARE = 0.1  # nor finer than would bring the error to this share of the tolerance
_ALREADY_OPTIMAL = 1e-9
_PROGRESS, _MAX_IDLE = 1e-10, 4  # steps in a row that gain less than this share of the objective
_LOWER_ERROR = 0.8  # of the lowest so far: that is progress too
_ROUNDING = 1e-14
_SUFFICIENT, _GOOD = 0.01, 0.5  # shares of the promised decrease
_BACKTRACK, _MAX_BACKTRACKS = 0.3, 20
_DAMPING_AFTER_FAILURE, _LEAST_DAMPING = 1e-3, 1e-9
_DAMPING_RISE, _DAMPING_FALL = 3, 20


class Settings(NamedTuple):
    """Descend until the estimated gap is `tol` of `scale` (if that is 0, of the objective)."""

    tol: float
    scale: float
    limit: int  # of steps
    strength: float  # U's
    loss_at_zero: float
    damping: float
    is_cold: bool  # whether [θ, P] is still zero
    is_free: bool  # whether any of its weights are


def descend(
    evaluate: Callable[..., tuple[float, float, float]],
    propose: Callable[..., tuple[float, bool]],
    work: Any,
    shared: Array,
    origin: Array,
    settings: Settings,
    history: Any,
) -> tuple[int, float, float, bool, bool]:
    """Improve `shared` = [θ, P] in place. `history[k]` gets the objective after k steps.

    `evaluate` and `propose` are as in `Descent`, with `work` for `self`. `origin` is room for a point.
    Returns the number of steps, the estimated gap, the damping, whether the descent has stalled, and whether
    the last model was too ill-conditioned for sweeps.
    """
    tol, scale, limit, strength, loss_at_zero, damping, is_cold, is_free = settings
    if is_cold:
        # A first step with U = 0 explains what users share, so far fewer tasks ever need rotating.
        objective, penalty, estimate = evaluate(work, shared, math.inf)
        if estimate > _ALREADY_OPTIMAL * objective or is_free:
            _copy(shared, origin)
            propose(work, origin, shared, damping, _ROUGH_REDUCTION, _ROUGH_SWEEPS, False)
    objective, penalty, estimate = evaluate(work, shared, strength)
    history[0], steps, idle, is_stuck = objective, 0, 0, False
    best, previous, promised = math.inf, 0.0, math.inf
    while True:
        size, before = scale if scale else objective, objective
        # The estimate cannot see free weights; for them, go by what the last step promised.
        error = estimate + promised if is_free else estimate
        if error <= tol * size or not size or steps >= limit:
            return steps, estimate, damping, False, is_stuck
        if idle == _MAX_IDLE or is_stuck or not 0 <= before < math.inf:
            return steps, estimate, damping, True, is_stuck
        # Newton's method squares the error at best.
        relative = error / size
        reduction = max(min(_ROUGHEST, relative), _TOLERANCE_SHARE * tol / relative)
        _copy(shared, origin)
        value, is_stuck = propose(
            work, origin, shared, damping, reduction, _MAX_SWEEPS, error < _FAST_PROGRESS * previous
        )
        promised, length = max(penalty - value, 0.0), 1.0
        noise = _ROUNDING * (before + math.sqrt(before * loss_at_zero))
        for _ in range(_MAX_BACKTRACKS):
            objective, penalty, estimate = evaluate(work, shared, strength)
            if before - objective >= _SUFFICIENT * length * promised - noise:
                break
            length *= _BACKTRACK
            _backtrack(origin, shared)
        else:
            _copy(origin, shared)
            return steps, evaluate(work, shared, strength)[2], damping, True, is_stuck
        # As in a trust region: the better the model predicted, the less it is damped.
        if length < 1:
            damping = min(1.0, max(damping * _DAMPING_RISE / length, _DAMPING_AFTER_FAILURE))
        elif before - objective >= _GOOD * promised - noise:
            damping = max(damping / _DAMPING_FALL, _LEAST_DAMPING)
        steps += 1
        history[steps] = objective
        idle = 0 if error < _LOWER_ERROR * best or before - objective > _PROGRESS * size else idle + 1
        previous, best = error, min(best, error)


@lean_kernel
def _copy(source: Array, out: Array) -> None:
    dcopy(source.size, source, 1, out, 1)


@lean_kernel
def _backtrack(origin: Array, shared: Array) -> None:
    for j in range(len(shared)):
        for a in range(shared.shape[1]):
            shared[j, a] = origin[j, a] + _BACKTRACK * (shared[j, a] - origin[j, a])
