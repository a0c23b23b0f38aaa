"""Time SPLIT's fast method against one ridge fit per task, and compare its objective with the alternation's.

OPENBLAS_NUM_THREADS=1 python -m reference.benchmarks.split --seeds 0 1 2 3 --starts 20
"""

import argparse
import timeit
from functools import partial

import numpy as np

import c2s_cvx as c2s
from reference.benchmarks.split_alternation import alternate
from reference.benchmarks.split_workloads import WORKLOADS, objective

# The best of several starts of the authors' MATLAB program under Octave, at seed 0.
AUTHORS = {"demo": 71092.6, "demo-l2": 33281.8, "many-tasks": 20824.1, "multi-label": 12401.1}


def solve(instance):
    """From raw arrays to a certified answer."""
    return c2s.solve(c2s.SplitProblem(**vars(instance)))


def floor(instance):
    """One ridge fit per task by the normal equations; one in all where the tasks share X."""
    shared = all(X is instance.Xs[0] for X in instance.Xs)
    tasks = (
        [(instance.Xs[0], np.transpose(instance.ys))]
        if shared
        else zip(instance.Xs, instance.ys, strict=True)
    )
    return [np.linalg.solve(X.T @ X + np.eye(X.shape[1]), X.T @ y) for X, y in tasks]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--repeats", type=int, default=5, help="timed runs; the best counts")
    parser.add_argument("--starts", type=int, default=0, help="random starts of the plain alternation")
    options = parser.parse_args()

    print("| Workload | Seed | Status | Objective | Authors' | Alternation | ms | Floor, ms | Floors |")
    print("|---" * 9 + "|")
    for name in options.workloads:
        ratios = []
        for seed in options.seeds:
            instance = WORKLOADS[name](seed)
            solution = solve(instance)
            ours, least = (
                1e3 * min(timeit.repeat(partial(run, instance), number=1, repeat=options.repeats))
                for run in (solve, floor)
            )
            rivals = [objective(instance, *alternate(instance, start)) for start in range(options.starts)]
            print(
                f"| {name} | {seed} | {solution.status} "
                f"| {objective(instance, solution.A, solution.B, solution.H):.2f} "
                f"| {AUTHORS[name] if seed == 0 else ''} | {f'{min(rivals):.2f}' if rivals else ''} "
                f"| {ours:.1f} | {least:.1f} | {ours / least:.1f} |",
                flush=True,
            )
            ratios.append(ours / least)
        print(
            f"| {name} | all |"
            + " |" * 6
            + f" {np.median(ratios):.1f} ({min(ratios):.1f}–{max(ratios):.1f}) |"
        )


if __name__ == "__main__":
    main()
