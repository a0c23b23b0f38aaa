"""How far SPLIT's default solve ends above the best of 20 restarts, on 100 varied problems.

python -m reference.benchmarks.split_starts --best best.json

The best objective known for each problem is kept in that file, so that later runs can take `--restarts 0`.
"""

import argparse
import itertools
import json
import time
from pathlib import Path

import numpy as np

import c2s_cvx as c2s
from c2s_cvx.split.start import penalty_scale

KINDS = ("plain", "wide", "offset", "too few topics", "too many topics", "heavy noise", "nearly separable")
SETTINGS = list(itertools.product(("squared", "logistic"), (1, 2), (1, 2)))
ALLOWED_EXCESS = 0.005


def draw(seed):
    """A description and a problem. Every 56 seeds cover each kind with each loss, p and q."""
    rng = np.random.default_rng(seed)
    kind, (loss, p, q) = KINDS[seed % len(KINDS)], SETTINGS[seed % len(SETTINGS)]
    tasks, topics, views = int(rng.integers(5, 13)), int(rng.integers(3, 5)), int(rng.integers(2, 5))
    sizes = rng.integers(*((15, 35) if kind == "wide" else (4, 12)), views)
    features, rows = sizes.sum(), int(rng.integers(*((15, 30) if kind == "wide" else (40, 100))))
    uses = np.repeat(rng.random((views, topics)) < 0.6, sizes, axis=0) & (
        rng.random((features, topics)) < 0.5
    )
    uses[0] |= ~uses.any()
    Theta = (rng.standard_normal((features, topics)) * uses) @ rng.standard_normal((topics, tasks))
    Theta /= np.sqrt(np.square(Theta).sum(axis=0).mean())
    likeness = rng.choice([0.0, 0.5])  # the correlation of neighbouring features
    root = np.linalg.cholesky(likeness ** np.abs(np.subtract.outer(*[np.arange(features)] * 2))).T
    shared = rng.random() < 0.3
    Xs = [rng.standard_normal((rows, features)) @ root for _ in range(1 if shared else tasks)]
    noise = {"heavy noise": 2.0, "nearly separable": 0.02}.get(kind, 0.3)
    ys = [Xs[t % len(Xs)] @ Theta[:, t] + noise * rng.standard_normal(rows) for t in range(tasks)]
    ys = ys if loss == "squared" else [np.sign(y) for y in ys]
    n_topics = {"too few topics": topics - 2 + int(rng.integers(2)), "too many topics": 2 * topics}
    options = {"n_topics": n_topics.get(kind, topics), "p": p, "q": q, "loss": loss}
    problem = c2s.SplitProblem(Xs * (tasks // len(Xs)), ys, sizes, **options)
    # Cross-validation picks penalties in this range.
    share = 10 ** rng.uniform(*((-4, -3) if kind == "nearly separable" else (-2.5, -0.7)))
    problem = problem.with_combined_penalty(share * penalty_scale(problem))
    if kind == "offset":
        offsets = 10 ** rng.uniform(0.5, 2.5) * rng.choice([np.ones(features), rng.uniform(-1, 1, features)])
        problem = problem.replace(Xs=[X + offsets for X in Xs] * (tasks // len(Xs)))
    shape = f"{tasks} × {rows} × {features}{', shared' * shared}"
    return f"{kind}, {loss}, p={p}, q={q}, {shape}, {problem.n_topics} topics", problem


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(100)))
    parser.add_argument("--restarts", type=int, default=20)
    parser.add_argument("--best", type=Path, help="a JSON file of the best objectives so far")
    options = parser.parse_args()
    best = json.loads(options.best.read_text()) if options.best and options.best.exists() else {}
    c2s.solve(draw(0)[1])  # compiles

    rows = []
    for seed in options.seeds:
        label, problem = draw(seed)
        started = time.process_time()
        solution = c2s.solve(problem)
        seconds, known = time.process_time() - started, [solution.objective, best.get(str(seed), np.inf)]
        if options.restarts:
            known.append(c2s.solve(problem, restarts=options.restarts, seed=1).objective)
        best[str(seed)] = min(known)
        if options.best:
            options.best.write_text(json.dumps(best))
        excess = solution.objective / min(known) - 1
        starts = len(solution.restart_objectives)
        line = f"{seed:3} {solution.status} {excess:6.2%} {seconds:5.2f} s {starts:3} starts  {label}"
        rows.append((seconds, excess, solution.relative_gap <= 1e-8, line))
        print(line, flush=True)
    seconds, excess, certified, _ = zip(*rows, strict=True)
    print(
        f"\n{sum(certified)} of {len(rows)} certified in {sum(seconds):.1f} s; "
        f"{sum(each > ALLOWED_EXCESS for each in excess)} more than {ALLOWED_EXCESS:.1%} above the best "
        f"known, the worst by {max(excess):.2%}. The five slowest:"
    )
    print(*(row[-1] for row in sorted(rows, reverse=True)[:5]), sep="\n")


if __name__ == "__main__":
    main()
