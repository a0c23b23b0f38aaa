"""Time the fast method on sums of terms beside its peers: `python -m reference.benchmarks.terms`.

The method is that of `reference.benchmarks.hierarchical`. With `--growth` it times larger and awkward shapes.
"""

import argparse
import tracemalloc

import numpy as np
import scipy.sparse as sp
from threadpoolctl import threadpool_limits

import c2s_cvx as c2s
from reference.benchmarks import term_workloads as workloads
from reference.benchmarks.hierarchical import add_peer_options, peer_time, report
from reference.benchmarks.peers import best_time
from reference.benchmarks.term_peers import load, objective

# Whom to compare with, and the ratio of their time to ours that we aim for.
TARGETS = {
    "joint-features": ("adelie", 3),
    "robust-features": ("adelie", 6),
    "dirty": ("FISTA", 2),
    "low-rank": ("FISTA", 2),
    "four-levels": ("adelie", 30),
    "crossed": ("adelie", 2),
    "text": ("adelie", 15),
}
LOGISTIC_TARGET = 2


def solve(instance, loss="squared"):
    terms = {
        name: c2s.Term(getattr(c2s.penalties, kind)(strength), by=groups)
        for name, (groups, kind, strength) in instance.terms.items()
    }
    solution = c2s.solve(c2s.Problem(instance.X, instance.y, terms, loss=loss))
    assert solution.status == "optimal"
    return solution


def compare(workload, loss, seed, options):
    instance = load(workload, seed, loss)
    solution, X = solve(instance, loss), instance.X
    optimum = float(objective(instance, loss, solution.coefficients))
    assert abs(optimum / solution.objective - 1) < 1e-10
    print(f"{workload}, {loss}, seed {seed}, by {' and '.join(solution.stages)}:", end=" ")
    if options.resources:
        tracemalloc.start()
        solve(instance, loss)
        peak = tracemalloc.get_traced_memory()[1] - sum(W.nbytes for W in solution.coefficients.values())
        tracemalloc.stop()
        stored = X.data.nbytes + X.indices.nbytes + X.indptr.nbytes if sp.issparse(X) else X.nbytes
        threaded = best_time(lambda: solve(instance, loss))
        print(
            f"{peak / stored:.1f} × X in memory; {threaded:.3g} s on all cores;",
            end=" ",
        )
    with threadpool_limits(1):
        ours = best_time(lambda: solve(instance, loss))
    print(f"{ours:.3g} s", flush=True)
    peer, target = TARGETS[workload]
    if options.timeout and (loss == "squared" or peer == "adelie"):
        seconds, reached = peer_time("term_peers", peer, (workload, seed, loss, optimum), options)
        report(peer, seconds, reached, ours, target if loss == "squared" else LOGISTIC_TARGET)


def attributes(seed, count):
    """The three-level model on 2,000 rows of 1,500 features, with one user in each attribute."""
    rng, group = np.random.default_rng(seed), np.arange(2000) % count
    terms = {"theta": (0 * group, "L1", 0.1), "P": (group, "FeatureL2", 0.1), "U": (group, "GroupL2", 0.3)}
    return workloads.planted(rng, rng.standard_normal((2000, 1500)), terms, 30)


def growth(seed):
    shared = {"shared": ("FeatureL2", 0.03), "outliers": ("GroupL2", 0.025)}
    pairs = {
        "10 × the groups": [workloads.tasks(seed, count, **shared) for count in (30, 300)],
        "10 × the rows": [workloads.crossed(seed, n, 500, 100) for n in (20_000, 200_000)],
        "10 × the non-zeros": [workloads.text(seed, n, n // 2) for n in (10_000, 100_000)],
        "2,000 attributes against 5": [attributes(seed, count) for count in (5, 2000)],
    }
    for name, instances in pairs.items():
        solve(instances[0])  # load the kernels
        with threadpool_limits(1):
            small, large = (best_time(lambda instance=instance: solve(instance)) for instance in instances)
        print(f"{name}: {small:.3g} s to {large:.3g} s, {large / small:.3g} times", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--resources", action="store_true", help="also measure memory, and time on all cores")
    parser.add_argument("--growth", action="store_true")
    add_peer_options(parser)
    options = parser.parse_args()
    if options.growth:
        return growth(options.seeds[0])
    for loss in [options.loss] if options.loss else ["squared", "logistic"]:
        for workload in options.workloads:
            for seed in options.seeds:
                compare(workload, loss, seed, options)


if __name__ == "__main__":
    main()
