"""Our problems in the libraries' terms: an example of each model, its arguments there, and the way back."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import c2s_cvx as c2s
from c2s_cvx.penalties import L1, FeatureL2
from reference.adapters import libraries

# Only an example's structure matters. Its last column is the intercept's.
_X = np.array([[1.0, 2.0, 1.0], [3.0, 5.0, 1.0]] * 2)
_Y, _TASK = np.array([1.0, -1.0, -1.0, 1.0]), [0, 0, 1, 1]


@dataclass(frozen=True)
class Translation:
    """`arguments(problem)` gives X, y and the strengths as the library and `objective` take them."""

    example: c2s.Problem
    arguments: Callable
    objective: Callable = libraries.least_squares_objective

    def point(self, weights, intercept):
        """A library's answer as ours."""
        return {"w": weights, "b": intercept}

    def answer(self, problem, point):
        """Our answer as a library's."""
        weights = point["w"] if problem.terms["w"].grouping.keys else point["w"][:, 0]
        return weights, point["b"][0] if "b" in point else 0.0


def _with_intercept(penalty, by=None, ridge=0.0):
    terms = {"w": c2s.Term(penalty, by=by, features=[0, 1], ridge=ridge), "b": c2s.Term(by=by, features=[2])}
    return c2s.Problem(_X, _Y, terms)


def _lasso(problem):
    return {"X": problem.X[:, :-1], "y": problem.y, "alpha": problem.strengths["w"] / (2 * problem.n_rows)}


def _elastic_net(problem):
    l1, l2 = problem.strengths["w"] / (2 * problem.n_rows), problem.terms["w"].ridge / problem.n_rows
    return _lasso(problem) | {"alpha": l1 + l2, "l1_ratio": l1 / (l1 + l2)}


def _multi_task(problem):
    tasks = problem.terms["w"].grouping
    rows = np.argsort(tasks.index, kind="stable").reshape(tasks.count, -1)
    return {
        "X": problem.X[rows[0], :-1],
        "y": problem.y[rows].T,
        "alpha": problem.strengths["w"] / (2 * rows.shape[1]),
    }


def _logistic(problem):
    return {"X": problem.X, "y": problem.y, "C": 1 / problem.strengths["w"]}


LASSO = Translation(_with_intercept(L1(1)), _lasso)
ELASTIC_NET = Translation(_with_intercept(L1(1), ridge=1.0), _elastic_net)
MULTI_TASK = Translation(_with_intercept(FeatureL2(1), by=_TASK), _multi_task)
LOGISTIC = Translation(
    c2s.Problem(_X, _Y, {"w": c2s.Term(L1(1))}, loss="logistic"), _logistic, libraries.logistic_objective
)
