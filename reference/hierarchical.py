"""Eq. 5 of Yang et al. (2018) as printed, in plain CVXPY and plain loops: the oracle for the tests.

`Xs[i][j]` and `ys[i][j]` belong to user j of attribute i. The columns of U follow that order. The optional
arguments add the package's extensions, each written the obvious way.
"""

import cvxpy as cp
import numpy as np


def nest(rows, attribute, user):
    """Long-form rows as lists over attributes and users, both in sorted order."""
    attribute, user = np.asarray(attribute), np.asarray(user)
    return [
        [rows[(attribute == i) & (user == j)] for j in np.unique(user[attribute == i])]
        for i in np.unique(attribute)
    ]


def equation_5(
    theta,
    P,
    U,
    Xs,
    ys,
    lambdas,
    weights=None,
    loss="squared",
    scales=1.0,
    user_ridge=0.0,
    attribute_ridge=0.0,
):
    """The objective as a CVXPY expression. A block with an infinite λ must be passed as zeros."""
    lambda1, lambda2, lambda3 = (0.0 if value == np.inf else value for value in lambdas)
    total, task = lambda1 * cp.norm1(theta), 0
    for i in range(len(Xs)):
        for j in range(len(Xs[i])):
            fitted = Xs[i][j] @ (theta + P[:, i] + U[:, task])
            weight = np.ones(len(ys[i][j])) if weights is None else weights[i][j]
            if loss == "squared":
                total += cp.sum_squares(cp.multiply(np.sqrt(weight), ys[i][j] - fitted))
            else:
                total += weight @ cp.logistic(-cp.multiply(ys[i][j], fitted))
            total += lambda3 * cp.norm(U[:, task] / scales, 2)
            if user_ridge:
                total += user_ridge * cp.sum_squares(U[:, task] / scales)
            task += 1
    for row, ridge in enumerate(np.broadcast_to(attribute_ridge, P.shape[0])):
        total += lambda2 * cp.norm(P[row, :], 2)
        if ridge:
            total += ridge * cp.sum_squares(P[row, :])
    return total


def objective(theta, P, U, Xs, ys, lambdas, **extensions):
    """Eq. 5 at a point."""
    return float(equation_5(*map(cp.Constant, (theta, P, U)), Xs, ys, lambdas, **extensions).value)


def solve(Xs, ys, lambdas, solver="CLARABEL", **extensions):
    """The textbook route: default settings and no scaling. `reference.terms.solve` is the accurate one."""
    d = Xs[0][0].shape[1]
    shapes = (d,), (d, len(Xs)), (d, sum(map(len, Xs)))
    blocks = [
        cp.Variable(shape) if value < np.inf else cp.Constant(np.zeros(shape))
        for shape, value in zip(shapes, lambdas, strict=True)
    ]
    problem = cp.Problem(cp.Minimize(equation_5(*blocks, Xs, ys, lambdas, **extensions)))
    problem.solve(solver=solver)
    if problem.status not in cp.settings.SOLUTION_PRESENT:
        raise cp.SolverError(f"{solver} returned no point: {problem.status}")
    return tuple(block.value for block in blocks)
