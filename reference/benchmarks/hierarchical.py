"""Time the hierarchical solvers beside their peers: `python -m reference.benchmarks.hierarchical`.

Our time runs from raw arrays to a certified relative gap of 1e-8. Everyone gets one thread. A time with
">" is that of a peer's last run that was still short of 1e-6 when its time ran out.
"""

import argparse
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import c2s_cvx as c2s
from reference.benchmarks.peers import PEERS, best_time, load, objective

# Workload and loss: whom to compare with, and the ratio of their time to ours that we aim for.
TARGETS = {
    ("tiny", "squared"): ("adelie", 2),
    ("paper", "squared"): ("adelie", 50),
    ("dense-users", "squared"): ("skglm", 150),
    ("shoes-shaped", "squared"): ("skglm", 50),
    ("crowd", "squared"): ("adelie", 15),
    ("tall", "squared"): ("Gram matrices", 1 / 3),
    ("tiny", "logistic"): ("adelie", 2),
    ("dense-users", "logistic"): ("adelie", 250),
    ("shoes-shaped", "logistic"): ("skglm", 250),
    ("crowd", "logistic"): ("adelie", 10),
}
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")


def adelie_python(folder):
    """adelie pins an old NumPy, so it lives in an environment of its own, made on first use."""
    python = Path(folder) / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "adelie"], check=True)
    return python


def peer_time(module, peer, case, options):
    """Seconds, and whether the peer reached 1e-6 in them. `case` is the workload, seed, loss and optimum."""
    python = adelie_python(options.adelie) if peer == "adelie" else sys.executable
    command = [python, "-m", f"reference.benchmarks.{module}", peer, *map(str, case)]
    try:
        output = subprocess.run(
            command, env=os.environ | ONE_THREAD, stdout=subprocess.PIPE, timeout=options.timeout, check=True
        ).stdout
    except subprocess.TimeoutExpired as stopped:
        output = stopped.stdout or b""
    words = output.split()
    return (float(words[-1]), words[-2] == b"reached") if words else (np.nan, False)


def compare(workload, loss, seed, options):
    instance = load(workload, seed, loss)

    def solve(**method):
        rows = instance.X, instance.y, instance.attribute, instance.user
        solution = c2s.solve(c2s.HierarchicalProblem(*rows, instance.lambdas, loss=loss), **method)
        assert solution.status == "optimal"
        return solution

    solution = solve()
    optimum = float(objective(instance, loss, solution.theta, solution.P, solution.U))
    assert abs(optimum / solution.objective - 1) < 1e-10
    tracemalloc.start()
    solve()
    memory = tracemalloc.get_traced_memory()[1] / instance.X.nbytes
    tracemalloc.stop()
    threaded = best_time(solve)
    with threadpool_limits(1):
        ours = best_time(solve)
        print(
            f"{workload}, {loss}, seed {seed}: {ours:.3g} s; {threaded:.3g} s on all cores; "
            f"{memory:.1f} × X in memory"
        )
        rival, target = TARGETS[workload, loss]
        if rival not in PEERS:
            tasks = np.split(instance.X, np.cumsum(np.bincount(instance.task))[:-1])
            report(rival, best_time(lambda: [rows.T @ rows for rows in tasks]), True, ours, target)
        peers = [rival] if options.peers == ["target"] else options.peers
        for peer in (name for name in PEERS if name in peers and runs(name, workload, loss)):
            seconds, reached = peer_time("peers", peer, (workload, seed, loss, optimum), options)
            report(peer, seconds, reached, ours, target if peer == rival else 2)
        if (workload, loss) == ("dense-users", "squared") and {"target", "textbook"} & set(options.peers):
            seconds, reached = peer_time("peers", "textbook", (workload, seed, loss, optimum), options)
            for solver in ("CLARABEL", "ECOS"):
                conic = best_time(lambda solver=solver: solve(method="cvxpy", solver=solver))
                report(f"textbook, against our {solver} route at {conic:.3g} s", seconds, reached, conic, 15)


def runs(peer, workload, loss):
    """Leave out what a peer cannot express or hold in memory."""
    if peer == "textbook":
        return workload in ("tiny", "paper", "dense-users") and loss == "squared"
    return loss == "squared" or peer == "adelie" or (peer == "skglm" and workload != "crowd")


def report(name, seconds, reached, ours, target):
    above = "" if reached else "> "
    verdict = "met" if seconds / ours >= target else "MISSED" if reached else "undecided"
    result = f"{above}{seconds:.3g} s, {above}{seconds / ours:.3g} × ours, target {target:.3g} {verdict}"
    print(f"    {name}: {'no run finished in time' if np.isnan(seconds) else result}", flush=True)


def add_peer_options(parser):
    parser.add_argument("--loss", choices=["squared", "logistic"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--timeout", type=float, default=150, help="seconds for all of one peer's runs")
    parser.add_argument("--adelie", default=".venv-adelie", help="the folder of adelie's environment")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=sorted({name for name, _ in TARGETS}))
    parser.add_argument("--peers", nargs="*", choices=[*PEERS, "target"], default=list(PEERS))
    add_peer_options(parser)
    options = parser.parse_args()
    for workload, loss in TARGETS:
        if workload in (options.workloads or [workload]) and loss == (options.loss or loss):
            for seed in options.seeds:
                compare(workload, loss, seed, options)


if __name__ == "__main__":
    main()
