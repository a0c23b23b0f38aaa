"""The whole descent as one kernel, for problems so small that each step takes a whole new Hessian."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from c2s_cvx._support.compiled import Fields, lean_kernel, lean_subroutine
from c2s_cvx._support.validation import Array
from c2s_cvx.convex.solvers.three_level import steps
from c2s_cvx.convex.solvers.three_level.feature_kernels import assess
from c2s_cvx.convex.solvers.three_level.state import Penalties, Scratch, Tasks
from c2s_cvx.convex.solvers.three_level.sweep_kernels import Model, SweepSpace, sweep
from c2s_cvx.convex.solvers.three_level.task_kernels import Hessian, curvature, evaluate

# Each level of calls would have the compiler optimise every kernel below it once more.
_inlined = partial(lean_subroutine, inline="always")
_FIRST_TASK = np.intp(0)  # for a literal 0, numba would compile the kernels a second time


class _Work(NamedTuple):
    tasks: Tasks
    scratch: Scratch
    penalties: Penalties
    hessian: Hessian
    space: SweepSpace
    negative_gradient: Array
    scores: Array
    rows: Array  # room for `curvature`
    ridge: float  # U's
    constant: float  # the part of the loss that no weights can remove
    budget: int  # of sweeps


@_inlined
def _evaluate(work: _Work, shared: Array, strength: float) -> tuple[float, float, float]:
    tasks, gradient = work.tasks, work.negative_gradient
    loss, user_penalty = evaluate(
        _FIRST_TASK, len(tasks.eta), tasks, shared, strength, work.ridge, gradient, work.scratch
    )
    return assess(shared, gradient, work.penalties, loss + work.constant, user_penalty, work.scores)


@_inlined
def _propose(
    work: _Work, origin: Array, shared: Array, damping: float, reduction: float, sweeps: int, may_reuse: bool
) -> tuple[float, bool]:
    curvature(_FIRST_TASK, len(work.tasks.eta), work.tasks, damping, work.hessian, work.rows)
    model = Model(work.hessian, origin, work.negative_gradient, work.penalties)
    movement, target, value = sweep(
        model, shared, -1.0, reduction * reduction, min(sweeps, work.budget), work.space
    )
    return value, movement > target


_descend = _inlined(steps.descend)


@lean_kernel
def descend(
    parts: Fields, rest: Fields, shared: Array, origin: Array, settings: Fields, history: Array
) -> Any:
    """`steps.descend`. `parts` holds the named tuples of `_Work`, and `rest` its other fields."""
    tasks, scratch, penalties, hessian, space = parts
    work = _Work(
        Tasks(*tasks), Scratch(*scratch), Penalties(*penalties), Hessian(*hessian), SweepSpace(*space), *rest
    )
    return _descend(_evaluate, _propose, work, shared, origin, settings, history)
