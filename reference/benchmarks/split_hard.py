"""Time and peak memory of SPLIT on wide, nearly separable and large problems, each in a process of its own.

OPENBLAS_NUM_THREADS=1 python -m reference.benchmarks.split_hard [case ...]
"""

import resource
import subprocess
import sys
import time

import c2s_cvx as c2s
from reference.benchmarks.split_workloads import draw

# Tasks, rows, view sizes, each of the three penalties, p and the loss. There are four topics.
CASES = {
    "wide": (4, 10, [5_000] * 3, 1.0, 2, "squared"),
    "separable": (8, 100, [10] * 4, 1e-4, 1, "logistic"),
    "separable-l2": (8, 100, [10] * 4, 1e-4, 2, "logistic"),
    "large": (20, 500, [500] * 4, 1.0, 1, "logistic"),
    "large-l2": (20, 500, [500] * 4, 1.0, 2, "logistic"),
    "large-separable": (20, 500, [500] * 4, 1e-4, 1, "logistic"),
    "hinge": (20, 500, [250] * 4, 1.0, 1, "hinge"),
}


def run(name, seed=0):
    tasks, rows, sizes, penalty, p, loss = CASES[name]
    for each in ("squared", "logistic"):  # compiles
        c2s.solve(c2s.datasets.planted_split(n_rows=20).problem(loss=each, p=p), restarts=0)
    instance = draw(seed, tasks, rows, sizes, 4, 0.3, (penalty,) * 3, signs=loss != "squared", p=p)
    started = time.process_time()
    try:
        result = c2s.solve(
            c2s.SplitProblem(**vars(instance), loss=loss), "cvxpy" if loss == "hinge" else "fast"
        )
    except c2s.TooLargeError as error:
        result = f"refused: {error}"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Linux reports kilobytes
    print(f"{name}: {time.process_time() - started:.1f} s, {peak:.2f} GB, {result}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 2:
        run(sys.argv[1])
    else:
        for case in sys.argv[1:] or CASES:
            subprocess.run([sys.executable, "-m", __spec__.name, case], check=True)
