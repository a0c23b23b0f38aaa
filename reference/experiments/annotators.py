"""The protocol of Yang et al.'s Tables 3 and 4, on other people's data: theirs is not available.

python -m reference.experiments.annotators DATA_FOLDER

Each task's rows are split at random, five times for each training share. Every method is tuned by
three-fold cross-validation within tasks, and scored by its accuracy averaged over tasks.
"""

import argparse
from itertools import product

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import c2s_cvx as c2s
from c2s_cvx._support.text import track
from reference import data


def svm(X, y, C):
    """Weights of a linear SVM; X carries its own intercept, if any."""
    if np.ptp(y) == 0:  # one class: mirroring the rows leaves the objective as it is
        X, y, C = np.vstack([X, -X]), np.r_[y, -y], C / 2
    return LinearSVC(C=C, fit_intercept=False, dual=False).fit(X, y).coef_[0]


def per_group(index, train, fit, X):
    """Scores for all rows, from weights fitted on each group's training rows."""
    scores = np.zeros(len(X))
    for rows in pd.Series(index).groupby(index).indices.values():
        if len(seen := rows[train[rows]]):
            scores[rows] = X[rows] @ fit(seen)
    return scores


class Methods:
    """Each method yields the scores of all rows for every setting on its grid, given a training mask."""

    def __init__(self, X, y, attribute, task):
        self.X, self.y, self.attribute, self.task = X, y, attribute, task
        self.item = np.unique(X, axis=0, return_inverse=True)[1].ravel()

    def _global(self, train, C):
        def fit(rows):
            votes = (
                pd.DataFrame({"row": rows, "y": self.y[rows]})
                .groupby(self.item[rows])
                .agg({"row": "first", "y": "sum"})
            )
            return svm(self.X[votes.row], np.where(votes.y > 0, 1.0, -1.0), C)

        return per_group(self.attribute, train, fit, self.X)

    def _ridge(self, train, targets, penalty):
        def fit(rows):
            design = self.X[rows]
            return np.linalg.solve(
                design.T @ design + penalty * np.eye(design.shape[1]), design.T @ targets[rows]
            )

        return per_group(self.task, train, fit, self.X)

    def majority(self, train):
        """One SVM per attribute, on each item's majority vote."""
        return [self._global(train, C) for C in (0.003, 0.03, 0.3)]

    def exclusive(self, train):
        """One least-squares SVM per user."""
        return [self._ridge(train, self.y, penalty) for penalty in (1, 10, 100, 1000)]

    def adaptive(self, train):
        """Per user, a least-squares SVM that is drawn towards the majority's model instead of zero."""
        return [
            shared + self._ridge(train, self.y - shared, penalty)
            for shared in self.majority(train)
            for penalty in (3, 30, 300)
        ]

    def _path(self, train, attribute, grid):
        problem = c2s.HierarchicalProblem(
            self.X, self.y, attribute, self.task, (1, 1, 1), sample_weight=train
        )
        chance = 2 * np.sqrt(train.sum())
        lambdas = [
            (common * chance, rows * chance, user * chance * np.sqrt(self.X.shape[1] / problem.n_tasks))
            for common, rows, user in grid
        ]
        return [solution.fitted for solution in c2s.solve_path(problem, lambdas, tol=1e-3)]

    def rmtfl(self, train):
        """This model with θ removed and each task its own attribute."""
        return self._path(train, self.task, product([np.inf], (1.5, 1.0, 0.5), (2.0, 1.0, 0.5)))

    def hierarchical(self, train):
        """Eq. 5."""
        return self._path(
            train,
            self.attribute,
            [(1.2 * level, level, user) for level in (1.0, 0.3, 0.1) for user in (1.0, 0.6, 0.3)],
        )


def accuracy(scores, y, task, rows):
    return pd.Series(np.where(scores > 0, 1, -1)[rows] == y[rows]).groupby(task[rows]).mean().mean()


def run(folder, name, share, seed):
    frame, y, items = data.load(folder, name)
    attribute, task = data.codes(frame)
    rank = pd.Series(np.random.default_rng(seed).random(len(y))).groupby(task).rank(pct=True).to_numpy()
    train = rank <= share + 0.5 / np.bincount(task)[task]
    X = data.design(frame, items)
    X = StandardScaler(with_mean=items is None).fit(X[train]).transform(X)
    methods = Methods(X if items is not None else np.c_[X, np.ones(len(X))], y, attribute, task)
    splitter = c2s.WithinTaskKFold(3, random_state=seed)
    folds = [
        np.isin(np.arange(len(y)), np.flatnonzero(train)[test])
        for _, test in splitter.split(X[train], groups=task[train])
    ]

    row = {"set": name, "training": f"{share:.0%}"}
    for label in ("majority", "exclusive", "adaptive", "rmtfl", "hierarchical"):
        method = getattr(methods, label)
        held_out = np.mean(
            [[accuracy(scores, y, task, fold) for scores in method(train & ~fold)] for fold in folds], axis=0
        )
        row[label] = accuracy(method(train)[held_out.argmax()], y, task, ~train)
    pairs = {} if items is None else {"first": "first", "second": "second", "items": items}
    model = (c2s.HierarchicalRanker if pairs else c2s.HierarchicalClassifier)(
        "attribute", "user", cv=3, **pairs
    )
    row["default estimator"] = accuracy(
        model.fit(frame[train], y[train]).decision_function(frame), y, task, ~train
    )
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--sets", nargs="+", default=["verbagg", "colposcopy", "soundquality"])
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    jobs = list(product(options.sets, (0.4, 0.8), range(5)))
    results = Parallel(options.jobs, return_as="generator")(
        delayed(run)(options.folder, *job) for job in jobs
    )
    rows = pd.DataFrame(track(results, len(jobs), "Splits")).groupby(["set", "training"], sort=False)
    print(
        f"Mean\n{rows.mean().round(3).to_string()}\n\nStandard deviation over "
        f"splits\n{rows.std().round(3).to_string()}"
    )


if __name__ == "__main__":
    main()
