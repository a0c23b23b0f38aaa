"""method="fast" for the convex subproblems: Newton's method, with each gradient taken from the raw rows."""

from collections.abc import Iterator
from itertools import repeat

import numpy as np

from c2s_cvx._support.validation import Array, require_size
from c2s_cvx.losses import SMOOTH_LOSSES, Squared
from c2s_cvx.split.certificate import Stationarity, certify
from c2s_cvx.split.fast.descent import Descent
from c2s_cvx.split.fast.moves import rays, sure_move
from c2s_cvx.split.fast.newton import minimise_signed, newton_step, sweeps_per_newton_step
from c2s_cvx.split.fast.quadratic import Expansions, Quadratic
from c2s_cvx.split.fast.reduced import ReducedObjective
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.solution import BlockSolution, conclude_block
from c2s_cvx.split.subproblems import FitSubproblem, ScaleSubproblem, Subproblem

_PATIENCE = 3  # rounds without a better objective or gap, after which rounding has won
_SWEEPS_PER_ROUND = 1_000


def solve_block(
    subproblem: Subproblem, x: Array, tol: float, max_iter: int, expansions: Expansions | None = None
) -> BlockSolution:
    """Solve one convex subproblem from x, in at most `max_iter` Newton rounds."""
    if isinstance(subproblem, ScaleSubproblem):
        return conclude_block(subproblem, subproblem.minimiser.copy(), None, tol)
    assert isinstance(subproblem, FitSubproblem)
    problem, wide = subproblem.problem, subproblem.block in ("A", "W")
    expansions = (expansions or Expansions(problem)) if wide else None
    x = min(x, np.zeros_like(x), key=subproblem.objective)  # for y = 0, only an exact zero can be certified
    best = conclude_block(subproblem, x.copy(), _own_dual(subproblem, x), tol)
    lowest, idle = best.objective, 0
    for rounds in range(1, max_iter + 1):
        if best.relative_gap <= tol or idle == _PATIENCE:
            break
        step, dual = (
            _wide_step(subproblem, x, tol, expansions, rounds) if expansions else small_step(subproblem, x)
        )
        x = _line_search(subproblem, x, step, lowest)
        dual = min(dual, _own_dual(subproblem, x), key=lambda candidate: subproblem.gap(x, candidate))
        answer = conclude_block(subproblem, x, dual, tol, rounds == max_iter)
        idle = 0 if answer.objective < lowest * (1 - 0.1 * tol) or answer.gap < 0.9 * best.gap else idle + 1
        lowest = min(lowest, answer.objective)
        if idle == 0 or answer.gap <= best.gap:
            best = answer
    return best


def certify_sharply(
    problem: SplitProblem, A: Array, B: Array, H: Array, tol: float, dual: Array | None = None
) -> Stationarity:
    """The certificate, sharpened where needed: by a Newton step for B and H, and by `dual` for A."""
    return certify(
        problem, A, B, H, lambda block, x: dual if block.block == "A" else small_step(block, x)[1], tol
    )


def _line_search(subproblem: FitSubproblem, x: Array, step: Array, objective: float) -> Array:
    bar = objective * (1 + 1e-13) + subproblem.problem.resolution
    trials = (x + length * step for length in 0.5 ** np.arange(60))
    return next((trial for trial in trials if subproblem.objective(trial) <= bar), x)


def _own_dual(subproblem: FitSubproblem, x: Array) -> Array:
    return subproblem.problem.loss_function.dual(subproblem.problem.rows.y, subproblem.fitted(x))


def _newton_dual(problem: SplitProblem, fitted: Array, change: Array) -> Array:
    """The Newton model's dual vector after this change of the fitted values. Its gap is of second order."""
    loss, y = SMOOTH_LOSSES[problem.loss], problem.rows.y
    return loss.dual(y, fitted) - loss.curvature(y, fitted) * change


