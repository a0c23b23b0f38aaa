"""Proximal Newton for a loss that is not quadratic: each step is a weighted least-squares problem."""

import numpy as np

from c2s_cvx.hierarchical import spans
from c2s_cvx.hierarchical.certificate import certify_blocks
from c2s_cvx.hierarchical.fast.descent import Descent
from c2s_cvx.hierarchical.problem import Blocks, HierarchicalProblem
from c2s_cvx.hierarchical.solution import Outcome


def reweight(
    problem: HierarchicalProblem,
    descent: Descent,
    tol: float,
    limit: int,
    start: Blocks | None,
    careful: bool,
) -> Outcome:
    """Step until the certificate meets `tol`, progress stops, or `limit` steps are done."""
    loss, y = problem.loss_function, problem.y
    blocks = start or problem.zeros()
    fitted = problem.fitted(*blocks) if start else np.zeros(problem.n_rows)
    objective = problem.loss_at(fitted) + (problem.penalty(*blocks) if start else 0.0)
    slope = loss.dual(y, fitted)
    history, accuracy, idle = [objective], 0.1, 0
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
        reached = problem.fitted(*proposal)
        dual = curvature * (targets - reached)  # the model's dual point: feasible, and sharper than the slope

        trial, trial_fitted, length = proposal, reached, 1.0
        while (
            not (value := problem.loss_at(trial_fitted) + problem.penalty(*trial)) <= objective * (1 + 1e-13)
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
        remaining = float(problem.weighted(np.square(slope - dual) / curvature).sum()) / 2 / size
        last = idle == 3 or len(history) > limit
        if last or remaining + inexact / size <= 2 * tol:
            certificate = certify_blocks(
                problem, blocks, problem.weighted(dual), fitted if length == 1 else None
            )
            if last or certificate.relative_gap <= tol:
                return Outcome(blocks, certificate, history, exhausted=len(history) > limit)
        accuracy = max(tol / 4 / 30**idle, min(accuracy, remaining**1.5))
