"""method="fast" for the convex subproblems: Newton's method, with each gradient taken from the raw rows."""

import numpy as np

from c2s_cvx.losses import SMOOTH_LOSSES
from c2s_cvx.split.descent import Landscape
from c2s_cvx.split.moves import rays, sure_move
from c2s_cvx.split.newton import minimise_signed
from c2s_cvx.split.quadratic import Expansions, Quadratic
from c2s_cvx.split.solution import BlockSolution, conclude_block
from c2s_cvx.split.subproblems import FitSubproblem, ScaleSubproblem, Subproblem
from c2s_cvx.validation import Array

_PATIENCE = 3  # rounds without a better objective or gap, after which rounding has won
_SWEEPS_PER_ROUND = 500


def solve_block(
    subproblem: Subproblem, x: Array, tol: float, max_iter: int, expansions: Expansions | None = None
) -> BlockSolution:
    """Solve one convex subproblem from x, in at most `max_iter` Newton rounds."""
    if isinstance(subproblem, ScaleSubproblem):
        return conclude_block(subproblem, subproblem.minimiser.copy(), None, tol)
    assert isinstance(subproblem, FitSubproblem)
    wide = subproblem.block in ("A", "W")
    expansions = expansions or (Expansions(subproblem.problem) if wide else None)
    best, lowest, idle = None, subproblem.objective(x), 0
    for rounds in range(1, max_iter + 1):
        step = (
            _wide_step(subproblem, x, tol, expansions, rounds)
            if expansions and wide
            else small_step(subproblem, x)
        )
        dual = newton_dual(subproblem, x, step)
        x = _line_search(subproblem, x, step, lowest)
        duals = dual, newton_dual(subproblem, x, np.zeros_like(x))
        dual = min(duals, key=lambda candidate: subproblem.gap(x, candidate))
        answer = conclude_block(subproblem, x, dual, tol, rounds == max_iter)
        idle = (
            0
            if answer.objective < lowest * (1 - 1e-13) or not best or answer.gap < 0.9 * best.gap
            else idle + 1
        )
        lowest = min(lowest, answer.objective)
        if best is None or answer.gap <= best.gap or idle == 0:
            best = answer
        if best.relative_gap <= tol or idle == _PATIENCE:
            break
    assert best is not None
    return best


def _line_search(subproblem: FitSubproblem, x: Array, step: Array, objective: float) -> Array:
    for length in 0.5 ** np.arange(60):
        if subproblem.objective(x + length * step) <= objective * (1 + 1e-13) + subproblem.problem.resolution:
            return x + length * step
    return x


def newton_dual(subproblem: FitSubproblem, x: Array, step: Array) -> Array:
    """The dual vector that the Newton model has at x + step. Its gap is second order in x's error."""
    loss, y, fitted = SMOOTH_LOSSES[subproblem.problem.loss], subproblem.problem.rows.y, subproblem.fitted(x)
    return loss.dual(y, fitted) - loss.curvature(y, fitted) * subproblem.fitted(step)


def small_step(subproblem: FitSubproblem, x: Array) -> Array:
    """The Newton step in B or H, whose Hessians are small enough to form outright."""
    problem, fixed = subproblem.problem, subproblem.fixed
    loss, rows = SMOOTH_LOSSES[problem.loss], problem.rows
    if subproblem.block == "H":
        W = fixed["A"] * problem.penalty.expand(fixed["B"]) / problem.n_views
        columns = [X @ W for X in rows.designs]
        mixes = x.T
    else:
        A, views = fixed["A"] / problem.n_views, problem.penalty.views
        columns = [np.hstack([X[:, view] @ A[view] for view in views]) for X in rows.designs]
        tasks = np.tile(fixed["H"].T, problem.n_views)
        mixes = tasks * x.ravel()
    columns *= problem.n_tasks // len(columns)
    fitted = np.concatenate([F @ mix for F, mix in zip(columns, mixes, strict=True)])
    pulls = np.array([nu @ F for F, nu in zip(columns, rows.split(loss.dual(rows.y, fitted)), strict=True)])
    # The floor keeps a step finite where every margin is so large that its curvature vanishes.
    curvatures = rows.split(np.maximum(loss.curvature(rows.y, fitted), 1e-14))
    hessians = ((F.T * curvature) @ F for F, curvature in zip(columns, curvatures, strict=True))
    weight, power = subproblem.weight, subproblem.power
    if subproblem.block == "H":
        stack = np.array(list(hessians))
        diagonal = np.einsum("tkk->tk", stack)
        diagonal += np.maximum(2 * weight, 1e-15 * diagonal)
        return np.linalg.solve(stack, (pulls - 2 * weight * x.T)[:, :, None])[:, :, 0].T
    hessian = 2 * weight * (power - 1) * np.eye(x.size)
    for part, task in zip(hessians, tasks, strict=True):
        hessian += part * np.outer(task, task)
    pull = (pulls * tasks).sum(axis=0) - weight * power * x.ravel() ** (power - 1)
    step, free = np.zeros(x.size), np.flatnonzero((x.ravel() > 0) | (pull > 0))
    if len(free):
        step[free] = minimise_signed(
            hessian[np.ix_(free, free)], pull[free], x.ravel()[free], np.ones(len(free))
        )
    return np.maximum(step.reshape(x.shape), -x)


def _wide_step(subproblem: FitSubproblem, x: Array, tol: float, expansions: Expansions, rounds: int) -> Array:
    """The step in A or W to the minimum of a quadratic model."""
    penalty, H, B = subproblem.problem.penalty, subproblem.fixed["H"], subproblem.fixed.get("B")
    W = x if B is None else x * penalty.expand(B)
    model = expansions.about(W, H, penalty.weights(penalty.best_B(W) if B is None else B))
    W = minimise_model(subproblem, model, W, tol * 0.1 ** min(rounds, 5), eager=rounds > 2)
    return (W if B is None else penalty.factor(W, B)[0]) - x


def minimise_model(
    subproblem: FitSubproblem, model: Quadratic, W: Array, tol: float, eager: bool = False
) -> Array:
    """The W that solves the subproblem in A or W under this model, to an estimated relative gap of `tol`."""
    problem = subproblem.problem
    landscape = Landscape(model, problem.penalty, subproblem.fixed["H"], subproblem.fixed.get("B"))
    point = landscape.at(W[model.features])
    steps, least, idle = landscape.descend(point, eager), np.inf, 0
    for sweeps in range(_SWEEPS_PER_ROUND):
        point, gap = next(steps)
        done = gap <= tol * max(point.value, landscape.noise)
        look = subproblem.block == "W" and (done or sweeps % 5 == 0)
        if look and (moved := sure_move(landscape, point, rays(landscape, point, revive=True))):
            point, steps, done = moved, landscape.descend(moved, eager), False
        least, idle = (gap, 0) if gap < least else (least, idle + 1)
        if done or idle > 100:
            break
    return landscape.full(point, problem.n_features)
