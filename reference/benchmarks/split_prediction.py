"""SplitClassifier under each loss against ridge, on multi-view data, with 30% of the rows for training.

python -m reference.benchmarks.split_prediction DATA_FOLDER
"""

import argparse
import time

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeClassifierCV
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from c2s_cvx import SplitClassifier
from reference.experiments.multiview import DATA_SETS, load


def run_split(folder, name, seed):
    """One row per model, all on the same random split."""
    X, Y, view_sizes = load(folder, name)
    train, test = np.split(np.random.default_rng(seed).permutation(len(X)), [int(0.3 * len(X))])
    models = {
        "ridge": make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(-2, 5, 15))),
        **{loss: SplitClassifier(view_sizes, loss=loss) for loss in ("auto", "squared", "logistic")},
    }
    for label, model in models.items():
        started = time.process_time()
        scores = model.fit(X[train], (Y[train] > 0).astype(int)).decision_function(X[test])
        seconds, f1 = time.process_time() - started, f1_score(Y[test] > 0, scores > 0, average="macro")
        yield {
            "data": name,
            "model": label,
            "AUC": roc_auc_score(Y[test], scores),
            "F1": f1,
            "seconds": seconds,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_folder")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    options = parser.parse_args()
    rows = [
        row
        for name in DATA_SETS
        for seed in options.seeds
        for row in run_split(options.data_folder, name, seed)
    ]
    print(pd.DataFrame(rows).groupby(["data", "model"], sort=False).mean().round(4).to_string())


if __name__ == "__main__":
    main()
