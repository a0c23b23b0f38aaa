"""method="fast" for the convex subproblems: Newton's method, with each gradient taken from the raw rows."""

from dataclasses import replace

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array, require_size
from c2s_cvx.split.certificate import Stationarity, certify
from c2s_cvx.split.dense import minimise_signed
from c2s_cvx.split.expansion import RowExpansion
from c2s_cvx.split.fast.axes import PrincipalAxes
from c2s_cvx.split.fast.descent import Descent
from c2s_cvx.split.fast.moves import Rays, sure_move
from c2s_cvx.split.fast.working_sets import WorkingSet
from c2s_cvx.split.newton import newton_step, task_step
from c2s_cvx.split.objective import Factors
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.solution import BlockSolution, conclude_block
from c2s_cvx.split.subproblems import FitSubproblem, ScaleSubproblem, Subproblem
from c2s_cvx.status import Status

_PATIENCE = 3  # rounds without a better objective or gap, after which rounding has won
_SWEEPS_PER_ROUND = 1_000
_IDLE_SWEEPS = 50  # without a smaller estimated gap
_SWEEPS_PER_REVIVAL = 10
_WORKING_SETS = 50
_STEP_LENGTHS = 0.5 ** np.arange(60)


def solve_block(
    subproblem: Subproblem, x: Array, tol: float, max_iter: int, working_set: WorkingSet | None = None
) -> BlockSolution:
    """Solve one convex subproblem from x, in at most `max_iter` Newton rounds."""
    if isinstance(subproblem, ScaleSubproblem):
        return conclude_block(subproblem, subproblem.minimiser.copy(), None, tol)
    assert isinstance(subproblem, FitSubproblem)
    if subproblem.block in ("A", "W") and working_set is None:
        axes = PrincipalAxes(subproblem.problem)
        inner = axes.rotated(subproblem.problem).subproblem(subproblem.block, **subproblem.fixed)
        answer = solve_block(inner, axes.forward(x), tol, max_iter, WorkingSet(inner.problem))
        if axes.is_identity:
            return answer
        return conclude_block(
            subproblem, axes.back(answer.x), answer.dual, tol, answer.status == Status.ITERATION_LIMIT
        )
    x = min(x, np.zeros_like(x), key=subproblem.objective)  # for y = 0, only an exact zero can be certified
    best = conclude_block(subproblem, x.copy(), subproblem.own_dual(x), tol)
    lowest, idle = best.objective, 0
    for rounds in range(1, max_iter + 1):
        if best.relative_gap <= tol or idle == _PATIENCE:
            break
        if working_set is None:
            step, dual = small_step(subproblem, x)
        else:
            step, dual = _wide_step(subproblem, x, tol, working_set, rounds)
        x = _line_search(subproblem, x, step, lowest)
        dual = min(dual, subproblem.own_dual(x), key=lambda candidate: subproblem.gap(x, candidate))
        answer = conclude_block(subproblem, x, dual, tol, rounds == max_iter)
        idle = 0 if answer.objective < lowest * (1 - 0.1 * tol) or answer.gap < 0.9 * best.gap else idle + 1
        lowest = min(lowest, answer.objective)
        if idle == 0 or answer.gap <= best.gap:
            best = answer
    return best


def certify_sharply(
    problem: SplitProblem, factors: Factors, tol: float, dual: Array | None = None
) -> Stationarity:
    """The certificate, sharpened where needed: by a Newton step for B and H, and by `dual` for A."""
    return certify(
        problem, *factors, lambda block, x: dual if block.block == "A" else small_step(block, x)[1], tol
    )


def _line_search(subproblem: FitSubproblem, x: Array, step: Array, objective: float) -> Array:
    noise = 500 * EPSILON * max(objective, (objective * subproblem.problem.null_objective) ** 0.5)
    trials = (x + length * step for length in _STEP_LENGTHS)
    return next((trial for trial in trials if subproblem.objective(trial) <= objective + noise), x)


def _newton_dual(problem: SplitProblem, fitted: Array, change: Array) -> Array:
    """The Newton model's dual vector after this change of the fitted values. Its gap is of second order."""
    return problem.dual_at(fitted) - problem.curvature_at(fitted) * change


