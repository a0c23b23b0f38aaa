"""Rows that do not fit in memory: `python -m reference.benchmarks.partitioned FOLDER [--tasks 1000]`.

It writes shuffled rows to FOLDER unless they are there, then times XᵀX and a certified solve on two workers.
They are Dask's ordinary local cluster, which every user of the machine can reach.
"""

import argparse
import resource
import time
from pathlib import Path

import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd

import c2s_cvx as c2s
from c2s_cvx._support import cluster

FEATURES = [f"x{j}" for j in range(30)]
ATTRIBUTES, FILE_ROWS = 10, 200_000
TASK_COUNTS = (1_000, 500_000)  # each has its own ids and target beside the same X


def write(folder, rows):
    """Sparse common and attribute weights, a fifth of the users deviating, and noise of size 1."""
    random, width, weights = np.random.default_rng(0), len(FEATURES), {}
    for tasks in TASK_COUNTS:
        shared = random.standard_normal((1 + ATTRIBUTES, width)) * (random.random(width) < 0.4)
        own = 0.5 * random.standard_normal((tasks, width)) * (random.random((tasks, 1)) < 0.2)
        weights[tasks] = shared[0] + shared[1 + np.arange(tasks) % ATTRIBUTES] + own
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(len(list(folder.glob("*.parquet"))), rows // FILE_ROWS):
        random = np.random.default_rng([1, number])
        X = random.standard_normal((width, FILE_ROWS))
        X[1:] += 0.5 * X[:-1]
        columns = dict(zip(FEATURES, X, strict=True))
        for tasks, W in weights.items():
            task = random.integers(tasks, size=FILE_ROWS)
            columns[f"user{tasks}"], columns[f"attribute{tasks}"] = np.divmod(task, ATTRIBUTES)
            columns[f"y{tasks}"] = np.einsum("ji,ij->i", X, W[task]) + random.standard_normal(FILE_ROWS)
        table = pd.DataFrame(columns, copy=False)
        table.to_parquet(folder / f"{number:04}.parquet", index=False, compression=None, use_dictionary=False)


def gram(partition):
    X = partition[FEATURES].to_numpy()
    return X.T @ X


def problem_of(frame, tasks, rows, loss):
    """Penalties a little above the correlations that noise alone would give."""
    roles = {role: f"{name}{tasks}" for role, name in (("target", "y"), ("attribute",) * 2, ("user",) * 2)}
    lambdas = np.array([6 * rows**0.5, 6 * rows**0.5, 3 * (rows / tasks * len(FEATURES)) ** 0.5])
    if loss == "logistic":
        frame, lambdas = frame.assign(**{roles["target"]: 2 * (frame[roles["target"]] > 0) - 1}), lambdas / 8
    return c2s.HierarchicalProblem.from_frame(frame, **roles, lambdas=lambdas, features=FEATURES, loss=loss)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=40_000_000)
    parser.add_argument("--tasks", type=int, choices=TASK_COUNTS, default=TASK_COUNTS[0])
    parser.add_argument("--loss", choices=("squared", "logistic"), default="squared")
    options = parser.parse_args()
    write(options.folder, options.rows)
    files = sorted(map(str, options.folder.glob("*.parquet")))[: options.rows // FILE_ROWS]
    rows, frame = len(files) * FILE_ROWS, dd.read_parquet(files)
    with distributed.Client(n_workers=2, threads_per_worker=1, memory_limit="1.5GB", dashboard_address=None):
        c2s.solve(problem_of(dd.read_parquet(files[:2]), TASK_COUNTS[0], 2 * FILE_ROWS, options.loss))  # warm
        began = time.perf_counter()
        read = frame[[*FEATURES, *(f"{name}{options.tasks}" for name in ("y", "attribute", "user"))]]
        cluster.total([cluster.task(gram, each) for each in read.to_delayed()], np.add, "Forming XᵀX")
        floor, began = time.perf_counter() - began, time.perf_counter()
        print(
            f"{rows:,} rows, {options.tasks:,} tasks. Reading them and forming XᵀX: {floor:.1f} s", flush=True
        )
        solution = c2s.solve(problem_of(frame, options.tasks, rows, options.loss))
        seconds = time.perf_counter() - began
    print(
        f"Solving: {seconds:.1f} s, {seconds / floor:.1f} times as long; {solution.status}, relative gap "
        f"{solution.relative_gap:.1e}, {solution.iterations} steps, nonzeros {solution.nonzeros}. "
        f"The client's peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB"
    )


if __name__ == "__main__":
    main()
