"""SPLIT against lasso, ridge and the multi-task lasso on three multi-view data sets, with the Nemenyi test.

These are not the paper's data. DATA_FOLDER holds emotions.npz, scene15.npz and mfeat.npz, each with X,
Y (±1, one column per task) and view_sizes.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import scikit_posthocs
from matplotlib import pyplot as plt
from scipy.stats import friedmanchisquare
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV, MultiTaskLassoCV, RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from c2s_cvx import SplitRegressor
from c2s_cvx.estimators.folds import run_jobs
from reference.experiments import common

DATA_SETS = ("emotions", "scene15", "mfeat")
METRICS = ("AUC", "accuracy")


def load(folder, name):
    """X, Y and the view sizes of one data set."""
    with np.load(Path(folder) / f"{name}.npz") as data:
        return data["X"].astype(float), data["Y"].astype(float), data["view_sizes"]


def methods(view_sizes, cv):
    """Each minimises the squared loss on ±1, and picks its penalty by the squared error under `cv`."""
    ridge = RidgeCV(np.logspace(-1, 5, 13), cv=cv, scoring="neg_mean_squared_error")
    baselines = {
        "Lasso": MultiOutputRegressor(LassoCV(alphas=13, eps=3e-3, cv=cv)),
        "Ridge": ridge,
        "Multi-task lasso": MultiTaskLassoCV(alphas=13, eps=3e-3, cv=cv),
    }
    return {
        "SPLIT₁": SplitRegressor(view_sizes, p=1, cv=cv),
        "SPLIT₂": SplitRegressor(view_sizes, p=2, cv=cv),
        **{name: make_pipeline(StandardScaler(), model) for name, model in baselines.items()},
    }


def run_split(folder, name, seed):
    """One row per method: fit on 30% of the rows, tune on 20%, refit on both, and test on the rest."""
    X, Y, view_sizes = load(folder, name)
    seen, test = np.array_split(np.random.default_rng(seed).permutation(len(X)), 2)
    cv, rows = [np.split(np.arange(len(seen)), [int(0.3 * len(X))])], []
    for method, model in methods(view_sizes, cv).items():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the lassos, at the bottom of their grids
            scores = model.fit(X[seen], Y[seen]).predict(X[test])
        accuracy = np.mean((scores > 0) == (Y[test] > 0))
        rows.append((name, seed, method, roc_auc_score(Y[test], scores), accuracy))
    return rows


def report(results, folder):
    """Print the means and the tests, and draw a critical-difference diagram for each metric."""
    summary = results.groupby(["data", "method"], sort=False)[list(METRICS)].agg(["mean", "std"])
    print(summary.round(4).to_string())
    figure, axes = plt.subplots(len(METRICS), figsize=(7.5, 4.6), layout="constrained")
    for metric, axis in zip(METRICS, axes, strict=True):
        table = results.pivot(index=["data", "seed"], columns="method", values=metric).reset_index(drop=True)
        ranks = table.rank(axis=1, ascending=False).mean()
        nemenyi, friedman = (
            scikit_posthocs.posthoc_nemenyi_friedman(table),
            friedmanchisquare(*table.T.values),
        )
        print(f"\n{metric}: Friedman p = {friedman.pvalue:.2g}. Mean ranks and Nemenyi p-values:")
        print(nemenyi.assign(rank=ranks).round(3).to_string())
        scikit_posthocs.critical_difference_diagram(
            ranks,
            nemenyi,
            ax=axis,
            label_fmt_left="{label} ({rank:.2f})  ",
            label_fmt_right="  ({rank:.2f}) {label}",
        )
        axis.set_title(
            f"Mean rank by {metric} (1 is best); a bar joins methods that do not differ at 5%", size=10
        )
    common.save(figure, folder, "multiview")


def main():
    parser = common.parser(__doc__)
    parser.add_argument("data_folder", type=Path)
    parser.add_argument("--splits", type=int, default=5, help="random splits of each data set")
    parser.add_argument("--jobs", type=int, default=-1, help="splits run at once")
    options = parser.parse_args()
    for name in DATA_SETS:
        if not (options.data_folder / f"{name}.npz").is_file():
            parser.error(f"{options.data_folder} has no {name}.npz")
    seeds = range(options.seed, options.seed + options.splits)
    jobs = [(options.data_folder, name, seed) for name in DATA_SETS for seed in seeds]
    rows = [row for split in run_jobs(run_split, jobs, options.jobs, "Splits") for row in split]
    results = pd.DataFrame(rows, columns=["data", "seed", "method", *METRICS])
    results.to_csv(common.destination(options.out, "multiview.csv"), index=False)
    report(results, options.out)


if __name__ == "__main__":
    main()