def small_step(subproblem: FitSubproblem, x: Array) -> tuple[Array, Array]:
    """The Newton step in B or H, whose Hessians are small enough to form outright, and its dual vector."""
    problem, fixed = subproblem.problem, subproblem.fixed
    if subproblem.block == "H":
        projected = problem.rows.projected(problem.penalty.combine(fixed["A"], fixed["B"]) / problem.n_views)
        fitted = projected.apply(x)
        step = task_step(problem, projected, x, fitted)
        return step, _newton_dual(problem, fitted, projected.apply(step))

    require_size("the Hessian in B", (x.size, x.size))
    A, views, weight, power = (
        fixed["A"] / problem.n_views,
        problem.penalty.views,
        subproblem.weight,
        problem.q,
    )
    designs = (np.hstack([X[:, view] @ A[view] for view in views]) for X in problem.rows.designs)
    by_block = replace(problem.rows, designs=tuple(designs))  # a column for each entry of B
    loadings, b = np.tile(fixed["H"], (problem.n_views, 1)), x.ravel()  # of each entry of B on each task
    fitted = by_block.apply(loadings * b[:, None])
    grams = by_block.grams(problem.curvature_at(fitted))
    hessian = 2 * weight * (power - 1) * np.eye(x.size)
    if problem.rows.alike and problem.is_least_squares:
        hessian += next(grams) * (loadings @ loadings.T)
    else:
        for gram, task in zip(grams, loadings.T, strict=True):
            hessian += gram * np.outer(task, task)
    negative_gradient = (by_block.adjoint(problem.dual_at(fitted)) * loadings).sum(axis=1)
    negative_gradient -= weight * power * b ** (power - 1)
    step, free = np.zeros(x.size), np.flatnonzero((b > 0) | (negative_gradient > 0))
    if len(free):
        signs = np.ones(len(free))
        step[free] = minimise_signed(hessian[np.ix_(free, free)], negative_gradient[free], b[free], signs)
    step = np.maximum(step, -b)
    return step.reshape(x.shape), _newton_dual(problem, fitted, by_block.apply(loadings * step[:, None]))


def _wide_step(
    subproblem: FitSubproblem, x: Array, tol: float, working_set: WorkingSet, rounds: int
) -> tuple[Array, Array]:
    """A step in A or W, and its dual vector: a Newton step in odd rounds, and a descent in even ones."""
    problem, H, B = subproblem.problem, subproblem.fixed["H"], subproblem.fixed.get("B")
    penalty = problem.penalty
    W = x if B is None else penalty.combine(x, B)
    if rounds % 2 == 0:
        W = descend(subproblem, working_set, W, tol * 0.1 ** min(rounds, 5), eager=rounds > 2)
        reached = W if B is None else penalty.factor(W, B)[0]
        return reached - x, subproblem.own_dual(reached)
    # A step too small to change W can still matter to the dual vector, so it is never added to W.
    weights = penalty.weights(penalty.best_B(W) if B is None else B)
    expansion = RowExpansion(problem, W, H)
    step = newton_step(expansion, penalty, weights, free_H=False, free_B=B is None)[0]
    dual = _newton_dual(problem, expansion.fitted, problem.fitted_by(step @ H))
    return step if B is None else penalty.factor(step, B)[0], dual


def descend(
    subproblem: FitSubproblem, working_set: WorkingSet, W: Array, tol: float, eager: bool = False
) -> Array:
    """The W that solves the subproblem in A or W, to an estimated relative gap of `tol`."""
    problem, H, B = subproblem.problem, subproblem.fixed["H"], subproblem.fixed.get("B")
    for attempt in range(_WORKING_SETS):
        if not working_set.cover(problem, W, H, B) and attempt:
            break
        objective, features = working_set.objective(problem, H, B), working_set.features
        descent = Descent(objective, objective.at(W[features], H), eager)
        _solve_convex(descent, tol)
        W = np.zeros_like(W)
        W[features] = descent.point.W
    return W


def _solve_convex(descent: Descent, tol: float) -> None:
    objective, least, idle = descent.objective, np.inf, 0
    for sweeps in range(_SWEEPS_PER_ROUND):
        point = descent.step()
        done = descent.gap <= tol * max(point.value, point.noise)
        look = objective.B is None and (done or sweeps % _SWEEPS_PER_REVIVAL == 0)
        if look and (moved := sure_move(objective, point, Rays(objective, point, revive=True))):
            descent.restart(moved)
            done = False
        least, idle = (descent.gap, 0) if descent.gap < least else (least, idle + 1)
        if done or idle > _IDLE_SWEEPS:
            break
