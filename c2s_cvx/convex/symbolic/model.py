"""The hierarchical objective, declared symbolically."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse

from c2s_cvx._support.validation import Array, Indices, TooLargeError
from c2s_cvx.convex import spans
from c2s_cvx.convex.hierarchical import HierarchicalProblem

MAX_VARIABLES = 50_000
MAX_NONZEROS = 2_500_000
MAX_LOGISTIC_ROWS = 50_000
MAX_WORK = 1e9  # tasks × features³, which sets the cost of one interior-point iteration


@dataclass(frozen=True)
class CvxpyModel:
    """The `cvxpy.Problem` of a hierarchical problem and its three variables, in the data's own units."""

    problem: cp.Problem
    theta: cp.Variable
    P: cp.Variable
    U: cp.Variable


def require_small(problem: HierarchicalProblem) -> None:
    """Refuse at once what would take a conic solver more than about a minute."""
    d, logistic = problem.n_features, problem.loss == "logistic"
    rows = problem.n_rows if logistic else int(np.minimum(np.bincount(problem.task_index), d).sum())
    for what, size, limit in (
        ("variables", d * (1 + problem.n_attributes + problem.n_tasks), MAX_VARIABLES),
        ("matrix entries", rows * d, MAX_NONZEROS),
        ("exponential-cone rows", rows * logistic, MAX_LOGISTIC_ROWS),
        ("operations per iteration", problem.n_tasks * d**3, MAX_WORK),
    ):
        if size > limit:
            raise TooLargeError(
                f"this problem is too large for a conic solver: it needs {size:,} {what}, and the limit is "
                f'{limit:,.0f}. Use method="fast", which gives the same certificate'
            )


def public_model(problem: HierarchicalProblem) -> CvxpyModel:
    """The model users extend. A block with an infinite λ is constrained to zero."""
    require_small(problem)
    theta, P, U = (
        cp.Variable(block.shape, name=name)
        for block, name in zip(problem.zeros(), ("theta", "P", "U"), strict=True)
    )
    removed = [
        block == 0
        for block, strength in zip((theta, P, U), problem.lambdas, strict=True)
        if strength == np.inf
    ]
    V = theta[:, None] @ np.ones((1, problem.n_attributes)) + P
    misfit, constant = loss(problem, V, U)
    return CvxpyModel(
        cp.Problem(cp.Minimize(misfit + constant + penalty(problem, theta, P, U)), removed), theta, P, U
    )


def loss(problem: HierarchicalProblem, V: Any, U: Any) -> tuple[Any, float]:
    """The loss at weights V[:, a] + U[:, t], where V = θ + P: an expression and a constant."""
    X, y, task, weights, constant = _rows(problem)
    d = problem.n_features
    columns = (task[:, None] * d + np.arange(d)).ravel()
    design = scipy.sparse.csr_array(
        (X.flatten(), columns, np.arange(len(X) + 1) * d), (len(X), d * problem.n_tasks)
    )
    design.eliminate_zeros()
    fitted = design @ cp.vec(V[:, problem.task_attribute] + U, order="F")
    return problem.loss_function.expression(y, fitted, weights), constant


def penalty(problem: HierarchicalProblem, theta: Any, P: Any, U: Any) -> Any:
    """λ1‖θ‖₁ + λ2 Σ_l ‖P[l, :]‖ + λ3 Σ_t ‖u_t / s‖, and the ridges."""
    if problem.feature_scales is not None:
        U = cp.multiply(1 / problem.feature_scales[:, None], U)
    norms = (cp.norm1(theta), cp.sum(cp.norm(P, 2, axis=1)), cp.sum(cp.norm(U, 2, axis=0)))
    terms = [
        strength * norm
        for strength, norm in zip(problem.lambdas, norms, strict=True)
        if 0 < strength < np.inf
    ]
    if problem.attribute_ridge is not None:
        terms.append(cp.sum_squares(cp.multiply(np.sqrt(problem.attribute_ridge)[:, None], P)))
    if problem.user_ridge:
        terms.append(problem.user_ridge * cp.sum_squares(U))
    return sum(terms)


def _rows(problem: HierarchicalProblem) -> tuple[Array, Array, Indices, Array | None, float]:
    """Rows, targets, tasks, weights and a constant with the problem's loss.

    Under the squared loss, QR leaves each task a triangle of at most d rows.
    """
    if problem.loss != "squared":
        return problem.X, problem.y, problem.task_index, problem.sample_weight, 0.0
    d, parts, tasks, constant = problem.n_features, [], [], 0.0
    for group, triangles, rest in spans.triangles(problem):
        constant += rest
        parts.append(triangles.reshape(-1, d + 1))
        tasks.append(np.repeat(group, triangles.shape[1]))
    stacked = np.concatenate(parts)
    return stacked[:, :d], stacked[:, d], np.concatenate(tasks), None, constant
