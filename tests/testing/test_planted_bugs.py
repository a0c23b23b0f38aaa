"""Bugs planted in a correct solver that shares no code with the package. `crosscheck` must catch each."""

from functools import partial

import numba
import numpy as np
import pytest

import c2s_cvx as c2s

# Each bug, and the diagnosis that it must get, if it has one.
BUGS = {
    "half loss": "half loss",
    "mean loss": "mean loss",
    "mean per task": "mean per task",
    "penalty order": "penalty order",
    "group weights": "group weights",
    "P on the wrong axis": "P on the wrong axis",
    "U on the wrong axis": "U on the wrong axis",
    "lambda1 2% high": "other penalties",
    "lambda2 2% low": "other penalties",
    "lambda3 1% high": "other penalties",
    "columns in order of appearance": "permuted columns",
    "centres y": "centred y",
    "500 iterations": "unconverged",
    "absolute threshold": None,
    "absolute tolerance": None,
    "epsilon in the norm": None,
    "jitter on the Gram matrix": None,
    "float32": None,
    "drops one-row tasks": "one-row tasks dropped",
    "assumes sorted rows": "rows assumed sorted",
    "user ids shared by attributes": None,
    "ids as indices": None,
    "no P for one attribute": None,
    "needs more rows than features": None,
    "zero lambda means default": None,
    "exits if one lambda is large": None,
    "divides by a zero norm": None,
    "scales X in place": None,
    "edits y behind the flag": None,
    "at most 8 features": None,
    "first 1000 rows": None,
}
# The fewest features that a bug needs, where that is above 3.
NEEDS_FEATURES = {"at most 8 features": 9}


@numba.njit(error_model="numpy")
def descend(gram, pull, group, thresholds, iterations, tol, relative, epsilon, guarded):
    """Accelerated proximal gradient with restarts, at step 1. Entry i is in group `group[i]`."""
    point, ahead, momentum = np.zeros_like(pull), np.zeros_like(pull), 1.0
    for _ in range(iterations):
        new, squares = np.dot(gram, ahead), np.zeros(len(thresholds))
        for i in range(len(new)):
            new[i] = ahead[i] - new[i] + pull[i]
            squares[group[i]] += new[i] ** 2
        change = size = uphill = 0.0
        for i in range(len(new)):
            norm = squares[group[i]] ** 0.5
            if norm > 0 or not guarded:
                new[i] *= max(norm - thresholds[group[i]], 0.0) / (norm + epsilon)
            change, size = max(change, abs(new[i] - ahead[i])), max(size, abs(new[i]))
            uphill += (ahead[i] - new[i]) * (new[i] - point[i])
        momentum = 1.0 if uphill > 0 else momentum + 1
        for i in range(len(new)):
            ahead[i] = new[i] + (momentum - 1) / (momentum + 2) * (new[i] - point[i])
        point = new
        if not change > tol * (size if relative else 1.0):
            break
    return point


