"""Tables 1 and 2 of Yang et al.: test NMSE on their simulation, with 40% and 80% of the rows for training."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.linear_model import ElasticNetCV, LassoCV, LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.svm import SVR, LinearSVR

import c2s_cvx as c2s
from c2s_cvx._support.text import track
from c2s_cvx._support.validation import Array
from c2s_cvx.cli.output import print_table
from reference.experiments import common
from reference.experiments.yang_protocol import SIGMA, Rows, split

FOLDS = 3
SHARES = {1: 0.4, 2: 0.8}
PRINTED = {  # the last row of each table
    1: {"SVR": 1.001, "ridge": 0.830, "lasso": 3.28e-5, "elastic net": 1.03e-4, "hierarchical": 2.95e-5},
    2: {"SVR": 1.010, "ridge": 0.889, "lasso": 2.35e-5, "elastic net": 5.20e-5, "hierarchical": 2.18e-5},
}


def _search(model: Any, **grid: Any) -> GridSearchCV:
    return GridSearchCV(model, grid, scoring="neg_mean_squared_error", cv=FOLDS)


# The paper names neither its grids nor SVR's kernel. Every grid here reaches down to almost no penalty.
_SPARSE = {
    "alphas": np.logspace(-8, -1, 15),
    "cv": FOLDS,
    "fit_intercept": False,
    "tol": 1e-7,
    "max_iter": 100_000,
}
COMPETITORS = {
    "SVR": SVR(),
    "linear SVR": _search(
        LinearSVR(loss="squared_epsilon_insensitive", dual=False, fit_intercept=False, epsilon=0.1, tol=1e-8),
        C=[1e2, 1e4, 1e6],
    ),
    "ridge": _search(Ridge(fit_intercept=False), alpha=[1e-6, 1e-4, 1e-2, 1.0]),
    "lasso": LassoCV(**_SPARSE),
    "elastic net": ElasticNetCV(l1_ratio=0.5, **_SPARSE),
    "least squares": LinearRegression(fit_intercept=False),
}


def per_task(model: Any, training: Rows, test: Rows) -> Array:
    """The predictions of one model for each task, tuned on that task alone."""
    predicted = np.empty_like(test.y)
    for task in np.ndindex(test.y.shape[:2]):
        predicted[task] = clone(model).fit(training.X[task], training.y[task]).predict(test.X[task])
    return predicted


def hierarchical(training: Rows, test: Rows) -> Array:
    """The predictions of Eq. 5, with the penalties chosen by cross-validation."""
    problem = training.problem()
    theta, P, U = c2s.theory.corrected_lambdas(problem, SIGMA)
    grid = [
        (strength * shared * theta, strength * shared * P, strength * U)
        for shared, strength in itertools.product((0.5, 1.0, 2.0), np.logspace(0, -3, 7))
    ]
    errors = np.zeros(len(grid))
    for kept, held in KFold(FOLDS).split(training.y[0, 0]):
        held_out = training.take(held)
        for index, solution in enumerate(c2s.solve_path(training.take(kept).problem(), grid, tol=1e-6)):
            errors[index] += nmse(held_out, _predict(solution, held_out)).mean()
    return _predict(c2s.solve(problem.replace(lambdas=grid[errors.argmin()])), test)


def _predict(solution: Any, rows: Rows) -> Array:
    return np.vecdot(rows.X, solution.weights.T.reshape(*rows.y.shape[:2], 1, -1))


def nmse(rows: Rows, predicted: Array) -> Array:
    """Each task's mean squared error over the variance of its targets, averaged within each attribute."""
    return (np.square(rows.y - predicted).mean(axis=2) / rows.y.var(axis=2)).mean(axis=1)


METHODS: dict[str, Callable[[Rows, Rows], Array]] = {
    **{name: partial(per_task, model) for name, model in COMPETITORS.items()},
    "hierarchical": hierarchical,
}


def table(number: int, seed: int, splits: int, methods: list[str]) -> pd.DataFrame:
    """A row for each attribute, their mean, and the paper's mean."""
    simulation, generator = c2s.datasets.paper_simulation(seed), np.random.default_rng([seed, number])
    parts = [split(simulation, SHARES[number], generator)[:2] for _ in range(splits)]
    scores = pd.DataFrame(0.0, [f"attribute {index + 1}" for index in range(simulation.P.shape[1])], methods)
    for (training, test), name in track(
        itertools.product(parts, methods), splits * len(methods), f"Table {number}"
    ):
        scores[name] += nmse(test, METHODS[name](training, test)) / splits
    scores.loc["mean"] = scores.mean()
    scores.loc["the paper's mean"] = pd.Series(PRINTED[number])
    return scores


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--tables", type=int, nargs="+", choices=SHARES, default=list(SHARES), help="which")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS), help="which columns")
    parser.add_argument("--splits", type=int, default=5, help="random splits to average over")
    options = parser.parse_args()
    for number in options.tables:
        scores = table(number, options.seed, options.splits, options.methods)
        cells = scores.map(lambda value: "" if np.isnan(value) else f"{value:.3e}")
        print_table([f"Table {number}", *cells.columns], cells.itertuples())
        scores.to_csv(common.destination(options.out, f"yang_table_{number}.csv"))


if __name__ == "__main__":
    main()
