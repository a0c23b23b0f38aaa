"""Proximal Newton for a loss that is not quadratic: each step is a weighted least-squares problem."""

import numpy as np

from c2s_cvx._support.validation import Array, frozen
from c2s_cvx.convex import spans
from c2s_cvx.convex.hierarchical import Blocks, HierarchicalProblem, as_point
from c2s_cvx.convex.solvers.three_level import feature_kernels
from c2s_cvx.convex.solvers.three_level.descent import Descent
from c2s_cvx.convex.three_blocks import Outcome, certify_blocks

_SMALL = 5_000  # entries of X


def reweight(
    problem: HierarchicalProblem,
    descent: Descent,
    tol: float,
    limit: int,
    start: Blocks | None,
    careful: bool,
) -> Outcome:
    """Step until the certificate meets `tol`, progress stops, or `limit` steps are done."""
    loss, y = problem.smooth_loss, problem.y
    blocks, fitted, history, movement = _first_order(problem, descent, tol, start, careful or limit == 1)
    if movement <= tol**2:
        certificate = certify_blocks(problem, blocks, None, tol)
        if certificate.relative_gap <= tol:
            return Outcome(blocks, certificate, history)
    slope, objective = loss.dual(y, fitted), history[-1]
    accuracy, idle = max(tol / 4, min(1e-4, 100 * movement**1.5)), 0
    while True:
        # The floor bounds the working target of a badly misclassified row, whose curvature vanishes.
        curvature = np.maximum(loss.curvature(y, fitted), 1e-6 * np.abs(slope) + 1e-200)
        roots, targets = np.sqrt(problem.weighted(0.5 * curvature)), fitted + slope / curvature
        if problem.free_level() == 2:
            proposal, inexact = (
                (0 * blocks[0], 0 * blocks[1], spans.least_squares(problem, 2, roots, targets).T),
                0.0,
            )
        else:
            descent.reduced.load(roots, targets, careful)
            descent.begin()
            descent.run(accuracy, problem.objective_floor, 50, [], objective)
            proposal, inexact = descent.answer(), descent.estimate
        reached = problem.design.fitted(as_point(proposal))
        dual = curvature * (targets - reached)  # the model's dual point: feasible, and sharper than the slope

        trial, trial_fitted, length = proposal, reached, 1.0
        while (
            not (value := problem.loss_at(trial_fitted) + problem.penalty_at(as_point(trial)))
            <= objective * (1 + 1e-13)
            and length > 1e-9
        ):
            length *= 0.3
            theta, P, U = (old + length * (new - old) for old, new in zip(blocks, proposal, strict=True))
            trial, trial_fitted = (theta, P, U), fitted + length * (reached - fitted)
        idle = 0 if value < objective * (1 - 1e-12) else idle + 1
        if length > 1e-9:
            blocks, fitted, objective = trial, trial_fitted, value
        if length < 1:
            descent.move_to(blocks)
        history.append(objective)

        slope = loss.dual(y, fitted)
        size = max(objective, problem.objective_floor)
        remaining = problem.total(np.square(slope - dual) / curvature) / 2 / size
        last = idle == 3 or len(history) > limit
        if last or remaining + inexact / size <= 2 * tol:
            certificate = certify_blocks(problem, blocks, problem.weighted(dual), tol)
            if last or certificate.relative_gap <= tol:
                return Outcome(blocks, certificate, history, exhausted=len(history) > limit)
        accuracy = max(tol / 4 / 30**idle, min(accuracy, remaining**1.5))


def _first_order(
    problem: HierarchicalProblem, descent: Descent, tol: float, start: Blocks | None, skip: bool
) -> tuple[Blocks, Array, list[float], float]:
    """Cheap accelerated steps, which bring the rows' curvatures near their final values.

    They run for about the cost of two Newton steps, or until one Newton step will do, and count as one
    iteration. Returns the point, its fitted values, the history, and the last step's relative size.
    """
    blocks = start or problem.zeros()
    fitted = problem.design.fitted(as_point(blocks)) if start else np.zeros(problem.n_rows)
    objective = problem.loss_at(fitted) + (problem.penalty_at(as_point(blocks)) if start else 0.0)
    if skip or problem.free_level() == 2:
        return blocks, fitted, [objective], 1.0
    reduced, d, count = descent.reduced, problem.n_features, problem.n_attributes
    scales, order, starts = reduced.scales, reduced.order, reduced.starts
    X = problem.X if reduced.in_order else frozen(problem.X[order])
    weight = np.ones(len(X)) if problem.sample_weight is None else problem.sample_weight[order]
    spread = np.einsum("ij,ij->j", X, X) * scales * scales / (4 * len(X))
    totals = np.add.reduceat(weight, starts[:-1])
    metric, bounds = (
        spread * (totals.sum() / count) + 1e-200,
        (totals + 1e-3 * totals.max()) * spread.sum() + 1e-200,
    )
    shared, users = np.array([descent.blocks] * 3), np.zeros((problem.n_tasks, 4, d))
    if start:
        users[:, 1] = blocks[2].T / scales
    work = np.empty((6, max(d, count, reduced.tallest)))
    state = metric, shared, users, bounds, np.zeros((2, count, d)), np.array([d, 1.0, 0.0]), work
    data = X, problem.y[order], weight, starts, problem.task_attribute, scales, descent.penalties

    # On a small problem the interpreter's share of a Newton step pays for hundreds of these steps.
    small = X.size < _SMALL
    budget, target = (
        60 + _SMALL * 150 // (X.size + 2000),
        objective * (0.01 * tol**2 if small else max(1e-7, 0.03 * tol)),
    )
    while budget > 0:
        steps = min(budget, 1 + 100_000_000 // X.size)
        movement = feature_kernels.accelerate(
            *data, problem.lambdas[2], problem.user_ridge, *state, steps, target
        )
        budget = budget - steps if movement > target else 0
    with np.errstate(all="ignore"):  # the steps are not monotone, so their result has to earn its place
        point = descent.unscale(shared[1], users[:, 1].copy())
        reached = problem.design.fitted(as_point(point))
        value = problem.loss_at(reached) + problem.penalty_at(as_point(point))
    if not 0 < value < objective * (1 - 1e-13):
        return blocks, fitted, [objective], 1.0
    descent.blocks, descent.cold = shared[1], False
    return point, reached, [objective, value], min(movement / value, 1.0)