def solve(problem, bug=None):
    """(θ, P, U), from the design with the three blocks side by side."""
    X, y, lambdas = problem.X, problem.y, np.array(problem.lambdas)
    attribute, task = problem.attribute_index, problem.task_index
    d, attributes, tasks = problem.n_features, problem.n_attributes, problem.n_tasks
    weight, iterations, axes = np.ones(len(y)), 2_000_000, (0, 1)
    match bug:
        case "half loss":
            weight /= 2
        case "mean loss":
            weight /= len(y)
        case "mean per task":
            weight /= np.bincount(task)[task]
        case "penalty order":
            lambdas = lambdas[[2, 0, 1]]
        case "group weights":
            lambdas *= np.sqrt([1, attributes, d])
        case "P on the wrong axis":
            axes = (1, 1)
        case "U on the wrong axis":
            axes = (0, 0)
        case "lambda1 2% high":
            lambdas[0] *= 1.02
        case "lambda2 2% low":
            lambdas[1] *= 0.98
        case "lambda3 1% high":
            lambdas[2] *= 1.01
        case "columns in order of appearance":
            task = np.argsort(np.argsort(np.unique(task, return_index=True)[1]))[task]
        case "centres y":
            y = y - y.mean()
        case "500 iterations":
            iterations = 500
        case "drops one-row tasks":
            weight *= np.bincount(task)[task] > 1
        case "assumes sorted rows":
            attribute, task = np.sort(attribute), np.sort(task)
        case "user ids shared by attributes":
            users = [user for _, user in problem.tasks]
            task = np.array([users.index(user) for user in users])[task]
        case "ids as indices":
            attribute = np.array(problem.attributes)[attribute]
        case "no P for one attribute" if attributes == 1:
            lambdas[1] = 1e30
        case "needs more rows than features":
            np.linalg.cholesky(X.T @ X + np.diag(~X.any(axis=0)))
        case "zero lambda means default":
            lambdas[lambdas == 0] = 1.0
        case "exits if one lambda is large" if (lambdas >= problem.lambda_max()).any():
            return problem.zeros()
        case "scales X in place":
            X /= 2
        case "edits y behind the flag":
            y.setflags(write=True)
            y[0] += 1.0
        case "at most 8 features":
            X = X * (np.arange(d) < 8)
        case "first 1000 rows":
            weight[1000:] = 0.0

    members = np.column_stack([np.ones(len(y)), np.eye(attributes)[attribute], np.eye(tasks)[task]])
    design = (members[:, :, None] * X[:, None, :]).reshape(len(y), -1)
    gram, pull = 2 * design.T @ (weight[:, None] * design), 2 * design.T @ (weight * y)
    if bug == "jitter on the Gram matrix":
        gram += 1e-10 * np.eye(len(gram))
    if bug == "float32":
        gram, pull = gram.astype(np.float32), pull.astype(np.float32)
    features, counts = np.arange(d), (1, attributes, tasks)
    # A group is a feature of a block (axis 0), or one of its attributes or tasks (axis 1).
    groups = [
        np.broadcast_to(np.arange(count)[:, None] if axis else features, (count, d))
        for count, axis in zip(counts, (0, *axes), strict=True)
    ]
    group = np.concatenate([3 * block.ravel() + level for level, block in enumerate(groups)])
    lipschitz = np.linalg.eigvalsh(gram)[-1] or 1.0
    point = descend(
        gram / lipschitz,
        pull / lipschitz,
        group,
        np.tile(lambdas / lipschitz, max(d, tasks)),
        iterations,
        tol=1e-6 if bug == "float32" else 1e-13,
        relative=bug != "absolute tolerance",
        epsilon=1e-12 * (bug == "epsilon in the norm"),
        guarded=bug != "divides by a zero norm",
    )
    if bug == "absolute threshold":
        point = point * (np.abs(point) > 1e-10)
    weights = point.reshape(-1, d)
    return weights[0], weights[1 : 1 + attributes].T, weights[1 + attributes :].T


def test_the_solver_passes_without_a_bug():
    result = c2s.crosscheck(solve)
    assert result.passed and not result.undecided, result


@pytest.mark.parametrize("bug", BUGS)
def test_the_defaults_catch_shrink_and_explain(bug):
    solver = partial(solve, bug=bug)
    result = c2s.crosscheck(solver)
    assert result.failures and not result.passed
    problem = result.counterexample
    assert problem.n_features <= NEEDS_FEATURES.get(bug, 3) and problem.n_tasks <= 4, result
    if BUGS[bug]:
        assert result.diagnosis.cause == BUGS[bug], result
    if result.smallest.outcome == "suboptimal":
        printed = {}
        exec(result.code, printed)
        assert c2s.check(printed["problem"], solver(printed["problem"])).verdict == "suboptimal"
        assert c2s.check(problem, solve(problem), tol=1e-5).verdict == "optimal"
