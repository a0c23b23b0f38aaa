"""The convex subproblems in CVXPY, as their equations read."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from c2s_cvx._support.validation import TooLargeError
from c2s_cvx.losses import Loss, SmoothLoss
from c2s_cvx.split.subproblems import FitSubproblem, ScaleSubproblem, Subproblem

MAX_COEFFICIENTS = 3_000_000
_BYTES_PER_COEFFICIENT = 450  # CVXPY's copies and the solver's factor


@dataclass(frozen=True)
class BlockModel:
    """`problem` minimises the subproblem's objective over `variable`, in the data's own units."""

    problem: cp.Problem
    variable: cp.Variable


def plain_model(subproblem: Subproblem) -> BlockModel:
    """The subproblem with no constraint but the variable's sign."""
    x = cp.Variable(subproblem.shape, name=subproblem.block, nonneg=subproblem.nonnegative)
    if isinstance(subproblem, ScaleSubproblem):
        used = np.nonzero(subproblem.numerators)
        objective = subproblem.weight * cp.sum(x**subproblem.power)
        if len(used[0]):
            objective += subproblem.numerators[used] @ x[used] ** -subproblem.inverse_power
        return BlockModel(cp.Problem(cp.Minimize(objective)), x)
    assert isinstance(subproblem, FitSubproblem)
    problem = subproblem.problem
    require_coefficients(
        len(problem.rows.y) * x.size // (problem.n_tasks if subproblem.block == "H" else 1),
        problem.loss_function,
    )
    Theta = _theta(subproblem, x)
    fitted = cp.hstack([X @ Theta[:, task] / problem.n_views for task, X in enumerate(problem.Xs)])
    loss = problem.loss_function.expression(problem.rows.y, fitted, problem.rows.weights)
    return BlockModel(cp.Problem(cp.Minimize(loss + subproblem.weight * _penalty(subproblem, x))), x)


def require_coefficients(coefficients: int, loss: Loss) -> None:
    """Refuse a model that a conic solver could not hold."""
    if coefficients > MAX_COEFFICIENTS:
        advice = 'Use method="fast"' + ("" if isinstance(loss, SmoothLoss) else ", with the logistic loss")
        raise TooLargeError(
            f"the CVXPY model would have {coefficients:,} coefficients and need about "
            f"{coefficients * _BYTES_PER_COEFFICIENT / 1e9:,.1f} GB; "
            f"the limit is {MAX_COEFFICIENTS:,}. {advice}"
        )


def _theta(subproblem: FitSubproblem, x: cp.Variable) -> Any:
    """Θ = (A ∘ B) H as an expression in x."""
    factors = {**subproblem.fixed, subproblem.block: x}
    if subproblem.block == "W":
        return x @ factors["H"]
    return cp.multiply(factors["A"], factors["B"][subproblem.problem.penalty.view_of]) @ factors["H"]


def _penalty(subproblem: FitSubproblem, x: cp.Variable) -> Any:
    if subproblem.block == "W":
        return sum(cp.sum(cp.norm(x[view], 2, axis=0)) for view in subproblem.problem.penalty.views)
    if subproblem.power == 2:
        return cp.sum_squares(x)
    return cp.sum(x if subproblem.nonnegative else cp.abs(x))