def small_step(subproblem: FitSubproblem, x: Array) -> tuple[Array, Array]:
    """The Newton step in B or H, whose Hessians are small enough to form outright, and its dual vector."""
    problem, fixed, in_H = subproblem.problem, subproblem.fixed, subproblem.block == "H"
    loss, rows = SMOOTH_LOSSES[problem.loss], problem.rows
    if in_H:
        W = fixed["A"] * problem.penalty.expand(fixed["B"]) / problem.n_views
        columns = [X @ W for X in rows.designs]
    else:
        A, views = fixed["A"] / problem.n_views, problem.penalty.views
        columns = [np.hstack([X[:, view] @ A[view] for view in views]) for X in rows.designs]
        tasks = np.tile(fixed["H"].T, problem.n_views)
    columns *= problem.n_tasks // len(columns)

    def fit(values: Array) -> Array:
        mixes = values.T if in_H else tasks * values.ravel()
        return np.concatenate([F @ mix for F, mix in zip(columns, mixes, strict=True)])

    fitted, weight, power = fit(x), subproblem.weight, subproblem.power
    pulls = np.array([nu @ F for F, nu in zip(columns, rows.split(loss.dual(rows.y, fitted)), strict=True)])
    # The floor keeps a step finite where every margin is so large that its curvature vanishes.
    curvatures = rows.split(np.maximum(loss.curvature(rows.y, fitted), 1e-14))
    hessians: Iterator[Array] = (
        (F.T * curvature) @ F for F, curvature in zip(columns, curvatures, strict=True)
    )
    if rows.shared and isinstance(loss, Squared):
        hessians = repeat(next(hessians), problem.n_tasks)
    if in_H:
        stack = np.array(list(hessians))
        diagonal = np.einsum("tkk->tk", stack)
        diagonal += np.maximum(2 * weight, 1e-15 * diagonal)
        step = np.linalg.solve(stack, (pulls - 2 * weight * x.T)[:, :, None])[:, :, 0].T
    else:
        require_size("the Hessian in B", (x.size, x.size))
        hessian = 2 * weight * (power - 1) * np.eye(x.size)
        for part, task in zip(hessians, tasks, strict=True):
            hessian += part * np.outer(task, task)
        pull = (pulls * tasks).sum(axis=0) - weight * power * x.ravel() ** (power - 1)
        step, free = np.zeros(x.shape), np.flatnonzero((x.ravel() > 0) | (pull > 0))
        if len(free):
            step.flat[free] = minimise_signed(
                hessian[np.ix_(free, free)], pull[free], x.flat[free], np.ones(len(free))
            )
        step = np.maximum(step, -x)
    return step, _newton_dual(problem, fitted, fit(step))


def _wide_step(
    subproblem: FitSubproblem, x: Array, tol: float, expansions: Expansions, rounds: int
) -> tuple[Array, Array]:
    """The step in A or W to the minimum of a quadratic model, and its dual vector."""
    penalty, H, B = subproblem.problem.penalty, subproblem.fixed["H"], subproblem.fixed.get("B")
    W = x if B is None else x * penalty.expand(B)
    weights = penalty.weights(penalty.best_B(W) if B is None else B)
    model = expansions.about(W, H, weights, reuse=rounds % 3 != 0)
    if rounds % 3 == 0 and sweeps_per_newton_step(model, W) < np.inf:
        # A step too small to change W can still matter to the dual vector, so it is never added to W.
        reduced, step = ReducedObjective(expansions.centred, penalty, H, B), np.zeros_like(W)
        state = reduced.model.state(W[model.features])
        state[:, 1:] = 0.0
        step[model.features] = newton_step(
            reduced.model, reduced.penalty, state, H, weights, free_H=False, free_B=B is None
        ).T
        step = step if B is None else penalty.factor(step, B)[0]
    else:
        W = minimise_model(subproblem, model, W, tol * 0.1 ** min(rounds, 5), eager=rounds > 2)
        step = (W if B is None else penalty.factor(W, B)[0]) - x
    return step, _newton_dual(subproblem.problem, subproblem.fitted(x), subproblem.fitted(step))


def minimise_model(
    subproblem: FitSubproblem, model: Quadratic, W: Array, tol: float, eager: bool = False
) -> Array:
    """The W that solves the subproblem in A or W under this model, to an estimated relative gap of `tol`."""
    problem = subproblem.problem
    reduced = ReducedObjective(model, problem.penalty, subproblem.fixed["H"], subproblem.fixed.get("B"))
    descent, least, idle = Descent(reduced, reduced.at(W[model.features]), eager), np.inf, 0
    for sweeps in range(_SWEEPS_PER_ROUND):
        point = descent.step()
        done = descent.gap <= tol * max(point.value, point.noise)
        look = subproblem.block == "W" and (done or sweeps % 10 == 0)
        if look and (moved := sure_move(reduced, point, rays(reduced, point, revive=True))):
            descent.restart(moved)
            done = False
        least, idle = (descent.gap, 0) if descent.gap < least else (least, idle + 1)
        if done or idle > 100:
            break
    return reduced.full(descent.point, problem.n_features)
