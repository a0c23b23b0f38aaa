"""Time paths of 100 strengths beside adelie's: `python -m reference.benchmarks.paths`.

Ours runs from raw arrays to a certified 1e-6 at every point. adelie gets the loosest tolerance at which every
point is truly within 1e-6 of the optimum. Both have one thread.
"""

import argparse
import json
import os
import subprocess

import numpy as np
from threadpoolctl import threadpool_limits

import c2s_cvx as c2s
from c2s_cvx.penalties import L1, BlockL2, FeatureL2
from reference.benchmarks import path_workloads as workloads
from reference.benchmarks.hierarchical import add_peer_options, adelie_python
from reference.benchmarks.peers import best_time

TOLERANCE = 1e-6


def solve(path, strengths):
    penalty = FeatureL2(1.0) if path.model == "multi-output" else L1(1.0)
    if path.model == "group lasso":
        penalty = BlockL2(1.0, np.arange(path.X.shape[1]) // workloads.BLOCK)
    loss = "logistic" if path.model == "logistic" else "squared"
    problem = c2s.Problem(path.X, path.y, {"w": c2s.Term(penalty)}, loss=loss)
    return c2s.solve_path(problem, strengths, ridges=[path.ridge(each) for each in strengths], tol=TOLERANCE)


def adelie_time(workload, seed, optima, options):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    for tol in 10.0 ** -np.arange(8, 17):
        command = [adelie_python(options.adelie), workloads.__file__, workload, str(seed), str(tol)]
        run = subprocess.run(
            command, env=environment, capture_output=True, timeout=options.timeout, check=True
        )
        result = json.loads(run.stdout)
        if np.all(result["objectives"] <= optima * (1 + TOLERANCE)):
            return result["seconds"]
    return np.nan


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=workloads.WORKLOADS, default=workloads.WORKLOADS)
    add_peer_options(parser)
    options = parser.parse_args()
    for workload in options.workloads:
        for seed in options.seeds:
            path = workloads.WORKLOADS[workload](seed)
            strengths = path.strengths
            with threadpool_limits(1):
                solutions = solve(path, strengths)
                ours = best_time(lambda path=path, strengths=strengths: solve(path, strengths))
            assert all(each.status == "optimal" for each in solutions)
            optima = np.array(
                [path.objective(each.coefficients["w"], each.problem.strengths["w"]) for each in solutions]
            )
            theirs = adelie_time(workload, seed, optima, options)
            print(
                f"{workload}, seed {seed}: {ours:.3g} s; adelie {theirs:.3g} s, {theirs / ours:.2f}×",
                flush=True,
            )


if __name__ == "__main__":
    main()
